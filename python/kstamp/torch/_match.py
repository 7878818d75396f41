"""Finds, in a functional ATen graph, the steps after a convolution that its epilogue can take."""

import math
import operator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx

from kstamp.torch._conv import DEFAULT_SLOPE
from kstamp.torch._launch import accumulator_of
from kstamp.torch._nodes import arguments_of, shape_of, value_of, why_no_kernel_writes

aten = torch.ops.aten

_MOST_STEPS = 8
_NORMS = (
    aten._native_batch_norm_legit_no_training.default,
    aten._batch_norm_no_update.default,
    aten.native_batch_norm.default,
    aten.cudnn_batch_norm.default,
)
_COPIES = (aten.clone.default, aten.alias.default, aten.detach.default)
_VIEWS = (aten.view.default, aten._unsafe_view.default, aten.unsqueeze.default)
_ACTIVATIONS = {
    aten.relu.default: "relu",
    aten.hardtanh.default: "relu6",
    aten.leaky_relu.default: "leaky_relu",
    aten.silu.default: "silu",
    aten.gelu.default: "gelu",
    aten.sigmoid.default: "sigmoid",
    aten.hardswish.default: "hardswish",
}
FUSIBLE = {*_NORMS, *_ACTIVATIONS, aten.add.Tensor, aten.mul.Tensor}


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


class _Refusal(Exception):
    """Why a node cannot join a chain."""


def first_result(node: fx.Node) -> fx.Node | None:
    """For an op with several results: the node of the first, if nothing uses the others."""
    used = [user for user in node.users if user.target is not operator.getitem or user.users]
    return used[0] if len(used) == 1 and used[0].target is operator.getitem and used[0].args[1] == 0 else None


def _operands(node: Any, op: Any) -> tuple[Any, ...] | None:
    """The arguments of `node`, seen through views, if it is a plain call of `op`."""
    node = _behind_views(node)
    is_call = isinstance(node, fx.Node) and node.target is op and not node.kwargs
    return tuple(map(_behind_views, node.args)) if is_call else None


def _behind_views(node: Any) -> Any:
    while isinstance(node, fx.Node) and node.target in _VIEWS:
        node = node.args[0]
    return node


def _is_foldable(norm: Norm, result: fx.Node) -> bool:
    vectors = [vector for vector in norm[:4] if vector is not None]
    if not all(isinstance(vector, fx.Node) and isinstance(value_of(vector), Tensor) for vector in vectors):
        return False
    dtype = value_of(norm.mean).dtype
    return (
        isinstance(norm.eps, float)
        and 0 <= norm.eps < math.inf
        and dtype.is_floating_point
        and accumulator_of(dtype) == accumulator_of(value_of(result).dtype)
        and all(value_of(v).dtype == dtype and shape_of(v) == shape_of(result)[1:2] for v in vectors)
    )


def _as_frozen_norm(affine: Affine, result: fx.Node) -> Norm | None:
    """Detectors write a norm out: `scale = gamma * rsqrt(variance + eps)`, `shift = beta - mean * scale`."""
    gamma, root = _operands(affine.scale, aten.mul.Tensor) or (None, None)
    [total] = _operands(root, aten.rsqrt.default) or (None,)
    variance, eps = _operands(total, aten.add.Tensor) or (None, None)
    beta, product = _operands(affine.shift, aten.sub.Tensor) or (None, None)
    mean, scale = _operands(product, aten.mul.Tensor) or (None, None)
    if variance is None or scale is not _behind_views(affine.scale):
        return None
    # Vectors that lie along different axes would have made a larger scale or shift.
    norm = Norm(gamma, beta, mean, variance, eps)
    return norm if _is_foldable(norm, result) else None


