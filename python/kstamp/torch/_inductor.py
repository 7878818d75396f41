"""Compiles a graph and its backward pass with Inductor, whose convolutions are then kstamp's."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

from torch import Tensor, fx
from torch._dynamo.convert_frame import compile_lock
from torch._functorch._aot_autograd import graph_compile
from torch._inductor import config
from torch._inductor.compile_fx import compile_fx, compile_fx_inner
from torch._inductor.custom_graph_pass import CustomGraphPass, get_hash_for_files
from torch.fx.experimental.symbolic_shapes import has_free_symbols

from kstamp.torch._inductor_fusion import fuse_data_gradients
from kstamp.torch._inductor_lowering import kstamp_lowerings

_SETTINGS = {
    # Inductor's own choice follows cuDNN's speed. kstamp would repack a channels-first image in each call.
    "force_layout_optimization": True,
    # The same random numbers as in the plain model.
    "fallback_random": True,
    # kstamp's ops are called from Python.
    "cpp_wrapper": False,
    "fx_wrapper": False,
    "triton.cudagraphs": False,
}


class _LastPass(CustomGraphPass):  # type: ignore[misc]
    """Runs after any of the user's. Its `uuid` keeps kstamp's code apart in Inductor's caches."""

    def __init__(self, users_pass: Callable[[fx.Graph], None] | None) -> None:
        self._users_pass = users_pass

    def __call__(self, graph: fx.Graph) -> None:
        if self._users_pass:
            self._users_pass(graph)
        fuse_data_gradients(graph)

    def uuid(self) -> bytes | None:
        sources = tuple(sorted(map(str, Path(__file__).parent.glob("*.py"))))
        return None if self._users_pass else get_hash_for_files(sources)


def _compile_one_pass(*args: Any, **kwargs: Any) -> Any:
    with compile_lock, kstamp_lowerings():
        return compile_fx_inner(*args, **kwargs)


def _has_symbolic_image_size(graph: fx.Graph) -> bool:
    values = (node.meta.get("example_value") for node in graph.nodes)
    images = (value for value in values if isinstance(value, Tensor) and value.dim() == 4)
    return any(has_free_symbols(image.shape[1:]) for image in images)


def compile_with_inductor(module: fx.GraphModule, example_inputs: Sequence[Any]) -> Callable[..., Any]:
    """It may change `module`. The backward pass compiles when it first runs."""
    settings = _SETTINGS | {"post_grad_custom_post_pass": _LastPass(config.post_grad_custom_post_pass)}
    if _has_symbolic_image_size(module.graph):
        # A change of layout would fix the backward pass's strides, and so recompile it for every size.
        settings["layout_optimization"] = False
    # A backward pass that overwrites the saved tensors would refuse a later `retain_graph`.
    # The setting `donated_buffer` will not do, since it must also be off whenever that pass runs.
    with mock.patch.object(graph_compile, "collect_bw_donated_buffer_idxs", lambda *_: []):
        compiled: Callable[..., Any] = compile_fx(module, example_inputs, _compile_one_pass, settings)
    return compiled
