"""Which graphs are for training, and whether Inductor would run one as the model does.

AOTAutograd, which precedes Inductor, makes a graph functional, and one node of autograd's.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, fx
from torch._subclasses import FakeTensor
from torch.nn import functional

from kstamp.torch._aten import Call, Trace, name_of, values_in
from kstamp.torch._launch import DEVICE
from kstamp.torch._lower import Lowering

_REFUSE_NEGATIVE_INDICES = ("embedding", "gather", "scatter", "index_select", "index_add", "index_copy")


def _tensor_of(node: Any) -> Any:
    value = node.meta.get("example_value") if isinstance(node, fx.Node) else None
    return value if isinstance(value, Tensor) else None


def _has_gradient(node: Any) -> bool:
    return (tensor := _tensor_of(node)) is not None and bool(tensor.requires_grad)


def _results(graph: fx.Graph) -> list[Any]:
    return list(graph.output_node().args[0])


def _ancestors(node: fx.Node) -> set[fx.Node]:
    found, queue = set[fx.Node](), [node]
    while queue:
        new = [earlier for earlier in queue.pop().all_input_nodes if earlier not in found]
        found.update(new)
        queue += new
    return found


def _gradient_paths(result: fx.Node, trace: Trace) -> set[fx.Node]:
    """The other nodes that a result's gradient may reach, through writes in place too."""
    writers = defaultdict(list)
    for node, call in trace.calls.items():
        for value in call.written:
            writers[value.storage].append(node)
    found, queue = {result}, [result]
    while queue:
        node = queue.pop()
        writes = [
            writer for value in values_in(trace.calls[node].result) for writer in writers[value.storage]
        ]
        if writes or _has_gradient(node) or _tensor_of(node) is None:
            new = {*node.all_input_nodes, *writes} - found
            found |= new
            queue += new
    return found - {result}


def trains(graph: fx.Graph, lowering: Lowering) -> bool:
    """Whether it records gradients on a GPU, and does more than put a head on a frozen network."""
    on_gpu = any(_has_gradient(node) and _tensor_of(node).device.type == DEVICE for node in _results(graph))
    return on_gpu and (not lowering.parts or any(map(_has_gradient, lowering.drop_ins)))


def inputs_of_results(graph: fx.Graph, trace: Trace) -> list[set[int]]:
    """For each result, the places of the inputs that its gradient may reach."""
    inputs = graph.find_nodes(op="placeholder")
    reached = (
        {node, *_gradient_paths(node, trace)} if _has_gradient(node) else () for node in _results(graph)
    )
    return [{place for place, input in enumerate(inputs) if input in nodes} for nodes in reached]


def written_inputs(trace: Trace) -> dict[fx.Node, int]:
    """With their places."""
    written = {value.storage for call in trace.calls.values() for value in call.written}
    inputs = [node for node in trace.calls if node.op == "placeholder"]
    return {
        node: place
        for place, node in enumerate(inputs)
        if any(value.storage in written for value in values_in(trace.calls[node].result))
    }


def updated_statistics(node: fx.Node) -> list[fx.Node]:
    """Those of a batch-norm in training mode. For any other node there are none."""
    if node.target is not functional.batch_norm:
        return []
    names = ("input", "running_mean", "running_var", "weight", "bias", "training")
    given = dict(zip(names, node.args, strict=False)) | node.kwargs
    return [given[name] for name in names[1:3] if given.get("training") and given[name] is not None]


def _only_updates(user: fx.Node, buffer: fx.Node) -> bool:
    """Whether the buffer is a batch-norm's statistic or counter, whose value reaches no result here."""
    is_count = user.target == "add_" and user.all_input_nodes == [buffer] and not user.users
    return buffer in updated_statistics(user) or (is_count and not _tensor_of(buffer).is_floating_point())


def _is_opaque(node: fx.Node, call: Call) -> bool:
    """Whether it may do something to a tensor that the trace did not see."""
    takes_tensor = any(_tensor_of(operand) is not None for operand in node.all_input_nodes)
    return call.is_barrier and takes_tensor and name_of(node) != "size"


def _is_random(call: Call) -> bool:
    return any(torch.Tag.nondeterministic_seeded in getattr(op.op, "tags", ()) for op in call.ops)


def _effect(trace: Trace) -> str | None:
    """One that the graph may have, beyond the updates of its batch-norms."""
    for node, call in trace.calls.items():
        if _is_opaque(node, call):
            return f"kstamp cannot see what {name_of(node)} does"
    if trace.is_unsound or not all(
        _only_updates(user, node) for node in written_inputs(trace) for user in node.users
    ):
        return "the graph writes to one of its inputs"
    return None


def can_repeat(trace: Trace) -> bool:
    """Whether a second run on the same inputs gives the same results."""
    return _effect(trace) is None and not any(map(_is_random, trace.calls.values()))


def why_inductor_may_differ(graph: fx.Graph, trace: Trace, example_inputs: Sequence[Any]) -> str | None:
    results = [node for node in _results(graph) if _has_gradient(node)]
    used = _ancestors(graph.output_node())
    names = {op.name for call in trace.calls.values() for op in call.ops}
    plain_types = (Tensor, torch.nn.Parameter, FakeTensor)
    if any(not _gradient_paths(node, trace).isdisjoint(results) for node in results):
        return "one of the graph's results is computed from another"
    if any(_is_random(call) and node not in used for node, call in trace.calls.items()):
        return "the graph has an unused random draw"
    if any("linalg" in name and "norm" not in name for name in names):
        return "the graph has linear algebra, which checks its results"
    if any(name.startswith(_REFUSE_NEGATIVE_INDICES) and "bag" not in name for name in names):
        return "the graph takes indices, which must not be negative"
    if any(isinstance(value, Tensor) and type(value) not in plain_types for value in example_inputs):
        return "the graph takes a tensor subclass"
    return _effect(trace)
