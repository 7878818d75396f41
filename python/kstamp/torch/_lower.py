"""Puts kstamp's calls into a traced graph."""

import operator
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, fx

from kstamp.torch import _conv, _conv_transpose, _graph_ops
from kstamp.torch._match import FUSIBLE, Affine, Chain, Norm, first_result, match_chain
from kstamp.torch._nodes import (
    arguments_of,
    is_channels_last,
    nearest_input,
    shape_of,
    value_of,
    why_no_kernel_takes,
    why_no_kernel_writes,
)
from kstamp.torch._op import is_transformed

aten = torch.ops.aten

_POOL_RANKS = {aten.max_pool2d_with_indices.default: 2, aten.max_pool3d_with_indices.default: 3}
_NO_KERNEL = "kstamp has no kernel for it"
_NEEDS_GRADIENT = "a gradient is recorded, so only convolutions are kstamp's; infer under torch.no_grad()"


@dataclass
class Lowering:
    """A graph, and what has been done to it."""

    graph: fx.Graph
    has_gradient: bool
    calls: dict[fx.Node, int] = field(default_factory=dict)
    """The nodes that kstamp added, each with its GPU."""
    convolutions: list[tuple[fx.Node | None, tuple[str, ...] | None]] = field(default_factory=list)
    """For each convolution, the input that its weight comes from, and its steps; None if it is PyTorch's."""
    reasons: dict[fx.Node, str] = field(default_factory=dict)

    def reason_for(self, node: fx.Node) -> str:
        """Why a node stays with PyTorch."""
        if self.has_gradient:
            return self.reasons.get(node, _NEEDS_GRADIENT)
        return self.reasons.get(
            node, "it does not follow a convolution" if node.target in FUSIBLE else _NO_KERNEL
        )

    def leaves(self, node: fx.Node, reason: str | None) -> bool:
        """Whether there is a reason to leave the node with PyTorch. It is kept for `explain`."""
        if reason:
            self.reasons[node] = reason
        return bool(reason)

    def add(self, before: fx.Node, like: fx.Node, function: Callable[..., Any], *arguments: Any) -> fx.Node:
        """Inserts a call that works on the GPU of `like`."""
        with self.graph.inserting_before(before):
            node = self.graph.call_function(function, arguments)
        self.calls[node] = value_of(like).device.index or 0
        return node

    def replace(self, nodes: list[fx.Node], function: Callable[..., Any], *arguments: Any) -> fx.Node:
        """Puts one call in the place of a chain of nodes."""
        call = self.add(nodes[-1], nodes[-1], function, *arguments)
        call.meta = nodes[-1].meta
        nodes[-1].replace_all_uses_with(call)
        for node in reversed(nodes):
            for unused_result in list(node.users):
                self.graph.erase_node(unused_result)
            self.graph.erase_node(node)
        return call


