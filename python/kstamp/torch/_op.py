"""One op as PyTorch knows it: a custom op for compilers, a Function for autograd, and a bypass."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import torch
from torch.autograd import forward_ad
from torch.utils._pytree import tree_map

from kstamp import _core
from kstamp._error import Error
from kstamp.torch._launch import DEVICE, FLOATS, TORCH, Job, Output, laid_out, make_launcher
from kstamp.torch._sizes import has_own_plan, with_dynamic_extents

Tensors = Sequence[torch.Tensor | None]

_PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter)
_is_compiling = torch.compiler.is_compiling
_is_autocasting = torch._C._is_any_autocast_enabled
_dispatch_modes = torch._C._len_torch_dispatch_stack
_is_tracing = torch._C._is_tracing
is_transforming = torch._C._are_functorch_transforms_active
_is_batch_of_gradients = torch._C._functorch.is_legacy_batchedtensor
wants_determinism: Callable[[], bool] = torch._C._get_deterministic_algorithms
_library = torch.library.Library("kstamp", "DEF")
# Without it, older releases of torch.compile may lay an input out otherwise than the fake kernel saw it.
_TAGS = (getattr(torch.Tag, "needs_exact_strides", torch.Tag.needs_fixed_stride_order),)


def is_eager() -> bool:
    """Whether nothing but autograd and autocast follows a call."""
    return not (_is_compiling() or _dispatch_modes() or _is_tracing() or forward_ad._current_level >= 0)


def is_plain() -> bool:
    """Whether a call means just what its arguments say."""
    return is_eager() and not _is_autocasting()


def is_transformed() -> bool:
    """Whether forward-mode autograd or a transform of `torch.func` is at work."""
    return bool(is_transforming() or forward_ad._current_level >= 0)


def _is_lazy(tensor: torch.Tensor) -> bool:
    """Whether its values lie in no memory yet. Autograd makes such zeros, and such batches of gradients."""
    return bool(tensor.is_neg() or tensor._is_zerotensor() or _is_batch_of_gradients(tensor))


def needs_dispatcher(tensors: Tensors) -> bool:
    if _is_compiling() or _dispatch_modes() or _is_tracing() or is_transforming():
        return True
    for tensor in tensors:
        if tensor is not None and (type(tensor) not in _PLAIN_TYPES or _is_lazy(tensor)):
            return True
    return False


def needs_gradient(tensors: Iterable[torch.Tensor | None]) -> bool:
    if torch.is_grad_enabled():
        for tensor in tensors:
            if tensor is not None and tensor.requires_grad:
                return True
    return False


def check_tensors(function: str, required: Mapping[str, Any], optional: Mapping[str, Any]) -> None:
    """What all functions demand: real, strided tensors on one GPU."""
    device = None
    for name, tensor in {**required, **optional}.items():
        if tensor is None and name in optional:
            continue
        if not isinstance(tensor, torch.Tensor):
            raise TypeError(f"{function}: {name} must be a Tensor, but is of type {type(tensor).__name__}")
        if tensor.is_complex() or tensor.is_quantized or tensor.layout != torch.strided:
            raise NotImplementedError(
                f"{function}: {name} is complex, quantized or sparse. Use PyTorch's own."
            )
        if device is None:
            device = tensor.device
        if tensor.device != device:
            raise RuntimeError(f"{function}: {name} is on {tensor.device}, but the input is on {device}")
        if device.type not in (DEVICE, "meta"):
            raise RuntimeError(
                f"{function}: {name} is on {device}, but kstamp runs only on CUDA. Move it there."
            )


def check_float(function: str, name: str, tensor: torch.Tensor) -> None:
    if tensor.dtype not in FLOATS:
        raise NotImplementedError(
            f"{function}: {name} is {tensor.dtype}, but must be float16, bfloat16, float32 or float64"
        )


def integers(function: str, name: str, value: Any, count: int) -> list[int]:
    """`count` integers, from one or from a sequence of one or of all."""
    values = list(value) if isinstance(value, tuple | list) else [value]
    if not all(hasattr(item, "__index__") or isinstance(item, int) for item in values):
        raise TypeError(f"{function}: {name} must be an int or a tuple of ints, but is {value!r}")
    if len(values) not in (1, count):
        raise RuntimeError(f"{function}: {name} is {values}, but must have 1 or {count} values")
    return [int(item) for item in values] * (count // len(values))


def _refuse_gradient(gradient: torch.Tensor, shape: Sequence[int], name: str) -> NoReturn:
    raise NotImplementedError(f"kstamp.torch's {name} has no gradient, so a double backward cannot pass it")


# An op of its own, so that torch.compile can trace the backward pass and only running it fails.
_library.define("refuse_gradient(Tensor gradient, SymInt[] shape, str name) -> Tensor")
_library.impl("refuse_gradient", _refuse_gradient, "CompositeExplicitAutograd")
torch.library.register_fake(
    "kstamp::refuse_gradient", lambda gradient, shape, name: gradient.new_empty(shape)
)


@dataclass(frozen=True)
class Gradient:
    """Of an op's first output. Both functions find the op's options in `ctx.options`."""

    save: Callable[[Any, Tensors, Any], None]
    """Takes the context, the op's tensors and what it returned."""
    backward: Callable[[Any, torch.Tensor], Tensors]
    """Takes the context and the output's gradient, and gives a gradient or None for each tensor."""


