"""Traces the calls of Dynamo's graph to ATen: which op each is, what it returns, and what it writes.

The graph itself stays as it is, since AOTAutograd's functional one would not do just what the model does.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, fx
from torch._dispatch.python import enable_python_dispatcher
from torch._subclasses import FakeTensor
from torch.fx.node import map_arg
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from kstamp.torch._op import is_transformed

aten = torch.ops.aten

# What a call may do around its one op: autocast's casts, and the axis that a 1-D or unbatched op gains.
_AROUND_AN_OP = (aten._to_copy, aten.unsqueeze, aten.squeeze, aten.detach, aten.alias)
# A batch-norm makes empty statistics to save. An op that reads such a tensor is not identified.
_ALLOCATIONS = (aten.empty, aten.new_empty, aten.zeros, aten.new_zeros)
_NUMBERS = (int, float, torch.SymInt, torch.SymFloat, torch.SymBool)


def _traced_size(size: int | torch.SymInt) -> Any:
    return size if isinstance(size, int) else size.node.hint


class Value:
    """A tensor of the graph, as it was when its node returned it."""

    def __init__(self, tensor: Tensor) -> None:
        self.dtype, self.device = tensor.dtype, tensor.device
        self.has_gradient = tensor.requires_grad
        self.storage = StorageWeakRef(tensor.untyped_storage())
        self._symbolic = (tensor.shape, tensor.stride(), tensor.storage_offset())
        self.shape: list[int] = list(map(_traced_size, tensor.shape))
        """In the call that was traced; Dynamo guards which axes broadcast. None for a data-dependent size."""
        self.strides: list[int] = list(map(_traced_size, tensor.stride()))

    def stand_in(self, symbols: Mapping[Any, int]) -> Tensor:
        """A meta tensor like this one in another call, whose sizes `symbols` has."""
        shape, strides, offset = tree_map_only(
            torch.SymInt,
            lambda size: int(size.node.expr.xreplace(symbols)),
            (list(self._symbolic[0]), *self._symbolic[1:]),
        )
        return torch.empty_strided(shape, strides, dtype=self.dtype, device="meta").as_strided(
            shape, strides, offset
        )


@dataclass
class Call:
    """What one node of the graph does."""

    value: Value | None = None
    """None for any result but a plain, strided tensor."""
    op: Any = None
    """The one ATen op that makes its result, or `alias` if it only hands its operand on; else None."""
    arguments: dict[str, Any] = field(default_factory=dict)
    """The op's, by name, with the graph's nodes for tensors."""
    dtypes: set[torch.dtype] = field(default_factory=set)
    """Of the op's tensors as it gets them, after any casts by autocast."""
    writes: set[StorageWeakRef] = field(default_factory=set)
    is_barrier: bool = False
    """It may write to an input of the graph, or change how or where later calls run."""
    launches: bool = True


class _Recorder(TorchDispatchMode):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.ops: list[tuple[Any, dict[str, Any], Any]] = []

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if op.namespace == "aten":
            with self:  # In inference mode, an op that is made of others arrives whole.
                if (result := op.decompose(*args, **(kwargs or {}))) is not NotImplemented:
                    return result
        result = op(*args, **(kwargs or {}))
        declared = op._schema.arguments
        given = dict(zip((argument.name for argument in declared), args, strict=False)) | (kwargs or {})
        if any(isinstance(leaf, Tensor) for leaf in tree_leaves(result)) or op._schema.is_mutable:
            self.ops.append((op, {a.name: given.get(a.name, a.default_value) for a in declared}, result))
        return result


def _is_plain(value: Any) -> bool:
    return type(value) is FakeTensor and value.layout == torch.strided and not value.is_nested


def _written_by(op: Any, arguments: Mapping[str, Any]) -> list[Tensor]:
    names = [a.name for a in op._schema.arguments if a.alias_info is not None and a.alias_info.is_write]
    # A batch-norm in training mode does not declare that it updates these.
    names += ["running_mean", "running_var"] if arguments.get("training") else []
    return [leaf for leaf in tree_leaves([arguments.get(name) for name in names]) if isinstance(leaf, Tensor)]


