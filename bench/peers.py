"""Each op as PyTorch and torchvision run it, on random tensors of a problem's shapes."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.nn import functional

import fused_peers
from case import DTYPES, Case, image, uniform
from results import Problem

SMALLEST_BOX_SIDE = 32.0


def conv_axes(problem: Problem, field: str, default: int) -> list[int]:
    """A per-axis list in full. 1-D becomes 2-D of height 1, since only that has a channels-last form."""
    rank = len(problem["input"])
    values = list(problem.get(field) or [default])
    if len(values) == 1:
        values *= rank
    return [default, *values] if rank == 1 else values


def eager_step(
    step: str | Mapping[str, Any], vector: torch.Tensor, residual: torch.Tensor
) -> Callable[[torch.Tensor], torch.Tensor] | None:
    """An epilogue step as a model would write it, in place where PyTorch can."""
    if not isinstance(step, str):
        slope = step.get("leaky_relu")
        return None if slope is None else lambda y: functional.leaky_relu_(y, slope)
    if step == "scale_shift":
        gamma = vector.to(torch.promote_types(vector.dtype, torch.float32))
        mean, variance = torch.zeros_like(gamma), torch.ones_like(gamma)
        return lambda y: functional.batch_norm(y, mean, variance, gamma, gamma)
    steps: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
        "bias": lambda y: y.add_(vector.view(-1, *[1] * (y.dim() - 2))),
        "residual": lambda y: y.add_(residual),
        "relu": torch.relu_,
        "relu6": lambda y: functional.relu6(y, inplace=True),
        "leaky_relu": functional.leaky_relu_,
        "silu": lambda y: functional.silu(y, inplace=True),
        "gelu": functional.gelu,
        "gelu_tanh": lambda y: functional.gelu(y, approximate="tanh"),
        "sigmoid": torch.sigmoid_,
        "hardswish": lambda y: functional.hardswish(y, inplace=True),
    }
    return steps.get(step)


def conv_operands(
    problem: Problem, device: str
) -> tuple[torch.Tensor, torch.Tensor, list[int], list[list[int]]]:
    """The input, the weight, the output's extents, and the stride, padding and dilation."""
    extents, kernel = conv_axes(problem, "input", 1), conv_axes(problem, "kernel", 1)
    stride, dilation = conv_axes(problem, "stride", 1), conv_axes(problem, "dilation", 1)
    padding = conv_axes(problem, "padding", 0)
    padding_end = conv_axes(problem, "padding_end", 0) if "padding_end" in problem else padding
    # PyTorch pads both ends alike, so it is given an input that holds the rest of the padding already.
    extents = [
        size + abs(end - begin) for size, begin, end in zip(extents, padding, padding_end, strict=True)
    ]
    padding = [min(pair) for pair in zip(padding, padding_end, strict=True)]
    output = [
        (extents[axis] + 2 * padding[axis] - dilation[axis] * (kernel[axis] - 1) - 1) // stride[axis] + 1
        for axis in range(len(extents))
    ]

    x = image(problem, problem["batch"], problem["in_channels"], extents, device)
    weight = image(
        problem, problem["out_channels"], problem["in_channels"] // problem.get("groups", 1), kernel, device
    )
    return x, weight, output, [stride, padding, dilation]


def conv(problem: Problem, device: str) -> Case:
    x, weight, output, (stride, padding, dilation) = conv_operands(problem, device)
    batch, channels, groups = problem["batch"], problem["out_channels"], problem.get("groups", 1)
    epilogue = problem.get("epilogue", [])
    has_residual = "residual" in epilogue
    vector = uniform([channels], x.dtype, device)
    residual = image(problem, batch if has_residual else 0, channels, output, device)
    convolve = functional.conv2d if len(output) == 2 else functional.conv3d

    def bare() -> Sequence[torch.Tensor]:
        return [convolve(x, weight, None, stride, padding, dilation, groups)]

    def fused() -> Sequence[torch.Tensor]:
        # With no bias, PyTorch would fill a zero one in every call.
        geometry = (stride, padding, dilation, groups)
        return [torch.cudnn_convolution_add_relu(x, weight, residual, 1.0, vector, *geometry)]

    steps = [call for step in epilogue if (call := eager_step(step, vector, residual)) is not None]

    def eager() -> Sequence[torch.Tensor]:
        [y] = bare()
        for step in steps:
            y = step(y)
        return [y]

    expressible = 0 < len(steps) == len(epilogue)
    return Case([x, weight, residual], fused if has_residual else bare, eager if expressible else None)