def _refusal(name: str) -> Gradient:
    def save(ctx: Any, tensors: Tensors, output: Any) -> None:
        ctx.shapes = [None if tensor is None else tensor.shape for tensor in tensors]

    def backward(ctx: Any, gradient: torch.Tensor) -> Tensors:
        return [
            torch.ops.kstamp.refuse_gradient(gradient, shape, name) if needed else None
            for shape, needed in zip(ctx.shapes, ctx.needs_input_grad, strict=False)
        ]

    return Gradient(save, backward)


class KstampFunction(torch.autograd.Function):  # type: ignore[misc]
    """Records an eager call in a fraction of the dispatcher's time. It takes the tensors, options and op."""

    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Any:
        *tensors, options, op = arguments
        output = op.kernel(*tensors, *options)
        ctx.op = op
        op._save(ctx, tensors, options, output)
        return output

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> Any:
        return ctx.op._backward(ctx, *gradients)


class Op:
    """`schema` is what follows the name. `tensors` gives the plan's inputs in order, and for each whether its
    first extent is bucketed.

    `describe` and `outputs` take those tensors and then the options that `schema` lists. What `setting`
    returns is one more option of `describe`'s, read when the call runs. With no `gradient`, asking for one
    raises.
    """

    def __init__(
        self,
        name: str,
        schema: str,
        tensors: Mapping[str, bool],
        describe: Callable[..., Job],
        outputs: Callable[..., list[Output]],
        *,
        setting: Callable[[], object] = lambda: None,
        gradient: Gradient | None = None,
    ) -> None:
        self.name = name
        self._tensors = dict(tensors)
        self._describe = describe
        self._outputs = outputs
        self._setting = setting
        self._gradient = gradient or _refusal(name)
        self._checked_calls = self.new_table()
        _library.define(name + schema, tags=_TAGS)
        _library.impl(name, self.kernel, DEVICE.upper())
        torch.library.register_fake(f"kstamp::{name}", self._fake)
        torch.library.register_autograd(f"kstamp::{name}", self._backward, setup_context=self._set_up)
        self._registered = getattr(torch.ops.kstamp, name).default

    def new_table(self) -> _core.CallTable:
        return _core.CallTable(TORCH, list(self._tensors.values()))

    def call(self, tensors: Tensors, options: Sequence[Any], call_key: "CallKey | None" = None) -> Any:
        """Runs a checked call."""
        if forward_ad._current_level >= 0 and any(
            forward_ad.unpack_dual(tensor).tangent is not None for tensor in tensors if tensor is not None
        ):
            raise NotImplementedError(f"kstamp.torch's {self.name} has no forward-mode gradient")
        if needs_dispatcher(tensors):
            return self._registered(*tensors, *options)
        if call_key and not (is_eager() and all(a is b for a, b in zip(tensors, call_key[1], strict=False))):
            call_key = None
        is_recorded = needs_gradient(tensors)
        if call_key and (is_recorded or _is_autocasting()):
            call_key[0].remember(options, *call_key[1])
        if is_recorded:
            return KstampFunction.apply(*tensors, options, self)
        return self._launch(tensors, options, call_key) if call_key else self.kernel(*tensors, *options)

    def kernel(self, *arguments: Any) -> Any:
        """Launches a checked call, with no autograd and no dispatcher."""
        key = (*arguments, self._setting())
        output = self._checked_calls.call(False, *key)
        if output is not None:
            return output
        count = len(self._tensors)
        return self._launch(arguments[:count], arguments[count:], (self._checked_calls, key))

    def launcher(self, *arguments: Any) -> _core.Launcher | None:
        """What `kernel` launches for such a call, if it has met one and copied no tensor for it."""
        return self._checked_calls.find(*arguments, self._setting())

    def _launch(self, tensors: Tensors, options: Sequence[Any], call_key: "CallKey") -> Any:
        job = self._describe(*tensors, *options, self._setting())
        if not job.images or 0 in job.row["input"]:
            return self._launch_job(job, tensors, options, call_key)
        jobs = [job, replace(job, row=with_dynamic_extents(job.row) | job.if_dynamic)]
        first, second = jobs if has_own_plan(job.row) else reversed(jobs)
        try:
            return self._launch_job(first, tensors, options, call_key)
        except Error as error:
            # The process that warmed the cache may have met the sizes in another order.
            if error.kind in ("not_cached", "no_compiler"):
                with suppress(Error):
                    return self._launch_job(second, tensors, options, call_key)
            raise

    def _launch_job(self, job: Job, tensors: Tensors, options: Sequence[Any], call_key: "CallKey") -> Any:
        outputs = self._outputs(*tensors, *options)
        named = dict(zip(self._tensors, tensors, strict=True))
        if "dynamic" in job.row:  # Only dense strides follow from the extents.
            images = {name: image for name in job.images if (image := named.get(name)) is not None}
            channels_last = job.row.get("layout") == "channels_last"
            named |= {name: laid_out(image, channels_last) for name, image in images.items()}
            if any(named[name] is not image for name, image in images.items()):
                return self.kernel(*named.values(), *options)
        launcher = make_launcher(job, named, outputs)
        if launcher is None:
            return tree_map(torch.Tensor.zero_, self._fake(*tensors, *options))
        table, key = call_key
        table.learn(launcher, *key)
        return launcher.call(*tensors)

    def _fake(self, *arguments: Any) -> Any:
        outputs = tuple(
            arguments[0].new_empty_strided(output.shape, output.strides(), dtype=output.dtype)
            for output in self._outputs(*arguments)
        )
        return outputs if len(outputs) > 1 else outputs[0]

    def _set_up(self, ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        count = len(self._tensors)
        self._save(ctx, inputs[:count], inputs[count:], output)

    def _save(self, ctx: Any, tensors: Tensors, options: Sequence[Any], output: Any) -> None:
        ctx.set_materialize_grads(False)  # Or autograd would fill a gradient for argmax.
        ctx.options = options
        self._gradient.save(ctx, tensors, output)

    def _backward(self, ctx: Any, gradient: torch.Tensor | None, *_: Any) -> tuple[torch.Tensor | None, ...]:
        gradients = () if gradient is None else self._gradient.backward(ctx, gradient)
        return (*gradients, *[None] * (len(ctx.needs_input_grad) - len(gradients)))


CallKey = tuple[_core.CallTable, Sequence[Any]]
"""A table, and the call as its user wrote it. The table keeps it if the checks changed no tensor."""


def recall(call_key: CallKey) -> Any:
    """The options that the checks made of such a call before, or None."""
    return call_key[0].recall(*call_key[1]) if is_eager() else None
