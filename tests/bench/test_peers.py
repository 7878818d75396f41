"""The peers' calls, on the CPU."""

import pytest

torch = pytest.importorskip("torch")
peers = pytest.importorskip("peers")

CONV = {"op": "conv", "dtype": "f32", "batch": 2, "in_channels": 4, "out_channels": 6}
BAG = {"op": "embedding_bag", "dtype": "f32", "num_embeddings": 50, "embedding_dim": 3, "total_indices": 40}
ROI = {"dtype": "f32", "batch": 2, "channels": 3, "input": [20, 50], "pooled": [7, 5], "spatial_scale": 0.125}


@pytest.mark.parametrize("layout", ["channels_last", "channels_first"])
@pytest.mark.parametrize(
    ("fields", "output"),
    [
        ({"input": [9], "kernel": [3], "stride": [2], "padding": [1]}, [1, 5]),
        ({"input": [4], "kernel": [2], "padding": [0], "padding_end": [1]}, [1, 4]),
        ({"input": [4], "kernel": [2], "padding": [3], "padding_end": [1]}, [1, 7]),
        ({"input": [8, 9], "kernel": [3], "dilation": [2, 1], "groups": 2}, [4, 7]),
        ({"input": [4, 5, 6], "kernel": [1, 3, 3], "padding": [0, 1, 1]}, [4, 5, 6]),
    ],
)
def test_convolution_has_the_shape_and_layout_of_its_row(layout, fields, output):
    case = peers.make_case(CONV | fields | {"layout": layout}, "cpu")
    assert list(case.peer()[0].shape) == [2, 6, *output]
    assert case.eager is None
    for tensor in case.inputs[:2]:
        assert (tensor.movedim(1, -1) if layout == "channels_last" else tensor).is_contiguous()


@pytest.mark.parametrize(
    "step",
    ["bias", "scale_shift", "residual", "relu", "relu6", "leaky_relu", {"leaky_relu": 0.1}]
    + ["silu", "gelu", "gelu_tanh", "sigmoid", "hardswish"],
)
def test_eager_applies_each_step(step):
    case = peers.make_case(CONV | {"input": [5, 5], "kernel": [1, 1], "epilogue": [step]}, "cpu")
    bare = torch.conv2d(*case.inputs[:2])
    assert case.eager()[0].shape == bare.shape
    assert not torch.allclose(case.eager()[0], bare)


def test_an_expression_has_no_eager_form():
    problem = CONV | {"input": [5], "kernel": [1], "epilogue": ["relu", {"expr": "x * x"}]}
    assert peers.make_case(problem, "cpu").eager is None


@pytest.mark.parametrize(
    "fields",
    [
        {"num_bags": 7, "mode": "mean", "index": "i32", "padding_idx": 3},
        {"num_bags": 7, "mode": "sum", "per_sample_weights": True, "include_last_offset": True},
        {"num_bags": 7, "mode": "max"},
        {"num_bags": 40, "offset": "none"},
    ],
)
def test_embedding_bag_has_a_row_for_each_bag(fields):
    assert peers.make_case(BAG | fields, "cpu").peer()[0].shape == (fields["num_bags"], 3)


@pytest.mark.parametrize("layout", ["channels_last", "channels_first"])
@pytest.mark.parametrize(
    ("op", "shape"), [("conv_backward_data", (2, 4, 8, 9)), ("conv_backward_weight", (6, 2, 3, 3))]
)
def test_a_convolutions_gradient_is_of_the_one_operand(layout, op, shape):
    fields = {"op": op, "input": [8, 9], "kernel": [3], "stride": [2], "groups": 2, "layout": layout}
    [gradient] = peers.make_case(CONV | fields, "cpu").peer()
    assert gradient.shape == shape
    assert (gradient.movedim(1, -1) if layout == "channels_last" else gradient).is_contiguous()


@pytest.mark.parametrize(
    ("fields", "shapes"),
    [
        ({"mode": "mean", "index": "i32", "padding_idx": -3, "include_last_offset": True}, [(50, 3)]),
        ({"mode": "max"}, [(50, 3)]),
        ({"offset": "none"}, [(50, 3)]),
        ({"per_sample_weights": True, "grad_per_sample_weights": True}, [(50, 3), (40,)]),
        ({"per_sample_weights": True, "grad_per_sample_weights": True, "grad_table": False}, [(40,)]),
    ],
)
def test_a_bags_backward_gives_the_gradients_of_its_row(fields, shapes):
    gradients = peers.make_case(BAG | {"op": "embedding_bag_backward", "num_bags": 7} | fields, "cpu").peer()
    assert [gradient.shape for gradient in gradients] == shapes
    assert all(gradient.any() for gradient in gradients)


