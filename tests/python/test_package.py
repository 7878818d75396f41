"""The package as pip installed it, used from outside the checkout; and the examples."""

import json
import os
import re
import runpy
import shutil
import subprocess
import sys
from importlib import metadata, util
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
ROW = {"name": "lookup", "op": "embedding_bag", "dtype": "f16", "offset": "none", "num_bags": 8}
ROW |= {"num_embeddings": 100, "embedding_dim": 16}


@pytest.fixture(scope="module")
def site():
    installed = next(iter(metadata.distributions(name="kstamp")), None)
    if installed is None:
        pytest.skip("the package is not installed; scripts/test installs it")
    return Path(installed.locate_file("")).resolve()


@pytest.fixture
def run(site, tmp_path):
    (tmp_path / "rows.jsonl").write_text(json.dumps(ROW))
    environment = {name: value for name, value in os.environ.items() if not name.startswith("KSTAMP_")}
    environment |= {"PYTHONPATH": str(site), "KSTAMP_CACHE_DIR": str(tmp_path / "cache")}

    def run(*arguments, status=0, **variables):
        done = subprocess.run(
            [sys.executable, *arguments],
            cwd=tmp_path,
            env=environment | variables,
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert status in (None, done.returncode), done.stdout + done.stderr
        return done.stdout

    return run


def test_the_library_and_the_command_warm_one_cache(run):
    assert run(ROOT / "examples/warm.py", "rows.jsonl").endswith("\n1 compiled\n")
    run("-m", "kstamp", "warm", "--check", "--target", "h100", "rows.jsonl")
    run("-m", "kstamp", "warm", "--check", "--target", "a100", "rows.jsonl", status=1)


def test_the_command_is_installed(run, site):
    script = next(
        path for path in (site / "bin/kstamp", Path(sys.executable).with_name("kstamp")) if path.exists()
    )
    assert run(script, "--version").split() == ["kstamp", metadata.version("kstamp")]
    run(script, "no-such-command", status=2)


def test_nvrtc_comes_from_its_wheel(run):
    library = run("-c", "import kstamp; print(kstamp._core.find_nvrtc())").strip()
    assert re.search(r"/nvidia/\w+/lib/libnvrtc", library)
    assert library in run("-m", "kstamp", "doctor", status=None)


@pytest.fixture
def mock_driver():
    path = ROOT / os.environ.get("BUILD_DIR", "build") / "tests/libmock_driver.so"
    if not path.exists():
        pytest.skip("the mock driver is not built; scripts/build builds it")
    return {"KSTAMP_DRIVER": str(path)}


def test_each_library_with_an_exchange_api_is_waited_for_once(run, mock_driver):
    printed = run(Path(__file__).with_name("mock_exchange.py"), **mock_driver)
    assert [json.loads(line) for line in printed.splitlines()] == [
        {},
        {},
        {"given for first": 1},
        {"given for first": 2},
        {"given for first": 2, "second for first": 1},
        {"given for first": 2, "second for first": 1, "first for second": 1},
    ]


PLAN_OR_ERROR = """
import kstamp, sys
try:
    print(kstamp.Runtime(target=sys.argv[1] or None).plan(open("rows.jsonl").read()).sku)
except kstamp.Error as error:
    print(error.kind, error)
"""


def test_a_cuda_12_driver_gets_the_wheel_to_install(run, mock_driver):
    library = run("-c", "import kstamp; print(kstamp._core.find_nvrtc())").strip()
    if not library.endswith(".so.13"):
        pytest.skip("NVRTC 12 is installed")
    old = mock_driver | {"MOCK_CUDA_VERSION": "12040", "KSTAMP_NVRTC": library}
    assert re.match("no_compiler .*CUDA 12.4.*nvidia-cuda-nvrtc-cu12", run("-c", PLAN_OR_ERROR, "", **old))
    assert "cannot run kernels" in run("-m", "kstamp", "doctor", status=1, **old)


def test_a_wheel_that_is_too_old_for_the_target_is_passed_over(run, site, tmp_path):
    folder = tmp_path / "older/nvidia/cuda_nvrtc/lib"
    folder.mkdir(parents=True)
    (folder / "libnvrtc-builtins.so.12.4").touch()
    # Any shared library will do, since it is no NVRTC that can be loaded.
    (folder / "libnvrtc.so.12").write_bytes(next((site / "kstamp").glob("_core.*.so")).read_bytes())
    both = {"PYTHONPATH": f"{tmp_path / 'older'}:{site}"}
    assert str(folder) in run("-c", PLAN_OR_ERROR, "h100", **both)
    assert "sm_121" in run("-c", PLAN_OR_ERROR, "spark:sm_121:48sm:100kib", **both).split()
    run("-m", "kstamp", "warm", "--check", "--target", "gb10", "rows.jsonl", **both)


def test_the_wheel_holds_only_the_package(site):
    folders = {file.parts[0] for file in metadata.files("kstamp")} - {".."}
    assert folders == {"kstamp", f"kstamp-{metadata.version('kstamp')}.dist-info"}


def test_torch_compile_finds_the_back_end_with_no_import(run):
    pytest.importorskip("torch")
    script = """
import sys, torch
device = "cuda" if torch.cuda.is_available() else "cpu"
model = torch.nn.Sequential(torch.nn.Conv2d(4, 4, 1), torch.nn.ReLU()).to(device)
x = torch.randn(2, 4, 5, 5, device=device)
with torch.no_grad():
    torch.testing.assert_close(torch.compile(model, backend="kstamp")(x), model(x), atol=1e-2, rtol=0)
print(device, sys.modules["kstamp.torch"].fusions(model)["0"])
"""
    assert run("-c", script).strip() in ("cuda ('bias', 'relu')", "cpu None")


def readme_examples():
    readme = ROOT / "README.md"
    return re.findall(r"```python\n(.*?)```", readme.read_text(), re.DOTALL) if readme.exists() else []


def test_a_type_checker_takes_the_examples_and_catches_a_mistake(run, tmp_path):
    if util.find_spec("mypy") is None:
        pytest.skip("mypy is not installed")
    for number, code in enumerate(readme_examples()):
        (tmp_path / f"readme_{number}.py").write_text(code)
    (tmp_path / "mistake.py").write_text("import kstamp\nkstamp.Runtime(target=90)\n")
    (tmp_path / "mypy.ini").write_text((ROOT / "mypy.ini").read_text())
    report = run(
        "-m", "mypy", "--no-error-summary", *tmp_path.glob("*.py"), *ROOT.glob("examples/*.py"), status=1
    )
    assert [line.split(": ")[0] for line in report.splitlines()] == ["mistake.py:2"], report


@pytest.fixture
def gpu(runtime):
    if sys.modules["kstamp"]._core.device_name != "cuda":
        pytest.skip("there is no GPU")
    for name in ("torch", "torchvision", "cupy"):
        pytest.importorskip(name)


@pytest.mark.parametrize(
    ("name", "printed"),
    [
        ("conv", "right: [16, 128, 80, 80]"),
        ("custom_kernel", "} tuned"),
        ("optimize", "('scale_shift', 'residual', 'relu')"),
        ("plan", "embedding_bag"),
        ("train", "the loss fell"),
    ],
)
def test_an_example_runs(name, printed, gpu, capsys):
    runpy.run_path(str(ROOT / f"examples/{name}.py"))
    assert printed in capsys.readouterr().out


def test_a_captured_model_warms_with_no_gpu_and_then_needs_no_compiler(gpu, runtime, run, site, tmp_path):
    example = ROOT / "examples/optimize.py"
    printed = run(example, KSTAMP_CAPTURE="model.jsonl", KSTAMP_CACHE_DIR="first")
    assert "/" not in (tmp_path / "model.jsonl").read_text()
    command = shutil.copy(site / "kstamp/bin/kstamp", tmp_path)
    nvrtc = run("-c", "import kstamp; print(kstamp._core.find_nvrtc())").strip()
    environment = {"CUDA_VISIBLE_DEVICES": "", "KSTAMP_CACHE_DIR": "cache", "KSTAMP_NVRTC": nvrtc}
    target = "h200" if "h200" in runtime.target.lower() else "h100"
    subprocess.run(
        [command, "warm", "model.jsonl", "--target", target], cwd=tmp_path, env=environment, check=True
    )
    assert run(example, KSTAMP_NO_COMPILE="1") == printed


def test_the_readmes_examples_run(gpu):
    if not readme_examples():
        pytest.skip("there is no README")
    for code in readme_examples():
        exec(code, {})