def conv_backward(problem: Problem, device: str) -> Case:
    x, weight, output, per_axis = conv_operands(problem, device)
    gradient = image(problem, problem["batch"], problem["out_channels"], output, device)
    is_data = problem["op"] == "conv_backward_data"
    options = (*per_axis, False, [0] * len(output), problem.get("groups", 1), [is_data, not is_data, False])

    def call() -> Sequence[torch.Tensor]:
        return [torch.ops.aten.convolution_backward(gradient, x, weight, None, *options)[0 if is_data else 1]]

    return Case([gradient, weight if is_data else x], call)


def bag_offsets(num_bags: int, total_indices: int, include_last: bool, device: str) -> torch.Tensor:
    """Sorted uniform draws, so that the bags' lengths vary and together they cover every index."""
    offsets = torch.randint(total_indices + 1, (num_bags,), device=device).sort().values
    offsets[:1] = 0
    return torch.cat([offsets, offsets.new_tensor([total_indices])]) if include_last else offsets


def bag_operands(problem: Problem, device: str) -> tuple[Any, ...]:
    """The table, the indices, and the offsets and the weights or None."""
    rows, length = problem["num_embeddings"], problem.get("bag_length")
    total = problem["num_bags"] * length if length else problem["total_indices"]
    index = problem.get("index", "i64")
    table = uniform([rows, problem["embedding_dim"]], DTYPES[problem["dtype"]], device)
    indices = torch.randint(rows, (total,), dtype=DTYPES[index], device=device)
    if problem.get("offset") == "none":
        return table, indices, None, None
    offsets = bag_offsets(problem["num_bags"], total, problem.get("include_last_offset", False), device)
    if length:
        offsets = torch.arange(len(offsets), device=device) * length
    weights = uniform([total], table.dtype, device) if problem.get("per_sample_weights") else None
    return table, indices, offsets.to(DTYPES[problem.get("offset", index)]), weights


def embedding_bag(problem: Problem, device: str) -> Case:
    table, indices, offsets, weights = bag_operands(problem, device)
    if offsets is None:
        return Case([table, indices], lambda: [functional.embedding(indices, table)])

    def call() -> Sequence[torch.Tensor]:
        output = functional.embedding_bag(
            indices,
            table,
            offsets,
            mode=problem.get("mode", "sum"),
            per_sample_weights=weights,
            include_last_offset=problem.get("include_last_offset", False),
            padding_idx=problem.get("padding_idx"),
        )
        return [output]

    return Case([table, indices, offsets], call)


def coalesced(backward: Callable[..., torch.Tensor], *arguments: object) -> torch.Tensor:
    """A sparse gradient with each row once and in order, as a plan gives it and as an optimizer needs it."""
    return backward(*arguments).coalesce().values()


def embedding_bag_backward(problem: Problem, device: str) -> Case:
    """The ops that autograd calls. What the forward pass leaves for them is made outside the timing."""
    aten = torch.ops.aten
    table, indices, offsets, weights = bag_operands(problem, device)
    rows = problem["num_embeddings"]
    padding = -1 if problem.get("padding_idx") is None else problem["padding_idx"] % rows
    if offsets is None:
        looked_up = uniform([len(indices), table.shape[1]], table.dtype, device)
        arguments = (looked_up, indices, rows, padding, False)
        if problem.get("sparse"):
            sparse = functools.partial(coalesced, aten.embedding_sparse_backward, *arguments)
            return Case([looked_up, indices], lambda: [sparse()], may_wait=True)
        return Case([looked_up, indices], lambda: [aten.embedding_dense_backward(*arguments)], may_wait=True)

    mode = ["sum", "mean", "max"].index(problem.get("mode", "sum"))
    include_last = problem.get("include_last_offset", False)
    output, *kept = aten._embedding_bag(
        table, indices, offsets, False, mode, False, weights, include_last, padding
    )
    gradient = uniform(output.shape, output.dtype, device)
    calls = []
    if problem.get("sparse"):
        listed = (gradient, indices, offsets, *kept, rows, False, mode, True, weights, padding)
        calls.append(functools.partial(coalesced, aten._embedding_bag_backward, *listed))
    elif problem.get("grad_table", True):
        for_table = (gradient, indices, offsets, *kept, rows, False, mode, False, weights, padding)
        calls.append(functools.partial(aten._embedding_bag_backward, *for_table))
    if problem.get("grad_per_sample_weights"):
        for_weights = (gradient, table, indices, offsets, kept[0], mode, padding)
        calls.append(functools.partial(aten._embedding_bag_per_sample_weights_backward, *for_weights))
    return Case([gradient, indices, offsets], lambda: [call() for call in calls], may_wait=True)


