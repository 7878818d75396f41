"""Networks and their plans, through the Python interface."""

from pathlib import Path

import pytest

kstamp = pytest.importorskip("kstamp")
numpy = pytest.importorskip("numpy")

ON_GPU = kstamp._core.device_name == "cuda"
TINY_RESNET = Path(__file__).parents[2] / "examples" / "tiny_resnet.onnx"
X = numpy.array([[1, 2, 3], [-4, 5, -6]], "float32")
W = numpy.array([[1, 0, 2], [0, -1, 1]], "float32")
B = numpy.array([0.5, 20], "float32")


def expected(x=X, w=W):
    return numpy.maximum(x @ w.T + B, 0)


@pytest.fixture(scope="module")
def device():
    """The array library whose arrays the kernels can read."""
    return pytest.importorskip("cupy") if ON_GPU else numpy


@pytest.fixture(scope="module")
def network():
    network = kstamp.Network()
    x = network.input("x", numpy.float32, X.shape)
    sums = network.add("Gemm", x, network.weight("w", W), network.weight("b", B), transB=1, result="sums")
    network.output(network.add("Relu", sums, result="y"))
    return network


@pytest.fixture(scope="module")
def plan(runtime, network):
    return runtime.select(network)


def run(plan, device, x=X, weights=None):
    ready = plan.prepare(device.empty(plan.prepared_size, "uint8"), weights)
    y = device.full((len(x), 2), numpy.nan, "float32")
    ready.run({"x": device.array(x), "y": y}, workspace=device.empty(plan.workspace_size, "uint8"))
    return y.tolist()


def test_a_plan_describes_its_tensors_and_launches(plan):
    assert [(a.name, a.dtype, a.shape, a.is_output) for a in plan.arguments] == [
        ("x", "f32", (2, 3), False),
        ("y", "f32", (2, 2), True),
    ]
    assert {weight.name: weight.shape for weight in plan.weights} == {"w": (2, 3), "b": (2,)}
    (launch,) = (launch for launch in plan.launches if not launch.prepares)
    assert (launch.plan.problem["op"], launch.nodes) == ("linear", ("sums", "y"))


def test_a_prepared_plan_runs_its_batch_and_smaller_ones(plan, device):
    assert run(plan, device) == expected().tolist()
    assert run(plan, device, X[1:]) == expected(X[1:]).tolist()


def test_weights_are_replaced_with_no_compile(runtime, plan, device):
    before = runtime.counters()
    transposed = numpy.arange(6, dtype="float32").reshape(3, 2).T
    assert run(plan, device, weights={"w": transposed}) == expected(w=transposed).tolist()
    assert runtime.counters() == before
    assert run(plan, device) == expected().tolist()


@pytest.mark.parametrize(("dtype", "returned"), [("f16", "float16"), ("bf16", "float32")])
def test_evaluate_converts_its_inputs(dtype, returned, runtime, network):
    y = runtime.select(network, dtype=dtype).evaluate({"x": X.astype("float64")})["y"]
    assert (y.dtype, y.tolist()) == (returned, expected().tolist())


def test_a_right_plan_passes_its_check(plan):
    assert plan.check({"x": X})


def test_a_file_is_read_with_sizes_or_shapes():
    assert kstamp.Network.from_onnx(TINY_RESNET, sizes={"batch": 3}).shape("logits") == (3, 10)
    assert kstamp.Network.from_onnx(TINY_RESNET, shapes={"image": (5, 3, 32, 32)}).shape("logits") == (5, 10)
    with pytest.raises(kstamp.Error, match='no symbolic size "bacth"'):
        kstamp.Network.from_onnx(TINY_RESNET, sizes={"bacth": 3})
    with pytest.raises(kstamp.Error, match='no value "features"'):
        kstamp.Network.from_onnx(TINY_RESNET, outputs=["features"])


def test_a_node_may_have_several_results():
    network = kstamp.Network()
    network.add_with_results("Split", network.input("x", "f16", [2, 6]), results=["a", "b"], axis=1)
    assert network.shape("b") == (2, 3)


def test_an_input_may_also_be_an_output(runtime):
    network = kstamp.Network()
    network.output(network.input("x", "f32", X.shape))
    plan = runtime.select(network)
    assert plan.evaluate({"x": X})["x"].tolist() == X.tolist()
    with pytest.raises(kstamp.Error, match='"x" is both an input and an output'):
        plan.run({"x": X})


