"""Real networks, exported to ONNX, against PyTorch. With no GPU, only the smallest runs, on the emulator."""

import copy
import dataclasses
import os
import zlib

import pytest
from torch_support import (
    DEVICE,
    ON_GPU,
    exact_f32,  # noqa: F401
    torch,
)

import kstamp

pytest.importorskip("onnx")
networks = pytest.importorskip("networks")

ALL = networks.ALL_NETWORKS
SMALL = networks.Network(lambda: networks.UNet((8, 16)), (3, 8, 8))
slow = pytest.mark.skipif(
    not ON_GPU and "KSTAMP_EMULATE_NETWORKS" not in os.environ, reason="takes minutes with no GPU"
)


def cases():
    """The benchmark's networks through both exporters, and each other one through either."""
    yield pytest.param(SMALL, False, id="small")
    for name, network in ALL.items():
        shape = (
            network.shape
            if ON_GPU
            else [extent if extent <= 80 and extent != 64 else extent // 56 * 16 for extent in network.shape]
        )
        for dynamo in (False, True):
            if name in networks.NETWORKS or dynamo == (zlib.crc32(name.encode()) % 3 == 0):
                label = f"{name}-{'dynamo' if dynamo else 'torchscript'}"
                yield pytest.param(dataclasses.replace(network, shape=shape), dynamo, id=label, marks=slow)


def flat(outputs):
    tensors = [outputs] if torch.is_tensor(outputs) else outputs
    return torch.cat([torch.as_tensor(tensor).cpu().double().flatten() for tensor in tensors])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("size", [(7, 7), (2, 3)])
def test_an_adaptive_pool_that_does_not_divide_its_input(size, runtime, tmp_path):
    model, x = torch.nn.AdaptiveAvgPool2d(size).eval(), torch.randn(2, 4, 3, 5)
    torch.onnx.export(model, (x,), tmp_path / "model.onnx", input_names=["x"], dynamo=True, verbose=False)
    plan = runtime.select(kstamp.Network.from_onnx(tmp_path / "model.onnx"))
    (y,) = plan.evaluate({"x": x.numpy()}).values()
    torch.testing.assert_close(torch.tensor(y), model(x))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.usefixtures("exact_f32")
@pytest.mark.parametrize(("network", "dynamo"), list(cases()))
def test_an_exported_network_is_as_close_to_f64_as_pytorch(network, dynamo, runtime, tmp_path):
    model = network.build(DEVICE)
    network.export(model, tmp_path / "model.onnx", dynamo)
    x = network.example(2 if network.batch > 4 else 1, DEVICE).half()
    loaded = kstamp.Network.from_onnx(tmp_path / "model.onnx", sizes={"batch": len(x)})

    @torch.no_grad()
    def pytorch(dtype):
        return flat(copy.deepcopy(model).to(dtype)(x.to(dtype)))

    exact = pytorch(torch.float64)
    # In f32 the order of a sum decides the error, and in f16 the number of roundings.
    for name, dtype, allowed in (("f32", torch.float32, 10), ("f16", torch.float16, 1.5)):
        plan = runtime.select(loaded, dtype=name)
        outputs = plan.evaluate({"x": x.cpu().numpy()})
        ours = flat([outputs[argument.name] for argument in plan.arguments if argument.is_output])
        distances = [float((result - exact).norm() / exact.norm()) for result in (ours, pytorch(dtype))]
        print(f"{name}: {distances[0]:.2e} from f64, and PyTorch {distances[1]:.2e}")
        assert distances[0] <= allowed * distances[1]
    assert plan.check()
