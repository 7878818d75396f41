"""How each ATen op is spelled in the C++ graph. Importing this registers the rules."""

from kstamp.torch._rules import embeddings, layers, pointwise, resampling, views

__all__ = ["embeddings", "layers", "pointwise", "resampling", "views"]