def test_wrong_calls_name_their_cause(runtime, network, plan, device):
    with pytest.raises(kstamp.Error, match='no value "z"'):
        network.add("Relu", "z")
    with pytest.raises(kstamp.Error, match='attribute "slope" is not supported'):
        network.add("Relu", "x", slope=1)
    with pytest.raises(TypeError, match="host's memory"):
        network.weight("v", [1.0])
    with pytest.raises(kstamp.Error, match="dtpye"):
        runtime.select(network, dtpye="f16")
    with pytest.raises(kstamp.Error, match=r"takes \['x', 'y'\], but got \['x'\]"):
        plan.run({"x": device.array(X)})
    with pytest.raises(kstamp.Error, match="Run the plan that prepare returns"):
        plan.run({"x": device.array(X), "y": device.empty((2, 2), "float32")})
    with pytest.raises(kstamp.Error, match="at most 2"):
        run(plan, device, numpy.zeros((3, 3), "float32"))
    with pytest.raises(kstamp.Error, match=r'"w" must be f32 \[2, 3\], but is f16'):
        run(plan, device, weights={"w": W.astype("float16")})
    with pytest.raises(kstamp.Error, match=r'"x" must have shape \[2, 3\]'):
        plan.evaluate({"x": X.T})


@pytest.mark.parametrize(
    ("op", "attributes", "value"),
    [
        ("LRN", {"size": 1}, 300 / 10**0.75),
        ("LpPool", {"kernel_shape": [2, 2]}, 600),
        ("GlobalLpPool", {}, 1200),
        ("LpNormalization", {"axis": 1}, 0.5),
    ],
)
def test_squares_do_not_overflow_in_a_network_converted_to_f16(runtime, device, op, attributes, value):
    network = kstamp.Network()
    x = network.input("x", numpy.float32, (1, 4, 4, 4))
    network.output(network.add(op, x, result="y", **attributes))
    plan = runtime.select(network, dtype="f16")
    x, y = (device.full(argument.shape, 300, "float16") for argument in plan.arguments)
    ready = plan.prepare(device.empty(plan.prepared_size, "uint8"))
    ready.run({"x": x, "y": y}, workspace=device.empty(plan.workspace_size, "uint8"))
    assert y.ravel().tolist() == pytest.approx([value] * y.size, rel=1e-3)


@pytest.mark.parametrize(("dtype", "tolerance"), [("f32", 1e-5), ("f16", 1e-3)])
def test_a_log_sigmoid_keeps_its_tails(runtime, dtype, tolerance):
    x = numpy.array([[-2000, -200, -90, -20, -1, 0, 1, 8]], "float32")
    network = kstamp.Network()
    gate = network.add("Sigmoid", network.input("x", numpy.float32, x.shape))
    network.output(network.add("Log", gate, result="y"))
    plan = runtime.select(network, dtype=dtype)
    y = plan.evaluate({"x": x})["y"]
    numpy.testing.assert_allclose(y, -numpy.logaddexp(0, -x.astype("float64")), rtol=tolerance)
    assert plan.check({"x": x})


@pytest.mark.parametrize("source", ["constant", "weight", "input"])
def test_a_log_sigmoid_keeps_its_tails_from_any_source_and_through_a_reshape(runtime, source):
    x = numpy.array([-2000, -200, -90, 8], "float32")
    network = kstamp.Network()
    logits = {
        "input": network.input("x", numpy.float32, x.shape),
        "weight": network.weight("w", x),
        "constant": network.add("Constant", value_floats=x.tolist()),
    }
    gate = network.add("Sigmoid", logits[source])
    square = network.add("Reshape", gate, network.add("Constant", value_ints=[2, 2]))
    network.output(network.add("Log", gate, result="y"))
    network.output(network.add("Log", square, result="z"))
    got = runtime.select(network).evaluate({"x": x})
    want = -numpy.logaddexp(0, -x.astype("float64"))
    numpy.testing.assert_allclose(got["y"], want, rtol=1e-5)
    numpy.testing.assert_allclose(got["z"], want.reshape(2, 2), rtol=1e-5)
