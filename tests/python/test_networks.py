"""Real networks through `optimize`, against the plain model. On the emulator only the smallest run."""

import collections
import copy
import os

import pytest
from model_support import (
    ADD,
    NORM,
    RELU,
    fresh_dynamo,  # noqa: F401
    pytorch_ops,
)
from torch_support import (
    DEVICE,
    ON_GPU,
    assert_close,
    channels_last,
    exact_f32,  # noqa: F401
    kt,
    nn,
    replayed,
    torch,
    uniform,
)

slow = pytest.mark.skipif(
    not ON_GPU and "KSTAMP_EMULATE_NETWORKS" not in os.environ, reason="takes minutes with no GPU"
)
SIDE = 224 if ON_GPU else 32


def step_counts(optimized):
    fused = kt.fusions(optimized)
    assert None not in fused.values(), kt.explain(optimized)
    return collections.Counter(step for steps in fused.values() for step in steps)


def calibrated(model, images):
    """With the statistics of its own activations, which then neither vanish nor overflow."""
    for part, parameter in model.named_parameters():
        if part.endswith(("layer_scale", "bn3.weight", "conv3.bn.weight")):
            parameter.data.fill_(0.2)
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.momentum = 1.0
    with torch.no_grad():
        model.to(DEVICE).train()(images)
    return model.eval().to(torch.float16, memory_format=torch.channels_last)


CLASSIFIERS = [
    pytest.param("torchvision", "resnet18", {NORM: 20, RELU: 17, ADD: 8}),
    pytest.param("torchvision", "resnet50", {NORM: 53, RELU: 49, ADD: 16}, marks=slow),
    pytest.param("torchvision", "mobilenet_v2", {NORM: 52, "relu6": 35, ADD: 10}, marks=slow),
    pytest.param("torchvision", "convnext_tiny", {"bias": 22}, marks=slow),
    *(
        pytest.param("timm", name, {NORM: 49, "silu": 49, "bias": 32, "sigmoid": 16, ADD: 9}, marks=slow)
        for name in ("efficientnet_b0", "tf_efficientnet_b0")
    ),
    pytest.param(
        "timm", "regnety_016", {NORM: 86, RELU: 109, "bias": 54, "sigmoid": 27, ADD: 27}, marks=slow
    ),
    pytest.param(
        "timm",
        "mobilenetv3_large_100",
        # Each of its eight hard sigmoids is a relu6 between two expressions.
        {NORM: 46, RELU: 19, "hardswish": 21, "bias": 17, ADD: 10, "relu6": 8, "expr": 16},
        marks=slow,
    ),
]


@pytest.mark.parametrize(("library", "name", "steps"), CLASSIFIERS)
def test_a_classifier(library, name, steps):
    torch.manual_seed(0)
    home = pytest.importorskip(library)
    images = channels_last(uniform(8, 3, SIDE, SIDE))
    model = calibrated(home.create_model(name) if library == "timm" else home.models.get_model(name), images)
    x = images[: 4 if ON_GPU else 2].half()
    with torch.no_grad():
        eager, wanted = model(x), copy.deepcopy(model).float()(x.float())

    optimized = kt.optimize(model)
    output = optimized(x)
    assert step_counts(optimized) == steps
    # Each of our layers rounds to f16 once, and each of PyTorch's up to three times.
    assert (output - wanted).norm() <= 1.5 * (eager - wanted).norm() < 0.2 * wanted.norm()
    with pytorch_ops() as ops:
        assert torch.equal(optimized(x), output)
    assert not {"_convolution", "max_pool2d_with_indices", "native_batch_norm", "cudnn_batch_norm"} & set(ops)
    if ON_GPU:
        captured, replay = replayed(lambda: optimized(x))
        replay()
        assert torch.equal(captured, output)


def with_statistics(model):
    for module in model.modules():
        if getattr(module, "running_var", None) is not None:
            module.running_mean.uniform_(-0.1, 0.1)
            module.running_var.uniform_(1, 3)
    return model.to(DEVICE).eval()


@slow
@torch.no_grad()
def test_detr():
    transformers = pytest.importorskip("transformers")
    torch.manual_seed(0)
    config = transformers.DetrConfig(
        backbone_config=transformers.ResNetConfig(out_features=["stage4"]), encoder_layers=2, decoder_layers=2
    )
    model, images = (
        with_statistics(transformers.DetrForObjectDetection(config)),
        uniform(1, 3, SIDE, 2 * SIDE),
    )
    optimized = kt.optimize(model)
    got, wanted = optimized(pixel_values=images), model(pixel_values=images)
    assert step_counts(optimized) == {NORM: 53, RELU: 49, ADD: 16, "bias": 1}
    assert type(got) is type(wanted)
    for name in ("logits", "pred_boxes", "encoder_last_hidden_state"):
        assert_close(got[name], wanted[name], 1e-4)


@slow
@torch.no_grad()
def test_whisper_generates_with_its_cache():
    transformers = pytest.importorskip("transformers")
    torch.manual_seed(0)
    sizes = {"encoder_layers": 2, "decoder_layers": 2, "max_source_positions": 50, "init_std": 0.1}
    model = (
        transformers.WhisperForConditionalGeneration(transformers.WhisperConfig(**sizes)).to(DEVICE).eval()
    )
    optimized, features = kt.optimize(model), uniform(2, 80, 100)

    options = {"max_new_tokens": 12, "return_dict_in_generate": True, "output_logits": True}
    got, wanted = (each.generate(features, **options) for each in (optimized, model))
    assert step_counts(optimized) == {"bias": 2, "gelu": 2, ADD: 1}
    assert torch.equal(got.sequences, wanted.sequences)
    assert_close(torch.stack(got.logits), torch.stack(wanted.logits), 1e-4)

    def first_call_with_a_cache(each):
        cache = transformers.EncoderDecoderCache(transformers.DynamicCache(), transformers.DynamicCache())
        logits = each(features, decoder_input_ids=got.sequences[:, :3], past_key_values=cache).logits
        assert cache.get_seq_length() == 3
        return logits

    assert_close(first_call_with_a_cache(kt.optimize(model)), first_call_with_a_cache(model), 1e-4)


@slow
@torch.no_grad()
def test_faster_r_cnn():
    detection = pytest.importorskip("torchvision").models.detection
    torch.manual_seed(0)
    frozen = pytest.importorskip("torchvision.ops").FrozenBatchNorm2d
    backbone = detection.backbone_utils.resnet_fpn_backbone(
        backbone_name="resnet50", weights=None, norm_layer=frozen
    )
    limits = {"min_size": 2 * SIDE, "max_size": 3 * SIDE, "box_detections_per_img": 10}
    # In f64, since boxes whose scores differ by a rounding would change places.
    model = with_statistics(detection.FasterRCNN(backbone, num_classes=5, **limits)).double()
    images = [uniform(3, SIDE, SIDE + extra, dtype=torch.float64).abs() for extra in (0, 9)]
    optimized = kt.optimize(model)
    got, wanted = optimized(images), model(images)
    assert step_counts(optimized)[NORM] == 53 and len(wanted[0]["boxes"]) == 10
    torch.testing.assert_close(got, wanted, rtol=1e-9, atol=1e-9)
