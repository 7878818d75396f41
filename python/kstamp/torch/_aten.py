"""Traces the calls of Dynamo's graph to ATen: which ops each runs, on which tensors, and what it writes.

The graph itself stays as it is, since AOTAutograd's functional one would not do just what the model does.
"""

import collections
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx
from torch._dispatch.python import enable_python_dispatcher, no_python_dispatcher
from torch._dynamo.source import UnspecializedParamBufferSource
from torch._prims_common import suggest_memory_format
from torch._subclasses import FakeTensor
from torch.multiprocessing.reductions import StorageWeakRef
from torch.nn import functional
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from kstamp.torch._op import is_transformed

aten = torch.ops.aten

_NUMBERS = (int, float, torch.SymInt, torch.SymFloat, torch.SymBool)
# ATen takes these apart into ops that hide what they are. Each has its arguments' names and defaults.
_WHOLE_CALLS: dict[Any, dict[str, Any]] = {
    functional.linear: dict.fromkeys(("input", "weight", "bias")),
    functional.interpolate: dict.fromkeys(("input", "size", "scale_factor"))
    | {"mode": "nearest", "align_corners": None, "recompute_scale_factor": None, "antialias": False},
    functional.instance_norm: dict.fromkeys(("input", "running_mean", "running_var", "weight", "bias"))
    | {"use_input_stats": True, "momentum": 0.1, "eps": 1e-5},
    functional.embedding_bag: dict.fromkeys(("input", "weight", "offsets", "max_norm"))
    | {"norm_type": 2, "scale_grad_by_freq": False, "mode": "mean", "sparse": False}
    | {"per_sample_weights": None, "include_last_offset": False, "padding_idx": None},
}


def name_of(node: fx.Node) -> str:
    """Of the function, method or op that a node calls."""
    return str(getattr(node.target, "__name__", node.target)).partition(".")[0]


def traced_size(size: int | torch.SymInt) -> Any:
    """In the call that was traced. None for a size that depends on data."""
    return size if isinstance(size, int) else size.node.hint


def _is_plain(tensor: Any) -> bool:
    is_dense = type(tensor) is FakeTensor and tensor.layout == torch.strided and not tensor.is_nested
    return is_dense and not tensor.is_neg() and not is_transformed()


class Value:
    """A tensor of the graph, for as long as it keeps its memory, shape and strides. Sizes may be symbolic."""

    def __init__(self, tensor: Tensor, born: int) -> None:
        self.dtype, self.device, self.is_plain = tensor.dtype, tensor.device, _is_plain(tensor)
        self.storage = StorageWeakRef(tensor.untyped_storage()) if self.is_plain else None
        self.shape: list[Any] = list(tensor.shape) if self.is_plain else []
        self.strides: list[Any] = list(tensor.stride()) if self.is_plain else []
        self.offset = tensor.storage_offset() if self.is_plain else 0
        self.born = self.last_read = born
        """The places in the graph of the node that made it, and of the last that takes it."""
        self.node: fx.Node | None = None
        """The first that returns it. None for a tensor that one node makes and drops."""
        self.view: AtenOp | None = None
        """The op that made it, if it is a view."""
        self.is_weight = False
        """It is a parameter or a buffer, or is computed from such alone."""
        self.is_rewritten = False
        """The graph writes to its memory, or changes its shape in place."""

    def describes(self, other: "Value") -> bool:
        def place(value: Value) -> Any:
            return value.storage, [traced_size(size) for size in (*value.shape, *value.strides, value.offset)]

        return bool(place(self) == place(other))


class AtenOp(NamedTuple):
    """With a `Value` for each tensor."""

    op: Any
    """An overload, or the function of a call that is kept whole."""
    arguments: dict[str, Any]
    result: Any
    written: list[Value]

    @property
    def name(self) -> str:
        return str(self.op.__name__).partition(".")[0]

    @property
    def is_view(self) -> bool:
        return getattr(self.op, "is_view", False) or self.op is aten._unsafe_view.default


@dataclass
class Call:
    """What one node of the graph does."""

    result: Any = None
    """With a `Value` for each tensor."""
    ops: list[AtenOp] = field(default_factory=list)
    has_gradient: bool = False
    is_barrier: bool = False
    """It may write to anything, or change how or where later calls run."""

    @property
    def launches(self) -> bool:
        return self.is_barrier or not all(op.is_view for op in self.ops)

    @property
    def written(self) -> list[Value]:
        return [value for op in self.ops for value in op.written]


def values_in(tree: Any) -> list[Value]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Value)]


def _written_by(op: Any, arguments: Mapping[str, Any]) -> list[Value]:
    names = [a.name for a in op._schema.arguments if a.alias_info is not None and a.alias_info.is_write]
    # A batch-norm in training mode does not declare that it updates these.
    names += ["running_mean", "running_var"] if arguments.get("training") else []
    return values_in([arguments.get(name) for name in names])


def _is_weight(placeholder: fx.Node) -> bool:
    source = getattr(placeholder.meta.get("grapharg"), "source", None)
    return isinstance(getattr(source, "base", None), UnspecializedParamBufferSource)


def _as_eager_interpolates(result: Tensor, given: Mapping[str, Any]) -> Tensor:
    """On fake tensors, `interpolate` overlooks autocast, and drops channels-last for few channels."""
    if given["mode"] == "area":
        return result
    pixel = given["input"].new_empty([1] * result.dim())
    with no_python_dispatcher():
        dtype = functional.interpolate(pixel, 1, mode=given["mode"], antialias=given["antialias"]).dtype
    return result.to(dtype, memory_format=suggest_memory_format(given["input"]), copy=True)


