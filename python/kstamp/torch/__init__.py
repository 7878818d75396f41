"""Drop-in functions for PyTorch and torchvision, and `optimize` for whole models. See docs/torch.md."""

from kstamp.torch._conv import conv1d, conv2d, conv3d
from kstamp.torch._conv_grad import (
    conv1d_input,
    conv1d_weight,
    conv2d_input,
    conv2d_weight,
    conv3d_input,
    conv3d_weight,
)
from kstamp.torch._conv_transpose import conv_transpose1d, conv_transpose2d, conv_transpose3d
from kstamp.torch._embedding_bag import embedding_bag
from kstamp.torch._embedding_tables import EmbeddingTables
from kstamp.torch._optimize import optimize
from kstamp.torch._report import explain, fusions
from kstamp.torch._roi import roi_align, roi_pool

__all__ = [
    "EmbeddingTables",
    "conv1d",
    "conv1d_input",
    "conv1d_weight",
    "conv2d",
    "conv2d_input",
    "conv2d_weight",
    "conv3d",
    "conv3d_input",
    "conv3d_weight",
    "conv_transpose1d",
    "conv_transpose2d",
    "conv_transpose3d",
    "embedding_bag",
    "explain",
    "fusions",
    "optimize",
    "roi_align",
    "roi_pool",
]