def _other_operand(node: fx.Node, value: fx.Node) -> fx.Node:
    first, second = node.args[:2]
    other = second if first is value else first
    if (
        node.kwargs
        or other is value
        or not isinstance(other, fx.Node)
        or not isinstance(value_of(other), Tensor)
    ):
        raise _Refusal("an epilogue takes it only as a plain sum or product with another tensor")
    if (value_of(other).dtype, value_of(other).device) != (value_of(value).dtype, value_of(value).device):
        raise _Refusal("its other operand has another type or device than the convolution's result")
    return other


def _is_per_channel(vector: fx.Node, value: fx.Node) -> bool:
    shape, own = shape_of(value), shape_of(vector)
    return [1] * (len(shape) - len(own)) + own == [1, shape[1]] + [1] * (len(shape) - 2)


def _activation(node: fx.Node) -> tuple[str, Any]:
    """The step's name, and its slope if it has one."""
    name, options = _ACTIVATIONS[node.target], arguments_of(node)
    slope = options.get("negative_slope")
    if name == "relu6" and (options["min_val"], options["max_val"]) != (0, 6):
        raise _Refusal("an epilogue clamps only from 0 to 6")
    if name == "leaky_relu" and not (isinstance(slope, int | float) and math.isfinite(slope)):
        raise _Refusal("its slope is not a finite constant")
    return "gelu_tanh" if options.get("approximate") == "tanh" else name, slope


def _add_step(chain: Chain, name: str) -> None:
    if name in chain.steps and name in ("scale_shift", "residual", "leaky_relu"):
        raise _Refusal(f"the convolution's epilogue already has its one {name} step")
    if len(chain.steps) == _MOST_STEPS:
        raise _Refusal(f"the convolution's epilogue already has {_MOST_STEPS} steps")
    chain.steps.append(name)


def _extend(chain: Chain, node: fx.Node) -> None:
    value = chain.nodes[-1]
    if len(value.users) > 1:
        raise _Refusal("the convolution's result is needed elsewhere too")
    result = first_result(node) if node.target in _NORMS else node
    if result is None or (value_of(result).dtype, shape_of(result)) != (
        value_of(value).dtype,
        shape_of(value),
    ):
        raise _Refusal("it changes the type or the shape of the convolution's result")
    if reason := why_no_kernel_writes(result):
        raise _Refusal(reason)

    if node.target in _NORMS:
        given = arguments_of(node)
        eps = given.get("eps", given.get("epsilon"))
        norm = Norm(given["weight"], given["bias"], given["running_mean"], given["running_var"], eps)
        if given.get("training") or norm.mean is None or not _is_foldable(norm, value):
            raise _Refusal("it is not an inference batch-norm with running statistics of one type")
        _add_step(chain, "scale_shift")
        chain.scale_shift = norm
        chain.nodes.append(node)
    elif node.target in _ACTIVATIONS:
        name, slope = _activation(node)
        _add_step(chain, name)
        chain.slope = chain.slope if slope is None else float(slope)
    elif node.target is aten.mul.Tensor:
        if not _is_per_channel(scale := _other_operand(node, value), value):
            raise _Refusal("an epilogue multiplies only by one value a channel")
        _add_step(chain, "scale_shift")
        chain.scale_shift = Affine(scale, None)
    elif node.target is aten.add.Tensor:
        other = _other_operand(node, value)
        if (
            value.target is aten.mul.Tensor
            and isinstance(chain.scale_shift, Affine)
            and _is_per_channel(other, value)
        ):
            affine = chain.scale_shift._replace(shift=other)
            chain.scale_shift = _as_frozen_norm(affine, value) or affine
        else:
            _add_step(chain, "residual")
            chain.residual = other
    chain.nodes.append(result)


def match_chain(convolution: fx.Node, reasons: dict[fx.Node, str]) -> Chain:
    """The longest chain from a convolution. `reasons` learns why the nodes at its end stay out of it."""
    chain = Chain([convolution])
    while candidates := [user for user in chain.nodes[-1].users if user.target in (*FUSIBLE, *_COPIES)]:
        try:
            _extend(chain, candidates[0])
        except _Refusal as refusal:
            reasons.update(dict.fromkeys(candidates, str(refusal)))
            break
    return chain