def _per_axis(values: Any, rank: int) -> list[Any]:
    return list(values) * (rank // len(values))


class _NormFolder:
    """Folds the batch-norms whose vectors are the graph's inputs in one launch for each type and eps."""

    def __init__(self, lowering: Lowering) -> None:
        self._lowering = lowering
        self._groups: dict[Any, list[tuple[Norm, fx.Node]]] = {}

    def request(self, norm: Norm, convolution: fx.Node) -> None:
        """`finish` gives the call `convolution` its scale and shift."""
        is_input = all(vector is None or vector.op == "placeholder" for vector in norm[:4])
        mean = value_of(norm.mean)
        group = (mean.dtype, mean.device, norm.eps) if is_input else convolution
        self._groups.setdefault(group, []).append((norm, convolution))

    def finish(self) -> None:
        add = self._lowering.add
        places = {node: place for place, node in enumerate(self._lowering.graph.nodes)}
        for members in self._groups.values():
            norms = [norm for norm, _ in members]
            first, like = min((call for _, call in members), key=places.__getitem__), norms[0].mean
            vectors = [norm.gamma or add(first, like, torch.ones_like, norm.mean) for norm in norms]
            vectors += [norm.beta or add(first, like, torch.zeros_like, norm.mean) for norm in norms]
            vectors += [norm.mean for norm in norms] + [norm.variance for norm in norms]
            lengths = [self._length(norm, first) for norm in norms]
            folded = add(first, like, _graph_ops.fold_batch_norms, vectors, lengths, norms[0].eps)
            for index, (_, call) in enumerate(members):
                call.update_arg(3, add(call, like, operator.getitem, folded, index))
                call.update_arg(4, add(call, like, operator.getitem, folded, len(members) + index))

    def _length(self, norm: Norm, before: fx.Node) -> Any:
        [length] = value_of(norm.mean).shape
        return length if isinstance(length, int) else self._lowering.add(before, norm.mean, len, norm.mean)


def _replace_chain(lowering: Lowering, chain: Chain, folder: _NormFolder) -> None:
    given, last = arguments_of(chain.nodes[0]), chain.nodes[-1]
    input, weight, bias = given["input"], given["weight"], given["bias"]
    rank = len(shape_of(last)) - 2
    stride, padding, dilation = (_per_axis(given[name], rank) for name in ("stride", "padding", "dilation"))
    geometry = (stride, padding, padding, dilation)

    scale = shift = None
    if isinstance(affine := chain.scale_shift, Affine):
        scale = lowering.add(last, last, _graph_ops.channel_operand, affine.scale)
        function, source = (
            (_graph_ops.channel_operand, affine.shift) if affine.shift else (torch.zeros_like, scale)
        )
        shift = lowering.add(last, last, function, source)
    residual = chain.residual
    if residual is not None and shape_of(residual) != shape_of(last):
        residual = lowering.add(last, last, _graph_ops.broadcast_residual, residual, input, weight, *geometry)

    options = (*geometry, given["groups"], is_channels_last(last), " ".join(chain.steps), chain.slope)
    call = lowering.replace(
        chain.nodes, _graph_ops.convolve, input, weight, bias, scale, shift, residual, *options
    )
    if isinstance(chain.scale_shift, Norm):
        folder.request(chain.scale_shift, call)


def _lower_convolution(lowering: Lowering, node: fx.Node, folder: _NormFolder) -> tuple[str, ...] | None:
    """Gives the steps in its kernel, or None if it stays with PyTorch."""
    given = arguments_of(node)
    if lowering.leaves(node, why_no_kernel_takes(node) or why_no_kernel_writes(node)):
        return None
    steps = ["bias"] * (given["bias"] is not None)
    if given["transposed"]:
        rank = len(shape_of(node)) - 2
        geometry = [
            _per_axis(given[name], rank) for name in ("stride", "padding", "output_padding", "dilation")
        ]
        tensors = (given["input"], given["weight"], given["bias"])
        lowering.replace(
            [node],
            _conv_transpose.transpose_checked,
            *tensors,
            *geometry,
            given["groups"],
            is_channels_last(node),
        )
        return tuple(steps)
    chain = match_chain(node, lowering.reasons)
    chain.steps[:0] = steps
    _replace_chain(lowering, chain, folder)
    return tuple(chain.steps)


def _lower_pool(lowering: Lowering, node: fx.Node) -> None:
    given, rank, result = arguments_of(node), _POOL_RANKS[node.target], first_result(node)
    if result is None:
        lowering.leaves(node, "its indices are needed")
        return
    has_no_batch = "it has no batch axis" if len(shape_of(result)) != rank + 2 else None
    if lowering.leaves(node, why_no_kernel_takes(node) or has_no_batch or why_no_kernel_writes(result)):
        return
    window = (
        given["kernel_size"],
        given["stride"] or given["kernel_size"],
        given["padding"],
        given["dilation"],
    )
    options = (*(_per_axis(values, rank) for values in window), given["ceil_mode"], is_channels_last(result))
    lowering.replace([node, result], _graph_ops.max_pool, given["self"], *options)


def lower_for_inference(graph: fx.Graph) -> Lowering:
    """For a functional ATen graph."""
    lowering = Lowering(graph, has_gradient=False)
    folder = _NormFolder(lowering)
    for node in list(graph.nodes):
        if node.target is aten.convolution.default:
            source = nearest_input(node.args[1])
            lowering.convolutions.append((source, _lower_convolution(lowering, node, folder)))
        elif node.target in _POOL_RANKS:
            _lower_pool(lowering, node)
    folder.finish()
    graph.eliminate_dead_code()
    # A real tensor's strides can differ from those that were traced, and a view would then fail.
    for node in graph.nodes:
        if node.target in (aten.view.default, aten._unsafe_view.default):
            node.target = aten.reshape.default
    return lowering


def _with_gradient(ours: Callable[..., Tensor]) -> Callable[..., Tensor]:
    theirs = getattr(torch, ours.__name__)

    def convolve(*args: Any, **kwargs: Any) -> Tensor:
        # A model may use `torch.func` or dual tensors inside its `forward`.
        return (theirs if is_transformed() else ours)(*args, **kwargs)

    return convolve


_DROP_INS = {
    getattr(torch, name): _with_gradient(getattr(home, name))
    for home, kind in ((_conv, "conv"), (_conv_transpose, "conv_transpose"))
    for name in (f"{kind}{rank}d" for rank in (1, 2, 3))
}


def lower_with_gradient(graph: fx.Graph) -> Lowering:
    """For Dynamo's graph of PyTorch calls, which then runs under autograd just as the model's own code does.

    AOTAutograd would make the graph one autograd node, which has no double backward.
    """
    lowering = Lowering(graph, has_gradient=True)
    for node in graph.nodes:
        if node.op != "call_function" or node.target not in _DROP_INS:
            continue
        given = dict(zip(("input", "weight", "bias"), node.args, strict=False)) | node.kwargs
        is_taken = not lowering.leaves(node, why_no_kernel_takes(node))
        steps = ("bias",) * (given.get("bias") is not None)
        lowering.convolutions.append((nearest_input(given["weight"]), steps if is_taken else None))
        if is_taken:
            node.target = _DROP_INS[node.target]
            lowering.calls[node] = value_of(node).device.index or 0
    return lowering
