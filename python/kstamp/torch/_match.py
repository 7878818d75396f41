"""Finds the calls after a convolution that its epilogue can take."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import fx

from kstamp.torch._aten import Call, Value
from kstamp.torch._conv import DEFAULT_SLOPE
from kstamp.torch._launch import accumulator_of

aten = torch.ops.aten

NEEDS_GRADIENT = "a gradient is recorded; infer under torch.no_grad()"

_MOST_STEPS = 8
_NORMS = (
    aten._native_batch_norm_legit_no_training,
    aten._batch_norm_no_update,
    aten.native_batch_norm,
    aten.cudnn_batch_norm,
)
_COPIES = (aten.alias, aten.clone)
_SUMS = (aten.add, aten.add_)
_PRODUCTS = (aten.mul, aten.mul_)
_ACTIVATIONS = {
    getattr(aten, name + suffix): "relu6" if name == "hardtanh" else name
    for name in ("relu", "hardtanh", "leaky_relu", "silu", "gelu", "sigmoid", "hardswish")
    for suffix in ("", "_")
}
_STEPS = (*_NORMS, *_SUMS, *_PRODUCTS, *_ACTIVATIONS)


class Norm(NamedTuple):
    """An inference batch-norm's vectors. One with no affine part lacks the first two."""

    gamma: fx.Node | None
    beta: fx.Node | None
    mean: fx.Node
    variance: fx.Node
    eps: float


class Affine(NamedTuple):
    """Any other product, and perhaps sum, with one value a channel."""

    scale: fx.Node
    shift: fx.Node | None


@dataclass
class Chain:
    """A convolution, and the nodes after it that its kernel computes."""

    nodes: list[fx.Node]
    steps: list[str] = field(default_factory=list)
    slope: float = DEFAULT_SLOPE
    scale_shift: Norm | Affine | None = None
    residual: fx.Node | None = None
    spare: list[fx.Node] = field(default_factory=list)
    """The nodes that worked a frozen norm's scale and shift out, which the kernel does not need."""


class _Refusal(Exception):
    """Why a node cannot join a chain."""


def _kind(call: Call) -> Any:
    return getattr(call.op, "overloadpacket", None)


def is_step(call: Call) -> bool:
    return _kind(call) in _STEPS


def _significant_strides(value: Value) -> list[int]:
    return [stride for extent, stride in zip(value.shape, value.strides, strict=True) if extent > 1]


