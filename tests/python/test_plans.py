"""Runtimes and plans, on the arrays of each library that is installed."""

import pickle
import threading
import time

import pytest

kstamp = pytest.importorskip("kstamp")
numpy = pytest.importorskip("numpy")

ON_GPU = kstamp._core.device_name == "cuda"
CONV = {
    "op": "conv",
    "dtype": "f32",
    "batch": 2,
    "in_channels": 1,
    "out_channels": 1,
    "input": [4],
    "kernel": 2,
}
SIGNAL = numpy.arange(1, 5, dtype="float32").reshape(1, 4, 1)


def from_numpy(library):
    """What puts a NumPy array in the library's hands, and what brings it back."""
    if library == "torch":
        torch = pytest.importorskip("torch")
        return lambda array: torch.tensor(array, device=kstamp._core.device_name), lambda t: t.cpu().numpy()
    if (library == "numpy") == ON_GPU:
        pytest.skip(f"{library}'s arrays are on another device")
    module = pytest.importorskip(library)
    return module.array, module.asnumpy if library == "cupy" else numpy.array


@pytest.fixture
def arrays(runtime):
    return from_numpy("cupy" if ON_GPU else "numpy")


@pytest.mark.parametrize("library", ["numpy", "torch", "cupy", "jax.numpy"])
def test_a_librarys_arrays_are_used_in_place(library, runtime, arrays):
    put, get = from_numpy(library)
    # JAX's arrays are immutable, so they are only read.
    put_output, get = arrays if library == "jax.numpy" else (put, get)
    plan = runtime.plan(CONV, padding_end=1)
    output = put_output(numpy.zeros_like(SIGNAL))
    workspace = put_output(numpy.zeros(plan.workspace_size + 1, "uint8"))
    plan.run(
        input=put(SIGNAL), weight=put(numpy.ones((1, 2, 1), "float32")), output=output, workspace=workspace
    )
    assert get(output).ravel().tolist() == [3, 5, 7, 4]


def test_a_plan_like_some_views(runtime, arrays):
    put, get = arrays
    wide = put(numpy.zeros((1, 3, 2), "float32"))
    tensors = {
        "input": put(SIGNAL),
        "weight": put(numpy.ones((1, 2, 1), "float32")),
        "output": wide[:, :, 1:],
    }
    with pytest.raises(kstamp.Error, match="output has strides") as refusal:
        runtime.plan(CONV).run(**tensors)
    assert refusal.value.kind == "unsupported"
    runtime.plan(CONV, like=tensors).run(**tensors)
    assert get(wide)[0].tolist() == [[0, 3], [0, 5], [0, 7]]


def test_weights_are_prepared_once(runtime, arrays):
    put, get = arrays
    plan = runtime.plan(CONV | {"op": "conv_backward_data"}, strategy="direct_tiled")
    assert [argument.name for argument in plan.arguments if argument.is_constant] == ["weight"]
    weight = put(numpy.array([1, 10], "float32").reshape(1, 2, 1))
    prepared = plan.prepare(weight=weight, memory=put(numpy.zeros(plan.prepared_size, "uint8")))
    assert (len(plan.kernels), len(prepared.kernels), prepared.workspace_size) == (2, 1, 0)

    tensors = {"grad_output": put(SIGNAL[:, :3].copy()), "grad_input": put(numpy.zeros_like(SIGNAL))}
    prepared.run(weight=weight, **tensors)
    assert get(tensors["grad_input"]).ravel().tolist() == [1, 12, 23, 30]
    with pytest.raises(kstamp.Error, match="prepare again"):
        prepared.run(weight=put(get(weight)), **tensors)
    with pytest.raises(kstamp.Error, match="prepare takes weight, but got nothing"):
        plan.prepare()
    with pytest.raises(kstamp.Error, match="prepared weights") as refusal:
        plan.prepare(weight=weight)
    assert refusal.value.kind == "buffer_too_small"


def test_a_workspace_is_lent(runtime, arrays):
    put, get = arrays
    plan = runtime.plan(
        "embedding_bag",
        dtype="f32",
        num_embeddings=2,
        embedding_dim=4,
        num_bags=1,
        total_indices=64,
        tile={"SPLIT": 2},
    )
    given = {"table": numpy.ones((2, 4), "float32"), "indices": numpy.ones(64, "int64")}
    given |= {"offsets": numpy.zeros(1, "int64"), "output": numpy.zeros((1, 4), "float32")}
    tensors = {name: put(array) for name, array in given.items()}
    workspace = put(numpy.zeros(2 * plan.workspace_size, "uint8"))
    for lent, kind in [
        (None, "buffer_too_small"),
        (workspace[:8], "buffer_too_small"),
        (workspace[::2], "invalid_problem"),
    ]:
        with pytest.raises(kstamp.Error, match="workspace") as refusal:
            plan.run(**tensors, workspace=lent)
        assert refusal.value.kind == kind
    plan.run(**tensors, workspace=workspace)
    assert get(tensors["output"]).tolist() == [[64] * 4]


