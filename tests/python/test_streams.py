"""A launch waits for the work that produces its tensors, whichever stream it is given."""

import pytest

kstamp = pytest.importorskip("kstamp")
torch = pytest.importorskip("torch")

pytestmark = pytest.mark.skipif(kstamp._core.device_name != "cuda", reason="there is no GPU")

COPY = """
extern "C" __global__ void copy(float* out, const float* in) { out[threadIdx.x] = in[threadIdx.x]; }
"""


@pytest.fixture(params=["plan", "custom"])
def copy(request, runtime):
    """Copies four floats."""
    if request.param == "custom":
        kernel = runtime.compile(kstamp.Template.from_string("copy.cu", COPY), "copy")
        return lambda output, input, stream: kernel.launch(
            kstamp.Geometry(1, 4), output, input, stream=stream
        )
    plan = runtime.plan("conv", dtype="f32", in_channels=1, out_channels=1, input=[4], kernel=[1])
    weight = torch.ones(1, 1, 1, device="cuda")
    return lambda output, input, stream: plan.run(input=input, weight=weight, output=output, stream=stream)


@pytest.fixture
def tensors(copy):
    """An output and an input. Every kernel has run once, since loading one can wait for the whole GPU."""
    output, input = torch.zeros(2, 1, 4, 1, device="cuda")
    torch.cuda._sleep(1)
    input.add_(0)
    copy(output, input, None)
    torch.cuda.synchronize()
    return output, input


def produce_slowly(input):
    torch.cuda._sleep(200_000_000)
    input.add_(3)


@pytest.mark.parametrize("default", ["neither", "producer", "consumer"])
def test_an_explicit_stream_waits_for_pytorchs(default, copy, tensors):
    output, input = tensors
    producer = torch.cuda.default_stream() if default == "producer" else torch.cuda.Stream()
    consumer = 0 if default == "consumer" else torch.cuda.Stream()
    with torch.cuda.stream(producer):
        produce_slowly(input)
        copy(output, input, consumer)
        assert not producer.query(), "the host waited"
    torch.cuda.synchronize()
    assert output.flatten().tolist() == [3] * 4


def test_an_explicit_stream_joins_a_capture(copy, tensors):
    output, input = tensors
    graph, side = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    with torch.cuda.graph(graph):
        produce_slowly(input)
        copy(output, input, side)
        torch.cuda.current_stream().wait_stream(side)
    for total in (3, 6):
        graph.replay()
        assert output.flatten().tolist() == [total] * 4


@pytest.mark.skipif(not hasattr(torch.Tensor, "__dlpack_c_exchange_api__"), reason="needs PyTorch 2.10")
def test_only_the_explicit_stream_is_captured(copy, tensors):
    output, input = tensors
    graph, captured = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    with torch.cuda.graph(graph, stream=captured), torch.cuda.stream(torch.cuda.default_stream()):
        copy(output, input, captured)
    input.add_(3)
    graph.replay()
    assert output.flatten().tolist() == [3] * 4
