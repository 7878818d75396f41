"""Reading the nodes of a traced graph. Dynamo's and AOTAutograd's both say what each node's result is like."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, fx

from kstamp.torch._launch import DEVICE, FLOATS, Output

OFF_THE_GPU = "its tensors are not on a GPU"


def value_of(node: fx.Node) -> Any:
    """A fake tensor, a symbolic number, or a tuple of such."""
    return node.meta.get("val", node.meta.get("example_value"))


def _traced_size(size: int | torch.SymInt) -> Any:
    """What a size was in the call that was traced; None where it depends on a tensor's values."""
    return size if isinstance(size, int) else size.node.hint


def shape_of(node: fx.Node) -> list[int]:
    """In the call that was traced. Dynamo guards the rank, and which axes broadcast."""
    return list(map(_traced_size, value_of(node).shape))


def is_channels_last(node: fx.Node) -> bool | None:
    """Which of the kernels' two output layouts the node's result has; None for neither."""
    shape, strides = shape_of(node), list(map(_traced_size, value_of(node).stride()))
    layouts = {last: Output(shape, None, last).strides() for last in (False, True)}
    # The stride of an axis of one element only breaks a tie.
    for axes in (range(len(shape)), [axis for axis, extent in enumerate(shape) if extent > 1]):
        for last, wanted in layouts.items():
            if all(strides[axis] == wanted[axis] for axis in axes):
                return last
    return None


def arguments_of(node: fx.Node) -> dict[str, Any]:
    """An ATen call's arguments by name, defaults included."""
    declared = node.target._schema.arguments
    given = dict(zip((argument.name for argument in declared), node.args, strict=False)) | node.kwargs
    return {argument.name: given.get(argument.name, argument.default_value) for argument in declared}


def name_of(node: fx.Node) -> str:
    """Of the op that a node calls, without its overload."""
    return str(getattr(node.target, "__name__", node.target)).partition(".")[0].lstrip("_")


def why_no_kernel_takes(node: fx.Node) -> str | None:
    """None if kstamp's kernels can read all of the node's tensors."""
    operands = [operand for operand in node.all_input_nodes if isinstance(value_of(operand), Tensor)]
    for operand in operands:
        tensor, first = value_of(operand), value_of(operands[0])
        if tensor.device.type != DEVICE:
            return OFF_THE_GPU
        if tensor.dtype not in FLOATS or tensor.layout != torch.strided or tensor.is_nested:
            return "its tensors are not dense tensors of float16, bfloat16, float32 or float64"
        if tensor.device != first.device:
            return "its tensors are on several GPUs"
        if None in shape_of(operand) or 0 in shape_of(operand):
            return "a tensor is empty, or its size depends on values"
    return None


def why_no_kernel_writes(node: fx.Node) -> str | None:
    return "its result is neither contiguous nor channels-last" if is_channels_last(node) is None else None


def nearest_input(node: fx.Node) -> fx.Node | None:
    """The graph's input that a value most directly comes from, as a weight does from its parameter."""
    queue = [node]
    for ancestor in queue:
        if ancestor.op == "placeholder" and isinstance(value_of(ancestor), Tensor):
            return ancestor
        queue += [earlier for earlier in ancestor.all_input_nodes if earlier not in queue]
    return None


def stand_in(node: fx.Node, symbols: Mapping[Any, Any]) -> Any:
    """The node's result in one call, as a meta tensor or a number. `symbols` has that call's sizes."""

    def evaluate(size: Any) -> Any:
        return int(size.node.expr.xreplace(symbols)) if isinstance(size, torch.SymInt) else size

    if not isinstance(value := value_of(node), Tensor):
        return evaluate(value)
    shape, strides = ([evaluate(size) for size in sizes] for sizes in (value.shape, value.stride()))
    meta = torch.empty_strided(shape, strides, dtype=value.dtype, device="meta")
    return meta.as_strided(shape, strides, evaluate(value.storage_offset()))