class Matcher:
    """For a graph that has not changed since `calls` was traced."""

    def __init__(self, calls: Mapping[fx.Node, Call]) -> None:
        self._calls = calls
        self._taken: set[fx.Node] = set()
        self._written = {storage for call in calls.values() for storage in call.writes}
        self.reasons: dict[fx.Node, str] = {}
        """Why the nodes at the chains' ends stay out of them."""

    def match(self, convolution: fx.Node) -> Chain:
        """The longest chain from a convolution."""
        chain = Chain([convolution])
        while users := [
            user
            for user in chain.nodes[-1].users
            if user not in self._taken and _kind(self._calls[user]) in (*_STEPS, *_COPIES)
        ]:
            try:
                self._extend(chain, users[0])
            except _Refusal as refusal:
                self.reasons |= dict.fromkeys(users, str(refusal))
                break
        self._taken.update(chain.nodes)
        return chain

    def _value(self, node: Any) -> Value:
        value = self._calls[node].value if isinstance(node, fx.Node) else None
        if value is None:
            raise _Refusal("an epilogue takes it only with plain tensors as operands")
        return value

    def _extend(self, chain: Chain, node: fx.Node) -> None:
        last, call = chain.nodes[-1], self._calls[node]
        value, result, given = self._value(last), self._value(node), call.arguments
        if len(last.users) > 1:
            raise _Refusal("the convolution's result is needed elsewhere too")
        if result.has_gradient:
            raise _Refusal(NEEDS_GRADIENT)
        if (result.dtype, result.device, result.shape) != (value.dtype, value.device, value.shape):
            raise _Refusal("it changes the type or the shape of the convolution's result")
        if _significant_strides(result) != _significant_strides(value):
            raise _Refusal("it changes the layout of the convolution's result")
        is_first = last is given.get("self", given.get("input"))
        if not call.writes <= {value.storage} or not (is_first or last is given.get("other")):
            raise _Refusal("it updates another tensor, or takes the convolution's result as a parameter")
        self._check_delay(chain, node)

        kind = _kind(call)
        if kind in _NORMS:
            eps = given["eps"] if "eps" in given else given["epsilon"]
            norm = Norm(given["weight"], given["bias"], given["running_mean"], given["running_var"], eps)
            if given.get("training") or not self._is_foldable(norm, value):
                raise _Refusal("it is not an inference batch-norm with running statistics of one type")
            _add_step(chain, "scale_shift")
            chain.scale_shift = norm
        elif kind in _ACTIVATIONS:
            _add_activation(chain, _ACTIVATIONS[kind], given)
        elif kind not in _COPIES:
            self._add_operand(chain, call, given["other"] if is_first else given["self"])
        chain.nodes.append(node)

    def _check_delay(self, chain: Chain, node: fx.Node) -> None:
        """A chain reads all its operands where its last node is, so nothing on the way may change them."""
        operands = [operand for member in chain.nodes for operand in member.all_input_nodes]
        storages = {value.storage for operand in operands if (value := self._calls[operand].value)}
        between = chain.nodes[-1].next
        while between is not node:
            if self._calls[between].is_barrier or self._calls[between].writes & storages:
                raise _Refusal("a call between it and the convolution may change an operand")
            between = between.next

    def _add_operand(self, chain: Chain, call: Call, operand: Any) -> None:
        last = chain.nodes[-1]
        value, other = self._value(last), self._value(operand)
        if operand is last or call.arguments.get("alpha", 1) != 1:
            raise _Refusal("an epilogue takes only a plain sum or product with another tensor")
        if (other.dtype, other.device) != (value.dtype, value.device):
            raise _Refusal("its other operand has another type or device than the convolution's result")
        rank = len(value.shape)
        is_per_channel = [1] * (rank - len(other.shape)) + other.shape == [1, value.shape[1]] + [1] * (
            rank - 2
        )
        if _kind(call) in _PRODUCTS:
            if not is_per_channel:
                raise _Refusal("an epilogue multiplies only by one value a channel")
            _add_step(chain, "scale_shift")
            chain.scale_shift = Affine(operand, None)
        elif (
            is_per_channel and _kind(self._calls[last]) in _PRODUCTS and isinstance(chain.scale_shift, Affine)
        ):
            chain.scale_shift = chain.scale_shift._replace(shift=operand)
            self._read_as_frozen_norm(chain, chain.scale_shift, value)
        else:
            _add_step(chain, "residual")
            chain.residual = operand

    def _is_foldable(self, norm: Norm, result: Value) -> bool:
        mean = self._value(norm.mean)
        vectors = [self._value(vector) for vector in norm[:4] if vector is not None]
        return (
            isinstance(norm.eps, float)
            and 0 <= norm.eps < math.inf
            and mean.dtype.is_floating_point
            and accumulator_of(mean.dtype) == accumulator_of(result.dtype)
            and all(
                (v.dtype, v.device, v.shape) == (mean.dtype, result.device, result.shape[1:2])
                for v in vectors
            )
        )

    def _read_as_frozen_norm(self, chain: Chain, affine: Affine, result: Value) -> None:
        """As detectors write it: `scale = gamma * rsqrt(variance + eps)`, `shift = beta - mean * scale`."""
        seen: list[fx.Node] = []

        def behind_views(node: Any) -> Any:
            while isinstance(node, fx.Node) and _kind(self._calls[node]) in (aten.view, aten.alias):
                if (
                    self._value(node).dtype
                    != self._value(source := self._calls[node].arguments["self"]).dtype
                ):
                    break
                seen.append(node)
                node = source
            return node

        def operands(node: Any, kind: Any) -> tuple[Any, Any]:
            call = self._calls[node] if isinstance(node, fx.Node) else Call()
            if _kind(call) is not kind or call.arguments.get("alpha", 1) != 1:
                raise _Refusal
            seen.append(node)
            return behind_views(call.arguments["self"]), behind_views(call.arguments.get("other"))

        try:
            scale = behind_views(affine.scale)
            gamma, root = operands(scale, aten.mul)
            variance, eps = operands(operands(root, aten.rsqrt)[0], aten.add)
            beta, product = operands(behind_views(affine.shift), aten.sub)
            mean, same_scale = operands(product, aten.mul)
            norm = Norm(gamma, beta, mean, variance, eps)
            # Vectors that lie along different axes would have made a larger scale or shift.
            if same_scale is not scale or not self._is_foldable(norm, result):
                return
            if any(self._value(node).storage in self._written for node in (*seen, *norm[:4])):
                return
        except _Refusal:
            return
        between = min(seen)
        while between < chain.nodes[-1]:
            if self._calls[between].is_barrier:
                return
            between = between.next
        chain.scale_shift, chain.spare = norm, seen


def _add_step(chain: Chain, name: str) -> None:
    if name in chain.steps and name in ("scale_shift", "residual", "leaky_relu"):
        raise _Refusal(f"the convolution's epilogue already has its one {name} step")
    if len(chain.steps) == _MOST_STEPS:
        raise _Refusal(f"the convolution's epilogue already has {_MOST_STEPS} steps")
    chain.steps.append(name)


def _add_activation(chain: Chain, name: str, options: Mapping[str, Any]) -> None:
    slope = options.get("negative_slope", chain.slope)
    numbers = (slope, options.get("min_val", 0), options.get("max_val", 6))
    if not all(isinstance(number, int | float) and math.isfinite(number) for number in numbers):
        raise _Refusal("its options are not finite constants")
    if numbers[1:] != (0, 6):
        raise _Refusal("an epilogue clamps only from 0 to 6")
    _add_step(chain, "gelu_tanh" if options.get("approximate") == "tanh" else name)
    chain.slope = float(slope)