def each_table(problem: Problem) -> list[Problem]:
    """A row of many tables as a row of one for each."""
    names = ("num_embeddings", "embedding_dim", "total_indices", "bag_length", "padding_idx")
    lists = {name: value if isinstance(value := problem.get(name), list) else [value] for name in names}
    count = problem.get("tables") or max(map(len, lists.values()))
    return [
        {**problem, **{name: values[table % len(values)] for name, values in lists.items()}}
        for table in range(count)
    ]


def embedding_tables(problem: Problem, device: str) -> Case:
    cases = [embedding_bag(table, device) for table in each_table(problem)]
    inputs = [tensor for case in cases for tensor in case.inputs]
    return Case(inputs, lambda: [torch.cat([case.peer()[0] for case in cases], dim=1)])


def embedding_tables_backward(problem: Problem, device: str) -> Case:
    """Each table reads a contiguous gradient of its own, so PyTorch is spared copying a cat's slices."""
    cases = [embedding_bag_backward(table, device) for table in each_table(problem)]
    inputs = [tensor for case in cases for tensor in case.inputs]
    return Case(inputs, lambda: [gradient for case in cases for gradient in case.peer()], may_wait=True)


def random_boxes(problem: Problem, device: str) -> torch.Tensor:
    """Rows of (image, x1, y1, x2, y2) inside the image, with sides log-uniform from 32 pixels to its own."""
    count = problem["num_rois"]
    starts, ends = [], []
    for extent in reversed(problem["input"]):
        pixels = extent / problem.get("spatial_scale", 1.0)
        least = min(SMALLEST_BOX_SIDE, pixels)
        side = least * torch.exp(torch.rand(count, device=device) * math.log(pixels / least))
        starts.append(torch.rand(count, device=device) * (pixels - side))
        ends.append(starts[-1] + side)
    images = torch.randint(problem["batch"], (count,), device=device).float()
    return torch.stack([images, *starts, *ends], dim=1)


def roi(problem: Problem, device: str) -> Case:
    import torchvision  # noqa: F401, PLC0415 - it registers the ops, and only these rows need it

    x = image(problem, problem["batch"], problem["channels"], problem["input"], device)
    boxes = random_boxes(problem, device).to(x.dtype)
    geometry = (problem.get("spatial_scale", 1.0), *problem["pooled"])
    if problem["op"].startswith("roi_pool"):
        # The public wrapper drops argmax, and every captured call would then write the same buffer.
        return Case([x, boxes], lambda: torch.ops.torchvision.roi_pool(x, boxes, *geometry))
    sampling = (problem.get("sampling_ratio", 0), problem.get("aligned", False))
    return Case([x, boxes], lambda: [torch.ops.torchvision.roi_align(x, boxes, *geometry, *sampling)])


def roi_backward(problem: Problem, device: str) -> Case:
    forward = roi(problem, device)
    x, boxes = forward.inputs
    output, *argmax = forward.peer()
    inputs = [uniform(output.shape, output.dtype, device), boxes, *argmax]
    options = [problem.get("spatial_scale", 1.0), *problem["pooled"], *x.shape]
    if problem["op"] == "roi_pool_backward":
        return Case(inputs, lambda: [torch.ops.torchvision._roi_pool_backward(*inputs, *options)])
    options += [problem.get("sampling_ratio", 0), problem.get("aligned", False)]
    return Case(inputs, lambda: [torch.ops.torchvision._roi_align_backward(*inputs, *options)])


BUILDERS = {
    "conv": conv,
    "conv_backward_data": conv_backward,
    "conv_backward_weight": conv_backward,
    "embedding_bag": embedding_bag,
    "embedding_bag_backward": embedding_bag_backward,
    "embedding_tables": embedding_tables,
    "embedding_tables_backward": embedding_tables_backward,
    "roi_pool": roi,
    "roi_pool_backward": roi_backward,
    "roi_align": roi,
    "roi_align_backward": roi_backward,
} | dict.fromkeys(fused_peers.OPS, fused_peers.make_case)


def make_case(problem: Problem, device: str) -> Case:
    if problem["op"] not in BUILDERS:
        raise ValueError(f"{problem['op']} has no peer")
    return BUILDERS[problem["op"]](problem, device)