def _identify(call: Call, recorder: _Recorder, operands: Mapping[fx.Node, Any], result: Tensor) -> None:
    """Sets `call.op` if the result is that of one op on the node's own operands."""
    origins: dict[int, Any] = {id(value): node for node, value in operands.items()}
    found: tuple[Any, dict[str, Any]] | None = None
    for op, arguments, output in recorder.ops:
        if op.overloadpacket in _AROUND_AN_OP:
            origins[id(output)] = origins.get(id(arguments["self"]))
        elif op.overloadpacket not in _ALLOCATIONS:
            if found or any(
                origins.get(id(t)) is None for t in tree_leaves(arguments) if isinstance(t, Tensor)
            ):
                return
            found = op, tree_map_only(Tensor, lambda tensor: origins[id(tensor)], arguments)
            origins[id(tree_leaves(output)[0])] = call
            call.dtypes = {leaf.dtype for leaf in tree_leaves(arguments) if isinstance(leaf, Tensor)}
    origin = origins.get(id(result))
    if found and origin is call:
        call.op, call.arguments = found
    elif not found and origin is not None:
        call.op, call.arguments = aten.alias.default, {"self": origin}


class _Tracer:
    def __init__(self) -> None:
        self.results: dict[fx.Node, Any] = {}
        self._own_storages: set[StorageWeakRef] = set()
        """Those that the graph's ops allocated. Any other may be an input's."""

    def trace(self, node: fx.Node) -> Call:
        self.results[node] = node.meta.get("example_value")
        call = Call(launches=False)
        if node.op in ("call_function", "call_method", "call_module"):
            try:
                call = self._run(node)
            except Exception:  # Nothing is known of it, so nothing moves across it.
                call = Call(is_barrier=True)
        if _is_plain(self.results[node]) and not is_transformed():
            call.value = Value(self.results[node])
        return call

    def _run(self, node: fx.Node) -> Call:
        if isinstance(node.target, torch._ops.HigherOrderOperator):
            return Call(is_barrier=True)
        args, kwargs = map_arg((node.args, node.kwargs), self.results.__getitem__)
        torch.clear_autocast_cache()  # Or a weight's cast would not be seen.
        with _Recorder() as recorder:
            if node.op == "call_method":
                result = getattr(args[0], node.target)(*args[1:], **kwargs)
            else:
                result = node.target(*args, **kwargs)
        operands = {operand: self.results[operand] for operand in node.all_input_nodes}
        self.results[node] = result

        call = Call(launches=any(not op.is_view for op, _, _ in recorder.ops))
        for op, arguments, output in recorder.ops:
            call.writes |= {StorageWeakRef(tensor.untyped_storage()) for tensor in _written_by(op, arguments)}
            if (
                op.namespace == "aten"
                and not op.is_view
                and not op._schema.is_mutable
                and op is not aten._unsafe_view.default
            ):
                self._own_storages |= {
                    StorageWeakRef(t.untyped_storage()) for t in tree_leaves(output) if _is_plain(t)
                }
        is_value = all(isinstance(leaf, (Tensor, *_NUMBERS)) for leaf in tree_leaves(result))
        call.is_barrier = not (is_value or recorder.ops) or not call.writes <= self._own_storages
        if _is_plain(result) and not is_transformed():
            _identify(call, recorder, operands, result)
        return call


def trace_calls(graph: fx.Graph) -> dict[fx.Node, Call]:
    """Runs the graph again on the fake tensors that Dynamo gave its inputs."""
    values = tree_leaves([node.meta.get("example_value") for node in graph.nodes])
    mode = next(value.fake_mode for value in values if isinstance(value, FakeTensor))
    tracer = _Tracer()
    with mode, enable_python_dispatcher(), mode.shape_env.ignore_fresh_unbacked_symbols():
        return {node: tracer.trace(node) for node in graph.nodes}
