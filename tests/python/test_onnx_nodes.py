"""ONNX's own node tests, from the installed onnx package, for each operator that docs/onnx.md lists.

Every case must pass, or be refused for a restriction that the page states. All run on a GPU, and a seeded
sample on the emulator; KSTAMP_EMULATE_NETWORKS=1 runs all of them there too. The "expanded" cases, which
spell another operator out in these, are only translated: some ask for more precision than their own formulas
have in f32.
"""

import os
import random
import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from packaging.version import Version

kstamp = pytest.importorskip("kstamp")
onnx = pytest.importorskip("onnx")

PAGE = " ".join((Path(__file__).parents[2] / "docs" / "onnx.md").read_text().split())
CLAIMED = set(re.findall(r"`(\w+)`", PAGE.partition("## Operators")[2].partition("Calls of")[0]))
EMULATED_CASES = 40

# The reason in a refusal, and the words of the page that state the restriction.
RESTRICTIONS = {
    r"element type \d+ is not supported|it is ONNX's element type": "Other element types are not supported",
    r"it computes in (f64|[iu]\d+)": "Kernels compute in f16, bf16 and f32",
    r"has no elements": "no kernel reads or writes one",
    r"axes, but the limit is 6": "A value has at most 6 axes",
    r"is outside the range of [iu]\d+": "A result outside its integer type's range is refused",
    r"must be a tensor": "an input or output must be a tensor",
    r"must be constant": "must be constant, or computed from shapes alone",
    r"a stack of matrices": "A stack of matrices, as in attention, is refused",
    r"runtimes disagree": "such a window is refused",
    r"its Indices are read": "no `Indices` result",
    r'its mode is "cubic"': "No `cubic`",
    r'is "tf_crop_and_resize"': "no `tf_crop_and_resize`",
    r"it shrinks with antialias": "no `antialias` when shrinking",
    r'\(RoiAlign\): its mode is "max"': "mode `avg` only",
    r"\(Dropout\): it is in training mode": "not in training mode",
}

# Float inputs that give sizes, which a model would hold as initializers.
CONSTANT_INPUTS = {"Resize": (1, 2), "Pad": (2,), "Range": (0, 1, 2), "Dropout": (1,)}


def nodes_of(graph: Any) -> Iterator[Any]:
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from nodes_of(attribute.g)


def collect() -> dict[str, Any]:
    collect_testcases = pytest.importorskip("onnx.backend.test.case.node").collect_testcases

    np.random.seed(0)
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        cases = collect_testcases()
    return {
        case.name: case
        for case in cases
        if all(node.op_type in CLAIMED and not node.domain for node in nodes_of(case.model.graph))
    }


CASES = collect()


def as_array(value: Any) -> Any:
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def through_f32(graph: Any, info: Any, is_input: bool) -> None:
    """Makes an input or output f32, with a Cast between it and the value that it was."""
    inner, outer = info.name, info.name + " as f32"
    if is_input:
        graph.node.insert(
            0, onnx.helper.make_node("Cast", [outer], [inner], to=info.type.tensor_type.elem_type)
        )
    else:
        graph.node.append(onnx.helper.make_node("Cast", [inner], [outer], to=onnx.TensorProto.FLOAT))
    info.name = outer
    info.type.tensor_type.elem_type = onnx.TensorProto.FLOAT


def write_model(case: Any, path: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    """Returns the inputs and the expected outputs.

    Inputs that are no kernel's floats become initializers. NumPy has no bf16 of its own, and an output must
    be a float, so such values pass as f32.
    """
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    graph = model.graph
    for opset in model.opset_import:
        opset.version = max(opset.version, 11)  # A case names the opset in which its operator last changed.
    constant = {
        name
        for node in graph.node
        for i in CONSTANT_INPUTS.get(node.op_type, ())
        for name in node.input[i:][:1]
    }
    given, wanted = case.data_sets[0]
    inputs, outputs = {}, {}
    for info, value in zip(graph.input, map(as_array, given), strict=True):
        if not info.type.HasField("tensor_type"):
            continue
        array = np.asarray(value)
        if info.name in constant or array.dtype.name not in ("float32", "float16", "bfloat16"):
            graph.initializer.append(onnx.numpy_helper.from_array(array, info.name))
            continue
        if array.dtype.name == "bfloat16":
            through_f32(graph, info, is_input=True)
            array = array.astype(np.float32)
        info.type.tensor_type.shape.CopyFrom(
            onnx.helper.make_tensor_type_proto(0, array.shape).tensor_type.shape
        )
        inputs[info.name] = array
    for info, value in zip(graph.output, map(as_array, wanted), strict=True):
        if info.type.HasField("tensor_type") and np.asarray(value).dtype.name not in ("float32", "float16"):
            through_f32(graph, info, is_input=False)
        outputs[info.name] = value
    path.write_bytes(model.SerializeToString())
    return inputs, outputs


def translate(path: Path) -> Any:
    """The network, or None where every line of its refusal is a stated restriction."""
    try:
        return kstamp.Network.from_onnx(str(path))
    except kstamp.Error as error:
        reasons = [line for line in str(error).splitlines() if line.startswith("  ")]
        if error.kind != "unsupported" or not reasons:
            raise
        for reason in reasons:
            assert any(re.search(pattern, reason) for pattern in RESTRICTIONS), reason
        return None


def cases_to_run() -> list[str]:
    names = sorted(name for name in CASES if "_expanded" not in name)
    if os.environ.get("KSTAMP_EMULATED_CORE") and not os.environ.get("KSTAMP_EMULATE_NETWORKS"):
        return sorted(random.Random(0).sample(names, EMULATED_CASES))
    return names


def test_the_page_states_each_restriction() -> None:
    assert [words for words in RESTRICTIONS.values() if words not in PAGE] == []


def test_each_case_is_translated_or_meets_a_restriction(tmp_path: Path) -> None:
    tested, translated = set(), set()
    for case in CASES.values():
        operators = {node.op_type for node in nodes_of(case.model.graph)}
        write_model(case, tmp_path / f"{case.name}.onnx")
        tested |= operators
        if translate(tmp_path / f"{case.name}.onnx") is not None:
            translated |= operators
    assert len(translated) > 100
    # The cases of these have a sequence as an input or an output.
    assert all("Sequence" in name for name in tested - translated), tested - translated


@pytest.mark.parametrize("name", cases_to_run())
def test_node(name: str, runtime: Any, tmp_path: Path) -> None:
    case = CASES[name]
    if name == "test_resize_downsample_scales_linear_align_corners" and Version(onnx.__version__) < Version(
        "1.24"
    ):
        pytest.skip("before 1.24, onnx's reference aligned the corners to a fractional size")
    inputs, outputs = write_model(case, tmp_path / "model.onnx")
    network = translate(tmp_path / "model.onnx")
    if network is None:
        pytest.skip("docs/onnx.md states a restriction")
    read = {name for node in nodes_of(onnx.load(tmp_path / "model.onnx").graph) for name in node.input}
    results = runtime.select(network).evaluate(
        {name: array for name, array in inputs.items() if name in read}
    )
    assert set(results) == set(outputs)
    for output, value in outputs.items():
        expected = np.asarray(value)
        assert results[output].shape == expected.shape
        # As in ONNX's own runner, bf16 is allowed two units in its last place.
        rtol = max(case.rtol, 2**-6) if expected.dtype.name == "bfloat16" else case.rtol
        np.testing.assert_allclose(
            results[output], expected.astype(results[output].dtype), rtol=rtol, atol=case.atol
        )
