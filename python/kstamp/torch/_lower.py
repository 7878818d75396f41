"""Puts kstamp's calls into Dynamo's graph."""

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx
from torch._subclasses import FakeTensor

from kstamp.torch import _graph_ops
from kstamp.torch._aten import Call, Value, trace_calls
from kstamp.torch._launch import DEVICE, FLOATS
from kstamp.torch._match import NEEDS_GRADIENT, Affine, Chain, Matcher, Norm, is_step

aten = torch.ops.aten

OFF_THE_GPU = "its tensors are not on a GPU"

_POOLS = (aten.max_pool2d_with_indices.default, aten.max_pool3d_with_indices.default)


class Convolution(NamedTuple):
    node: fx.Node
    weight: Any
    """The fake tensor of the graph's input that the weight most directly comes from, or None."""
    steps: tuple[str, ...] | None
    """None if it stays with PyTorch."""


def name_of(node: fx.Node) -> str:
    """Of the function, method or op that a node calls."""
    return str(getattr(node.target, "__name__", node.target)).partition(".")[0]


def _nearest_input(node: fx.Node) -> Any:
    queue = [node]
    for ancestor in queue:
        if ancestor.op == "placeholder" and isinstance(value := ancestor.meta.get("example_value"), Tensor):
            return value
        queue += [earlier for earlier in ancestor.all_input_nodes if earlier not in queue]
    return None


def _why_no_kernel_takes(node: fx.Node) -> str | None:
    operands = [operand.meta.get("example_value") for operand in node.all_input_nodes]
    for tensor in (operand for operand in operands if isinstance(operand, Tensor)):
        if tensor.device.type != DEVICE:
            return OFF_THE_GPU
        if tensor.dtype not in FLOATS or tensor.layout != torch.strided or type(tensor) is not FakeTensor:
            return "its tensors are not plain, dense tensors of float16, bfloat16, float32 or float64"
    return None


def _is_constant(*values: Any) -> bool:
    return all(
        isinstance(item, int) for value in values for item in (value if isinstance(value, list) else [value])
    )


def _per_axis(values: list[int], rank: int) -> list[int]:
    """A 1-D op may reach ATen as a 2-D one, with an axis in front."""
    return (values * rank)[-rank:]