@pytest.mark.skipif(not ON_GPU, reason="there is no GPU")
@pytest.mark.parametrize("is_named", [False, True])
def test_pytorchs_stream(is_named, runtime):
    torch = pytest.importorskip("torch")
    plan = runtime.plan(CONV, padding_end=1)
    x, weight, output = (torch.ones(1, n, 1, device="cuda") for n in (4, 2, 4))
    stream = torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(50_000_000)
        x.fill_(3)
        if not is_named:
            plan.run(input=x, weight=weight, output=output)
    if is_named:
        plan.run(input=x, weight=weight, output=output, stream=stream)
    torch.cuda.synchronize()
    assert output.flatten().tolist() == [6, 6, 6, 3]


def test_wrong_tensors_are_named(runtime, arrays):
    put, _ = arrays
    plan = runtime.plan(CONV, padding_end=1)
    good = {"input": put(SIGNAL), "weight": put(SIGNAL[:, :2]), "output": put(SIGNAL)}
    with pytest.raises(
        kstamp.Error, match="takes input, weight, output, but got input, weight, output, bias"
    ):
        plan.run(**good, bias=good["input"])
    with pytest.raises(kstamp.Error, match="input must be f32, but is of another type, of 8 bits"):
        plan.run(**good | {"input": put(SIGNAL.astype("int8"))})
    with pytest.raises(TypeError, match="weight must be a tensor"):
        plan.run(**good | {"weight": [1.0, 1.0]})
    frozen = SIGNAL.copy()
    frozen.flags.writeable = False
    with pytest.raises(
        kstamp.Error, match="output is in the host's memory" if ON_GPU else "output is read-only"
    ):
        plan.run(**good | {"output": frozen})


def test_a_lazily_negated_tensor_is_refused(runtime):
    put, _ = from_numpy("torch")
    negated = put(SIGNAL)._neg_view()
    with pytest.raises(kstamp.Error, match=r"input is negated lazily.*resolve_neg"):
        runtime.plan(CONV, padding_end=1).run(input=negated, weight=put(SIGNAL[:, :2]), output=put(SIGNAL))
    template = kstamp.Template.from_string("idle.cu", 'extern "C" __global__ void idle(const float*) {}')
    with pytest.raises(kstamp.Error, match="argument 1 is negated lazily"):
        runtime.compile(template, "idle").launch(kstamp.Geometry(1, 1), negated)


def test_a_plan_checks_and_times_itself(runtime):
    plan = runtime.plan(CONV, padding_end=1)
    assert plan.check() and plan.measure().operations == 2 * 2 * 4 * 2


@pytest.mark.skipif(not ON_GPU, reason="there is no GPU")
def test_a_tuned_problem_is_chosen_by_its_record(runtime):
    row = CONV | {"input": [300]}
    [result] = runtime.tune([row], top=2)
    plan = runtime.plan(row)
    assert (result.error, plan.chosen_by, plan.tile) == (None, "exact_record", result.best.tile)


@pytest.fixture
def offline(tmp_path):
    return kstamp.Runtime(target="h100", cache_dir=tmp_path)


def test_every_way_to_write_a_problem(offline):
    fields = {name: value for name, value in CONV.items() if name != "op"}
    plan = offline.plan(
        "conv", **fields | {"dtype": numpy.float32, "input": numpy.array([4]), "batch": numpy.int8(2)}
    )
    text = '{"op": "conv", "dtype": "float", "in_channels": 1, "out_channels": 1, "input": [4], "kernel": 2}'
    assert offline.plan(text, batch=2).problem == offline.plan(plan.problem).problem == plan.problem
    assert [(a.name, a.shape, a.is_output) for a in plan.arguments[::2]] == [
        ("input", (2, 4, 1), False),
        ("output", (2, 3, 1), True),
    ]
    assert plan.precision_guarantee.accumulator == "f32" and plan.kernels[0].registers > 0
    assert "__global__" in plan.source() and offline.counters().compiled == 1


def test_errors_carry_their_kind(offline, tmp_path):
    failures = {
        "invalid_problem": lambda: offline.plan(CONV, strides=2),
        "unsupported": lambda: offline.plans([CONV | {"strategy": "gemm_tma_wgmma"}]),
        "bad_file": lambda: kstamp.read_workload(tmp_path / "missing.jsonl"),
        "not_cached": lambda: kstamp.Runtime(target="l4", cache_dir=tmp_path, on_miss="fail").plan(CONV),
        "no_device": lambda: offline.plan(CONV).check(),
    }
    for kind, call in failures.items():
        with pytest.raises(kstamp.Error) as failure:
            call()
        copied = pickle.loads(pickle.dumps(failure.value))
        assert (copied.kind, str(copied)) == (kind, str(failure.value))
    with pytest.raises(TypeError, match="budget is no option"):
        offline.tune([CONV], budget=1)


def test_python_runs_while_a_kernel_compiles(offline):
    compiler = threading.Thread(target=offline.plan, args=[CONV])
    compiler.start()
    is_under_way = False
    while compiler.is_alive() and not is_under_way:
        counters = offline.counters()
        is_under_way = counters.misses > counters.compiled
        time.sleep(0.001)
    compiler.join()
    assert is_under_way
