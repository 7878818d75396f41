"""JIT-compiled CUDA kernels for DLPack tensors. `kstamp.torch` has drop-in functions for PyTorch."""

from kstamp import _command, _core
from kstamp._custom import Address, Buffer, Geometry, Kernel, Template, TensorMap, Tunable
from kstamp._error import Error
from kstamp._network import Launch, Network, NetworkPlan
from kstamp._plan import Argument, CheckResult, KernelInfo, Plan, PrecisionGuarantee, Timing
from kstamp._rows import read_workload
from kstamp._runtime import Counters, Runtime
from kstamp._tuning import Trial, TuneResult

__all__ = [
    "Address",
    "Argument",
    "Buffer",
    "CheckResult",
    "Counters",
    "Error",
    "Geometry",
    "Kernel",
    "KernelInfo",
    "Launch",
    "Network",
    "NetworkPlan",
    "Plan",
    "PrecisionGuarantee",
    "Runtime",
    "Template",
    "TensorMap",
    "Timing",
    "Trial",
    "Tunable",
    "TuneResult",
    "read_workload",
]
__version__: str = _core.version

_core.prefer_nvrtc_in(_command.wheel_folders())