def test_many_tables_are_concatenated_and_each_has_a_gradient():
    lists = {"num_embeddings": [50, 4], "embedding_dim": [3, 5], "bag_length": [0, 30], "num_bags": 7}
    case = peers.make_case(BAG | lists | {"op": "embedding_tables"}, "cpu")
    [output], (table, indices, _) = case.peer(), case.inputs[3:]
    assert output.shape == (7, 8)
    torch.testing.assert_close(output[:, 3:], table[indices.view(7, 30)].sum(1))

    backward = BAG | lists | {"op": "embedding_tables_backward"}
    assert [gradient.shape for gradient in peers.make_case(backward, "cpu").peer()] == [(50, 3), (4, 5)]
    case = peers.make_case(backward | {"sparse": True}, "cpu")
    assert [len(gradient) for gradient in case.peer()] == [len(case.inputs[1].unique()), 4]


@pytest.mark.parametrize("op", ["roi_pool_backward", "roi_align_backward"])
def test_a_rois_backward_spreads_the_whole_gradient(op):
    pytest.importorskip("torchvision")
    torch.manual_seed(0)
    case = peers.make_case(ROI | {"op": op, "num_rois": 4}, "cpu")
    [gradient] = case.peer()
    reaches = case.inputs[2] >= 0 if op == "roi_pool_backward" else 1
    assert gradient.shape == (2, 3, 20, 50)
    assert gradient.sum().item() == pytest.approx((case.inputs[0] * reaches).sum().item(), abs=1e-3)


def test_offsets_are_sorted_and_cover_every_index():
    offsets = peers.bag_offsets(100, 5000, True, "cpu")
    assert (offsets[0], offsets[-1]) == (0, 5000)
    assert offsets.diff().min() >= 0
    assert len(offsets.diff().unique()) > 20


@pytest.mark.parametrize(("op", "outputs"), [("roi_pool", 2), ("roi_align", 1)])
def test_roi_calls_return_every_output(op, outputs):
    pytest.importorskip("torchvision")
    results = peers.make_case(ROI | {"op": op, "num_rois": 4}, "cpu").peer()
    assert [tuple(result.shape) for result in results] == [(4, 3, 7, 5)] * outputs


def test_boxes_lie_in_the_image_with_log_uniform_sides():
    torch.manual_seed(0)
    boxes = peers.random_boxes(ROI | {"num_rois": 20000}, "cpu")
    assert boxes[:, 0].unique().tolist() == [0, 1]
    for start, end, pixels in [(boxes[:, 1], boxes[:, 3], 400), (boxes[:, 2], boxes[:, 4], 160)]:
        assert start.min() >= 0
        assert end.max() <= pixels + 1e-3
        assert (end - start).min() >= 32 - 1e-3
        assert (end - start).median().item() == pytest.approx((32 * pixels) ** 0.5, rel=0.03)


def test_a_fused_peer_applies_its_epilogue_after_the_ops_own_affine_step():
    row = {
        "op": "group_norm",
        "dtype": "f32",
        "layout": "channels_last",
        "batch": 2,
        "channels": 4,
        "input": [3, 3],
    }
    case = peers.make_case(row | {"groups": 2, "epilogue": ["scale_shift", "silu", "residual"]}, "cpu")
    x, scale, shift, residual = case.inputs
    wanted = torch.nn.functional.silu(torch.nn.functional.group_norm(x, 2) * scale + shift) + residual
    torch.testing.assert_close(case.peer()[0], wanted)
    assert x.is_contiguous(memory_format=torch.channels_last) and case.compiled


def test_a_pointwise_peer_pads_and_moves_to_the_outputs_strides():
    row = {"op": "pointwise", "dtype": "f32", "shape": [1, 2, 4], "input": [1, 2, 3], "offset": [0, 0, -1]}
    case = peers.make_case(row | {"tensors": {"output": {"strides": [8, 1, 2]}}}, "cpu")
    [output] = case.peer()
    assert (
        output.stride() == (8, 1, 2)
        and torch.equal(output[..., 1:], case.inputs[0])
        and not output[..., 0].any()
    )
