"""Moves the op that follows a data gradient into its epilogue, in a graph that Inductor is about to lower."""

import operator
from typing import Any

import torch
from torch import Tensor, fx

from kstamp.torch._inductor_lowering import BACKWARD, fused_data_gradient, is_kstamps

aten = torch.ops.aten


def _is_call(node: Any, target: Any) -> bool:
    return isinstance(node, fx.Node) and node.target is target


def _is_like(operand: Any, node: fx.Node) -> bool:
    def kind(tensor: Tensor) -> Any:
        return tensor.dtype, tensor.device, list(map(str, tensor.shape))

    value = operand.meta.get("val") if isinstance(operand, fx.Node) and operand is not node else None
    return isinstance(value, Tensor) and kind(value) == kind(node.meta["val"])


def _residual(add: fx.Node, node: fx.Node) -> fx.Node | None:
    if not _is_call(add, aten.add.Tensor) or add.kwargs:
        return None
    other = add.args[add.args[0] is node]
    # Of two data gradients, the later one adds the earlier.
    return other if _is_like(other, node) and other < node else None


def _relu_output(where: fx.Node, node: fx.Node) -> fx.Node | None:
    """The gradient of a ReLU is `where(output <= 0, 0, gradient)`."""
    if not _is_call(where, aten.where.self) or where.args[2] is not node or not _is_like(where, node):
        return None
    is_off, zero, _ = where.args
    is_zero = _is_call(zero, aten.full.default) and zero.args[1] == 0
    is_mask = _is_call(is_off, aten.le.Scalar) and is_off.args[1] == 0
    # Any other tensor would first have to be written to memory.
    is_saved = is_mask and is_off.args[0].op == "placeholder"
    return is_off.args[0] if is_zero and is_saved and _is_like(is_off.args[0], node) else None


def _is_data_gradient(node: fx.Node) -> bool:
    if not (_is_call(node, operator.getitem) and _is_call(node.args[0], BACKWARD) and node.args[1] == 0):
        return False
    backward = node.args[0]
    is_transposed = backward.args[7]
    # Only a bare data gradient can share its kernel between image sizes.
    has_fixed_size = all(isinstance(extent, int) for extent in node.meta["val"].shape[1:])
    return is_kstamps(backward) and not is_transposed and has_fixed_size and len(node.users) == 1


def fuse_data_gradients(graph: fx.Graph) -> None:
    """One op each: with a second tensor in its epilogue, a Hopper kernel could not store with TMA."""
    for bare in [node for node in graph.nodes if _is_data_gradient(node)]:
        [user] = bare.users
        for step, operand in (("add", _residual(user, bare)), ("relu_backward", _relu_output(user, bare))):
            if operand is not None:
                with graph.inserting_after(bare):
                    fused = graph.call_function(fused_data_gradient, (bare, operand, step))
                fused.meta.update(user.meta)
                user.replace_all_uses_with(fused)
                graph.erase_node(user)
