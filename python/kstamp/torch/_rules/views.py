"""Ops that move elements and compute nothing."""

from kstamp.torch._aten import AtenOp, Value
from kstamp.torch._translate import NO_KERNEL, Refusal, Translator, rule


def axis_of(t: Translator, op: AtenOp, name: str, like: Value) -> int:
    return int(t.sizes(op.arguments[name])) % max(len(like.shape), 1)


@rule("view", "_unsafe_view", "_reshape_alias", "squeeze", "unsqueeze", "alias", "detach", "clone")
def _reshape(t: Translator, op: AtenOp) -> int:
    if op.result.dtype != op.arguments["self"].dtype:
        raise Refusal(NO_KERNEL)
    return t.graph.reshape(t[op.arguments["self"]], t.shape(op.result))


@rule("as_strided")
def _restride(t: Translator, op: AtenOp) -> int:
    """Global pooling uses it to make its result look channels-last."""

    def places(value: Value) -> object:
        axes = zip(t.shape(value), t.sizes(value.strides), strict=True)
        return [(extent, stride if extent > 1 else 0) for extent, stride in axes], t.sizes(value.offset)

    if places(op.result) != places(op.arguments["self"]):
        raise Refusal(NO_KERNEL)
    return t[op.arguments["self"]]


@rule("permute", "transpose", "t")
def _permute(t: Translator, op: AtenOp) -> int:
    x = op.arguments["self"]
    order = list(range(len(x.shape)))
    if "dims" in op.arguments:
        order = [axis % len(order) for axis in t.sizes(op.arguments["dims"])]
    elif "dim0" in op.arguments and order:
        first, second = axis_of(t, op, "dim0", x), axis_of(t, op, "dim1", x)
        order[first], order[second] = second, first
    else:
        order.reverse()
    return t.graph.permute(t[x], order)


def _part(t: Translator, x: Value, axis: int, start: int, count: int, step: int = 1) -> int:
    shape = t.shape(x)
    starts, steps = [0] * len(shape), [1] * len(shape)
    starts[axis], steps[axis], shape[axis] = start, step, count
    return t.graph.slice(t[x], starts, steps, shape)


@rule("slice")
def _slice(t: Translator, op: AtenOp) -> int:
    x, start = op.arguments["self"], op.arguments["start"]
    axis = axis_of(t, op, "dim", x)
    first = slice(None if start is None else t.sizes(start), None).indices(t.shape(x)[axis])[0]
    return _part(t, x, axis, first, t.shape(op.result)[axis], t.sizes(op.arguments["step"]))


@rule("select")
def _select(t: Translator, op: AtenOp) -> int:
    x = op.arguments["self"]
    axis = axis_of(t, op, "dim", x)
    index = t.sizes(op.arguments["index"]) % t.shape(x)[axis]
    return t.graph.reshape(_part(t, x, axis, index, 1), t.shape(op.result))


@rule("split", "split_with_sizes", "unbind")
def _split(t: Translator, op: AtenOp) -> list[int]:
    x = op.arguments["self"]
    axis, start, parts = axis_of(t, op, "dim", x), 0, []
    for result in op.result:
        count = 1 if op.name == "unbind" else t.shape(result)[axis]
        parts.append(t.graph.reshape(_part(t, x, axis, start, count), t.shape(result)))
        start += count
    return parts


@rule("expand")
def _expand(t: Translator, op: AtenOp) -> int:
    own, shape = t.shape(op.arguments["self"]), t.shape(op.result)
    x = t.graph.reshape(t[op.arguments["self"]], [1] * (len(shape) - len(own)) + own)
    return t.graph.expand(x, shape)


@rule("cat", "stack")
def _concatenate(t: Translator, op: AtenOp) -> int:
    axis, parts = axis_of(t, op, "dim", op.result), []
    for part in op.arguments["tensors"]:
        shape = t.shape(part)
        if op.name == "stack":
            shape.insert(axis, 1)
        parts.append(t.pointwise("identity", op.result.dtype, t.graph.reshape(t[part], shape)))
    return t.graph.concat(parts, axis)


@rule("pixel_shuffle", "pixel_unshuffle", "channel_shuffle")
def _shuffle(t: Translator, op: AtenOp) -> int:
    x, factor = op.arguments["self"], t.sizes(list(op.arguments.values())[1])
    if len(x.shape) != 4:
        raise Refusal("it takes a batch of images")
    n, c, h, w = t.shape(x)
    shape, order = {
        "pixel_shuffle": ([n, c // factor**2, factor, factor, h, w], [0, 1, 4, 2, 5, 3]),
        "pixel_unshuffle": ([n, c, h // factor, factor, w // factor, factor], [0, 1, 3, 5, 2, 4]),
        "channel_shuffle": ([n, factor, c // factor, h, w], [0, 2, 1, 3, 4]),
    }[op.name]
    return t.graph.reshape(t.graph.permute(t.graph.reshape(t[x], shape), order), t.shape(op.result))