class Trace(TorchDispatchMode):  # type: ignore[misc]
    """Runs a graph again on the fake tensors that Dynamo gave its inputs."""

    def __init__(self, graph: fx.Graph) -> None:
        super().__init__()
        self.calls: dict[fx.Node, Call] = {}
        self.aliases: dict[Any, list[Value]] = collections.defaultdict(list)
        """By storage."""
        self._results: dict[fx.Node, Any] = {}
        self._known: dict[int, tuple[Tensor, Value]] = {}
        self._ops: list[AtenOp] = []
        examples = tree_leaves([node.meta.get("example_value") for node in graph.nodes])
        self._examples = {id(value) for value in examples if isinstance(value, Tensor)}
        self.is_unsound = False
        """It changes the shape or memory of a fake tensor that Dynamo's own run had changed already."""
        mode = next(value.fake_mode for value in examples if isinstance(value, FakeTensor))
        with mode, enable_python_dispatcher(), mode.shape_env.ignore_fresh_unbacked_symbols():
            for node in graph.nodes:
                self.calls[node] = self._trace(node)
        for storage in {value.storage for call in self.calls.values() for value in call.written}:
            for value in self.aliases[storage]:
                value.is_rewritten = True
        self._results.clear()
        self._known.clear()

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if op.namespace == "aten":
            with self:  # In inference mode, an op that is made of others arrives whole.
                if (result := op.decompose(*args, **(kwargs or {}))) is not NotImplemented:
                    return result
        declared = op._schema.arguments
        given = dict(zip((argument.name for argument in declared), args, strict=False)) | (kwargs or {})
        if op.namespace == "prim":
            return op(*args, **(kwargs or {}))
        if torch.Tag.inplace_view in op.tags and id(args[0]) in self._examples:
            self.is_unsound = True
        arguments = self._values({a.name: given.get(a.name, a.default_value) for a in declared})
        result = op(*args, **(kwargs or {}))
        if any(isinstance(leaf, Tensor) for leaf in tree_leaves(result)) or op._schema.is_mutable:
            traced = AtenOp(op, arguments, self._values(result, True), _written_by(op, arguments))
            for value in values_in(traced.result) if traced.is_view else ():
                value.view = traced
            self._ops.append(traced)
        return result

    def _values(self, tree: Any, may_have_changed: bool = False) -> Any:
        def value_of(tensor: Tensor) -> Value:
            _, known = self._known.get(id(tensor), (None, None))
            if known is not None and not may_have_changed:
                return known
            value = Value(tensor, len(self.calls))
            if known is not None and known.describes(value):
                return known
            if known is not None:
                known.is_rewritten = True
            self._known[id(tensor)] = tensor, value
            self.aliases[value.storage].append(value)
            return value

        return tree_map_only(Tensor, value_of, tree)

    def _trace(self, node: fx.Node) -> Call:
        operands = []
        for operand in node.all_input_nodes:
            found = self._values(self._results[operand], True)
            if isinstance(found, Value):
                found.node = found.node or operand
            operands += values_in(found)
        for value in operands:
            value.last_read = len(self.calls)

        self._results[node] = node.meta.get("example_value")
        call = Call()
        if node.op in ("call_function", "call_method", "call_module"):
            try:
                call = self._run(node)
            except Exception:  # Nothing is known of it, so nothing moves across it.
                call = Call(is_barrier=True)
        for value in operands if call.is_barrier else ():
            for alias in self.aliases[value.storage]:
                alias.is_rewritten = True

        result = self._results[node]
        call.result = self._values(result, True)
        call.has_gradient = any(isinstance(t, Tensor) and t.requires_grad for t in tree_leaves(result))
        if isinstance(call.result, Value):
            call.result.node = call.result.node or node
        from_weights = bool(operands) and all(operand.is_weight for operand in operands)
        for value in (value for value in values_in(call.result) if value.born == len(self.calls)):
            value.is_weight = _is_weight(node) if node.op == "placeholder" else from_weights
        return call

    def _run(self, node: fx.Node) -> Call:
        if isinstance(node.target, torch._ops.HigherOrderOperator):
            return Call(is_barrier=True)
        if node.target is torch._C._log_api_usage_once:  # torchvision's functions begin with it.
            return Call()
        args, kwargs = fx.node.map_arg((node.args, node.kwargs), self._results.__getitem__)
        torch.clear_autocast_cache()  # Or a weight's cast would not be seen.
        self._ops = []
        with self:
            if node.op == "call_method":
                result = getattr(args[0], node.target)(*args[1:], **kwargs)
            else:
                result = node.target(*args, **kwargs)
        # An idle dropout returns its very input, though its fake kernel returns a copy.
        if name_of(node) == "dropout" and [op.name for op in self._ops] == ["clone"]:
            result, self._ops = args[0] if args else kwargs["input"], []
        defaults = _WHOLE_CALLS.get(node.target, {}) if node.op == "call_function" else {}
        given = defaults | dict(zip(defaults, args, strict=False)) | kwargs
        if node.target is functional.interpolate:
            result = _as_eager_interpolates(result, given)
        self._results[node] = result
        call = Call(ops=self._ops)
        if defaults and all(self.aliases[value.storage][0].born == len(self.calls) for value in call.written):
            given["autocast"] = torch.is_autocast_enabled(result.device.type)
            call.ops = [AtenOp(node.target, self._values(given), self._values(result, True), [])]
        is_value = all(isinstance(leaf, (Tensor, *_NUMBERS)) for leaf in tree_leaves(result))
        call.is_barrier = not (is_value or call.ops)
        return call