class Lowering:
    """Rewrites a graph, and keeps what it did. Every node that is not kstamp's stays as it was written."""

    def __init__(self, module: fx.GraphModule) -> None:
        self.graph = module.graph
        self.added: dict[fx.Node, int] = {}
        """The nodes that are kstamp's, each with its GPU."""
        self.convolutions: list[Convolution] = []
        self.reasons: dict[fx.Node, str] = {}
        names = [name_of(node) for node in self.graph.nodes if node.op == "call_function"]
        is_worth_tracing = any("conv" in name or "max_pool" in name for name in names)
        self.calls = trace_calls(self.graph) if is_worth_tracing else {}

        self._replacements: dict[fx.Node, fx.Node] = {}
        self._norms: dict[Any, list[tuple[Norm, fx.Node]]] = {}
        self._lower()
        # The bodies of `checkpoint`, `cond` and their like.
        for inner in module.modules():
            if inner is not module and isinstance(inner, fx.GraphModule):
                for node in inner.graph.nodes:
                    self._swap_convolution(node)
                inner.recompile()

    def reason_for(self, node: fx.Node) -> str:
        """Why a node stays with PyTorch."""
        if node in self.reasons:
            return self.reasons[node]
        return (
            "it does not follow a convolution"
            if is_step(self.calls.get(node, Call()))
            else "kstamp has no kernel for it"
        )

    def _lower(self) -> None:
        matcher = Matcher(self.calls)
        chains: list[tuple[Chain, int]] = []
        pools = []
        barriers: dict[fx.Node, int] = {}
        count = 0
        for node, call in self.calls.items():
            barriers[node] = count = count + call.is_barrier
        for node, call in self.calls.items():
            if call.op is aten.convolution.default and not self._why_not_fused(node):
                chain = matcher.match(node)
                chain.steps[:0] = ["bias"] * (call.arguments["bias"] is not None)
                chains.append((chain, barriers[chain.nodes[-1]]))
                weight = _nearest_input(call.arguments["weight"])
                self.convolutions.append(Convolution(node, weight, tuple(chain.steps)))
            elif call.op in _POOLS or "max_pool" in name_of(node):
                pools.append(node)
            else:
                self._swap_convolution(node)
        self.reasons |= matcher.reasons

        for chain, epoch in chains:
            self._replace_chain(chain, epoch)
        for node in pools:
            self._lower_pool(node)
        for members in self._norms.values():
            self._fold(members)
        for old, new in self._replacements.items():
            old.replace_all_uses_with(new)
        unused = {
            *self._replacements,
            *(node for chain, _ in chains for node in (*chain.nodes, *chain.spare)),
        }
        for node in reversed(self.graph.nodes):
            if node in unused and not node.users:
                self.graph.erase_node(node)

    def _why_not_fused(self, node: fx.Node) -> str | None:
        """For a convolution or a pool."""
        call = self.calls[node]
        operands = [
            self.calls[value].value for value in call.arguments.values() if isinstance(value, fx.Node)
        ]
        options = [
            value for value in call.arguments.values() if value is not None and not isinstance(value, fx.Node)
        ]
        if reason := _why_no_kernel_takes(node):
            return reason
        if call.value is not None and call.value.has_gradient:
            return NEEDS_GRADIENT
        if len(call.dtypes) > 1:  # The trace lets this pass, but a real call must raise.
            return "its operands differ in type"
        if call.arguments.get("transposed"):
            return "a transposed convolution has no epilogue"
        if any(
            v is None or None in v.shape or 0 in v.shape for v in (call.value, *operands)
        ) or not _is_constant(*options):
            return "a tensor is empty, or a size or an option is not known before the call"
        ranks = {len(value.shape) for value in (call.value, *operands[:2]) if value}
        if call.op in _POOLS and "1d" not in name_of(node):
            ranks.add(4 + _POOLS.index(call.op))
        return "it has no batch axis" if len(ranks) > 1 or min(ranks) < 3 else None

    def _swap_convolution(self, node: fx.Node) -> None:
        """Any other convolution becomes the drop-in function, which has a gradient but no epilogue here."""
        if node.op != "call_function" or node.target not in _graph_ops.DROP_INS:
            return
        given = dict(zip(("input", "weight", "bias"), node.args, strict=False)) | node.kwargs
        reason = _why_no_kernel_takes(node)
        steps = None if reason else ("bias",) * (given.get("bias") is not None)
        self.convolutions.append(Convolution(node, _nearest_input(given["weight"]), steps))
        if reason:
            self.reasons[node] = reason
            return
        if node in self.calls:
            unfused = (
                self.calls[node].op and self._why_not_fused(node) or "the convolution pads its input first"
            )
            self.reasons |= {user: unfused for user in node.users if is_step(self.calls[user])}
        node.target = _graph_ops.DROP_INS[node.target]
        self.added[node] = node.meta["example_value"].device.index or 0

    def _add(self, before: fx.Node, like: Value, function: Callable[..., Any], *arguments: Any) -> fx.Node:
        """Inserts a call that works on the GPU of `like`."""
        with self.graph.inserting_before(before):
            node = self.graph.call_function(function, arguments)
        self.added[node] = like.device.index or 0
        return node

    def _value(self, node: fx.Node) -> Value:
        value = self.calls[node].value
        assert value is not None
        return value

    def _autocast(self, operand: fx.Node | None, node: fx.Node) -> fx.Node | None:
        """The operand in the type of the node's result, as autocast hands it to the op."""
        result = self._value(node)
        if operand is None or self._value(operand).dtype == result.dtype:
            return operand
        return self._add(node, result, _graph_ops.cast, operand, result.dtype)

    def _replace_chain(self, chain: Chain, epoch: int) -> None:
        """`epoch` counts the barriers before it."""
        given, last = self.calls[chain.nodes[0]].arguments, chain.nodes[-1]
        result = self._value(last)

        def add(function: Callable[..., Any], *arguments: Any) -> fx.Node:
            return self._add(last, result, function, *arguments)

        input, weight, bias = (self._autocast(given[name], last) for name in ("input", "weight", "bias"))
        stride, padding, dilation = (
            _per_axis(given[name], len(result.shape) - 2) for name in ("stride", "padding", "dilation")
        )
        geometry = (stride, padding, padding, dilation)
        scale = shift = None
        if isinstance(affine := chain.scale_shift, Affine):
            scale = add(_graph_ops.channel_operand, affine.scale)
            shift = (
                add(_graph_ops.channel_operand, affine.shift)
                if affine.shift
                else add(torch.zeros_like, scale)
            )
        residual = chain.residual
        if residual is not None and self._value(residual).shape != result.shape:
            residual = add(_graph_ops.broadcast_residual, residual, input, weight, *geometry)

        options = (*geometry, given["groups"], " ".join(chain.steps), chain.slope)
        call = self._replacements[last] = add(
            _graph_ops.convolve, input, weight, bias, scale, shift, residual, *options
        )
        if isinstance(norm := chain.scale_shift, Norm):
            # Vectors that the graph takes as inputs stay as they are from one barrier to the next.
            are_inputs = all(vector is None or vector.op == "placeholder" for vector in norm[:4])
            group = (self._value(norm.mean).dtype, result.device, norm.eps, epoch) if are_inputs else call
            self._norms.setdefault(group, []).append((norm, call))

    def _fold(self, members: list[tuple[Norm, fx.Node]]) -> None:
        """Folds several norms in one launch, and gives each convolution's call its scale and shift."""
        norms = [norm for norm, _ in members]
        first, like = min(call for _, call in members), self._value(norms[0].mean)
        vectors = [norm.gamma or self._add(first, like, torch.ones_like, norm.mean) for norm in norms]
        vectors += [norm.beta or self._add(first, like, torch.zeros_like, norm.mean) for norm in norms]
        vectors += [norm.mean for norm in norms] + [norm.variance for norm in norms]
        folded = self._add(first, like, _graph_ops.fold_batch_norms, vectors, norms[0].eps)
        for index, (_, call) in enumerate(members):
            call.update_arg(3, self._add(call, like, operator.getitem, folded, index))
            call.update_arg(4, self._add(call, like, operator.getitem, folded, len(members) + index))

    def _lower_pool(self, node: fx.Node) -> None:
        call = self.calls[node]
        if call.op not in _POOLS:
            if isinstance(node.meta.get("example_value"), tuple):
                self.reasons[node] = "its indices are needed"
            return
        if reason := self._why_not_fused(node):
            self.reasons[node] = reason
            return
        given, result = call.arguments, self._value(node)
        window = (
            given["kernel_size"],
            given["stride"] or given["kernel_size"],
            given["padding"],
            given["dilation"],
        )
        options = [_per_axis(values, len(result.shape) - 2) for values in window]
        input = self._autocast(given["self"], node)
        self._replacements[node] = self._add(
            node, result, _graph_ops.max_pool, input, *options, given["ceil_mode"]
        )
