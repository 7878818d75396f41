"""The drop-in functions under autograd, autocast, streams, CUDA graphs and compilers."""

import pytest
from torch_support import (
    DEVICE,
    ON_GPU,
    F,
    assert_close,
    channels_last,
    exact,
    exact_f32,  # noqa: F401
    kstamp,
    kt,
    needs_gpu,
    replayed,
    torch,
    uniform,
)


@pytest.fixture
def x():
    return channels_last(uniform(4, 16, 6, 6, dtype=torch.float16))


@pytest.fixture
def weight():
    return channels_last(uniform(16, 16, 3, 3, dtype=torch.float16, scale=0.1))


def convolve(x, weight):
    return kt.conv2d(x, weight, padding="same", activation="relu")


def reference(x, weight):
    return F.conv2d(exact(x), exact(weight), padding=1).relu()


def every_op(x, weight, rois, indices):
    y = convolve(x, weight)
    pooled = kt.roi_pool(y, rois, 2), kt.roi_align(y, rois, (2, 2), 0.5, aligned=True)
    return y, *pooled, kt.embedding_bag(indices, weight[:, :, 0, 0], indices[:1], mode="sum")


@pytest.fixture
def arguments(x, weight):
    return x, weight, torch.tensor([[1.0, 0, 1, 4, 5]]).to(DEVICE), torch.arange(3).to(DEVICE)


def test_autograd_changes_no_output(arguments):
    x, weight, *rest = arguments
    plain = every_op(*arguments)
    weight = torch.nn.Parameter(weight)
    for output, wanted in zip(every_op(x, weight, *rest), plain, strict=True):
        assert output.requires_grad and torch.equal(output, wanted)
    for mode in (torch.no_grad, torch.inference_mode):
        with mode():
            assert not convolve(x, weight).requires_grad


def test_a_tangent_is_not_dropped(x, weight):
    convolve(x, weight)
    forward_ad = torch.autograd.forward_ad
    with forward_ad.dual_level(), pytest.raises(NotImplementedError, match="forward-mode"):
        convolve(forward_ad.make_dual(x, torch.ones_like(x)), weight)


def test_autocast(x, weight):
    kt.conv2d(x.float(), weight.float(), padding="same", activation="relu")
    with torch.autocast(DEVICE, torch.float16):
        output = convolve(x.float(), weight.float())
        assert torch.equal(output, convolve(x, weight.float()))
    assert output.dtype == torch.float16
    assert_close(output, reference(x, weight))
    assert convolve(x.float(), weight.float()).dtype == torch.float32


def test_a_subclass_keeps_its_type(x, weight):
    class Image(torch.Tensor):
        pass

    output = convolve(x.as_subclass(Image), weight)
    assert type(output) is Image and torch.equal(output, convolve(x, weight))


def test_tensors_are_read_alike_with_no_exchange_functions(x, weight, monkeypatch):
    launch = kt._launch
    older = kstamp._core.Torch(
        torch.Tensor, torch.nn.Parameter, launch.current_stream, launch._describe, False, None, None
    )
    wanted = convolve(x[1:], weight)
    for module in (launch, kt._op):
        monkeypatch.setattr(module, "TORCH", older)
    table = kt._conv.CONV.new_table()
    monkeypatch.setattr(kt._conv, "_CALLS", table)
    monkeypatch.setattr(kt._conv, "_known_call", table.call)
    assert torch.equal(convolve(x[1:], weight), wanted)
    monkeypatch.delattr(kt._conv, "_convolve_as_written")
    assert torch.equal(convolve(x[1:], weight), wanted)


def test_a_known_call_runs_no_checks_in_python(arguments, monkeypatch):
    wanted = every_op(*arguments)
    monkeypatch.delattr(kt._op.Op, "call")
    assert all(map(torch.equal, every_op(*arguments), wanted))


@needs_gpu
def test_the_current_stream(x, weight):
    wanted, late = convolve(x, weight), torch.zeros_like(x)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(50_000_000)
        output = convolve(late.copy_(x), weight)
    torch.cuda.synchronize()
    assert torch.equal(output, wanted)


@needs_gpu
def test_a_graph_replays_on_new_values(arguments):
    every_op(*arguments)
    outputs, replay = replayed(lambda: every_op(*arguments))
    arguments[0].neg_()
    arguments[1].mul_(2)
    replay()
    assert all(map(torch.equal, outputs, every_op(*arguments)))


@needs_gpu
def test_a_first_call_inside_a_capture():
    # The weight's layout calls for a copy in a workspace.
    x = channels_last(uniform(2, 64, 11, 7, dtype=torch.float16))
    weight = uniform(48, 64, 3, 3, dtype=torch.float16, scale=0.05)
    output, replay = replayed(lambda: convolve(x, weight))
    replay()
    assert_close(output, reference(x, weight))


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"] if ON_GPU else ["aot_eager"])
def test_torch_compile(arguments, backend):
    torch.compiler.reset()
    outputs = torch.compile(every_op, backend=backend, fullgraph=True)(*arguments)
    for output, wanted in zip(outputs, every_op(*arguments), strict=True):
        assert torch.equal(output, wanted) and output.stride() == wanted.stride()


def test_torch_compile_with_a_changing_batch(x, weight):
    torch.compiler.reset()
    compiled = torch.compile(convolve, backend="aot_eager", fullgraph=True, dynamic=True)
    compiled(x.clone(), weight)
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_close(compiled(x[:3].clone(), weight), reference(x[:3], weight))
