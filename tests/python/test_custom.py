"""A user's own templates."""

import functools
import struct

import pytest

kstamp = pytest.importorskip("kstamp")
numpy = pytest.importorskip("numpy")

ON_GPU = kstamp._core.device_name == "cuda"
SOURCE = """
#include "pair.cuh"
extern "C" __global__ void mix(T* out, const T* unused, T scale, int small, long long large, Pair pair) {
  out[threadIdx.x] = (unused ? 0 : scale) * small + large % 10 + pair.a * pair.b + (IS_WRONG ? 1 : 0);
}
"""


@pytest.fixture(scope="module")
def template():
    return kstamp.Template.from_string("mix.cu", SOURCE, headers={"pair.cuh": "struct Pair { int a, b; };"})


@pytest.fixture
def xp(runtime):
    return pytest.importorskip("cupy") if ON_GPU else numpy


@pytest.mark.parametrize(("name", "dtype"), [("float", "float32"), ("double", "float64")])
def test_numbers_take_their_parameters_sizes(name, dtype, runtime, template, xp):
    kernel = runtime.compile(template, "mix", T=name, IS_WRONG=False)
    out = xp.zeros(3, dtype)
    kernel.launch(kstamp.Geometry(1, (2, 1)), out, None, 0.5, -6, 2**40 + 1, struct.pack("ii", 10, 20))
    assert out.tolist() == [-3 + 7 + 200] * 2 + [0]
    assert kernel.constants == {"T": name, "IS_WRONG": False} and not kernel.is_tuned


def test_wrong_arguments_are_refused(runtime, template, xp):
    kernel = runtime.compile(template, "mix", T="float", IS_WRONG=False)
    out, pair = xp.zeros(3, "float32"), bytes(8)
    with pytest.raises(kstamp.Error, match="argument 4 is 4294967296, which does not fit the 4 bytes"):
        kernel.launch(kstamp.Geometry(1, 1), out, None, 0.5, 2**32, 0, pair)
    with pytest.raises(kstamp.Error):
        kernel.launch(kstamp.Geometry(1, 1), out, None, 0.5)
    with pytest.raises(TypeError, match="argument 1 must be a tensor"):
        kernel.launch(kstamp.Geometry(1, 1), "out", None, 0.5, 1, 0, pair)


SCALARS = """
struct Half { unsigned short bits; };
template <class A, class B> struct Tag {};
__global__ void take(double* out, Half h, float f, int i, Tag<int, unsigned>* none, unsigned u) {
  out[0] = h.bits, out[1] = f, out[2] = i, out[3] = u;
}
"""


@pytest.mark.parametrize(
    ("place", "value", "words"),
    [
        (0, 3, "is a struct of 2 bytes"),
        (0, 3.0, "is a struct of 2 bytes"),
        (1, numpy.int32(3), "must be a float of 4 bytes, but is an integer"),
        (1, 1e39, "does not fit a float"),
        (2, numpy.float32(3), "must be an integer of 4 bytes, but is a float"),
        (2, 2**31, "does not fit the 4 bytes"),
        (4, 2**64, "does not fit 64 bits"),
    ],
)
def test_a_scalar_never_arrives_with_other_bits(place, value, words, runtime, xp):
    kernel = runtime.compile(kstamp.Template.from_string("take.cu", SCALARS), "take")
    out, scalars = xp.zeros(4), [numpy.float16(3), numpy.float32(0.5), -(2**31), None, 2**32 - 1]
    kernel.launch(kstamp.Geometry(1, 1), out, *scalars)
    assert out.tolist() == [0x4200, 0.5, -(2**31), 2**32 - 1]
    scalars[place] = value
    with pytest.raises(kstamp.Error, match=f"argument {place + 2}.*{words}"):
        kernel.launch(kstamp.Geometry(1, 1), out, *scalars)


def test_a_tensor_of_another_width_is_refused(runtime, xp):
    source = (
        "__global__ void take(double* __restrict__ out, const int* __restrict__ places) { *out = *places; }"
    )
    launch = functools.partial(
        runtime.compile(kstamp.Template.from_string("take.cu", source), "take").launch, kstamp.Geometry(1, 1)
    )
    out = xp.zeros(1)
    with pytest.raises(kstamp.Error, match="argument 1 of take holds f32, but its parameter points at f64"):
        launch(xp.zeros(2, "float32"), xp.ones(1, "int32"))
    with pytest.raises(kstamp.Error, match="argument 2 of take holds i64, but its parameter points at i32"):
        launch(out, xp.ones(1, "int64"))
    launch(out.view("uint8"), kstamp.Address(xp.full(1, 7, "int64")))
    assert out.tolist() == [7]


def test_a_sweep_sizes_numbers_for_each_candidate(emulated_tuner):
    source = "static_assert(sizeof(T) > 1);\n__global__ void put(float* out, T value) { *out = value; }"
    space = {"T": ["char", "float", "double"]}
    tunable = kstamp.Tunable(
        kstamp.Template.from_string("put.cu", source), "put", space, lambda c: kstamp.Geometry(1, 1)
    )
    result = emulated_tuner.tune_kernel(
        tunable, [kstamp.Buffer(expected=numpy.full(1, 0.5, "float32")), 0.5], exhaustive=True
    )
    assert [trial.outcome for trial in result.trials] == ["compile_failed", "timed", "timed"]


def test_a_strided_tensor_is_passed_only_as_an_address(runtime, template, xp):
    kernel = runtime.compile(template, "mix", T="float", IS_WRONG=False)
    out, rest = xp.zeros((2, 2), "float32"), (None, 1.0, 5, 0, bytes(8))
    with pytest.raises(kstamp.Error, match=r"argument 1 .* strides \[1, 2\].*kstamp.Address"):
        kernel.launch(kstamp.Geometry(1, 2), out.T, *rest)
    kernel.launch(kstamp.Geometry(1, 2), kstamp.Address(out.T), *rest)
    assert out.tolist() == [[5, 5], [0, 0]]


def test_options_macros_and_several_entries():
    source = "template <class U> __global__ void k(U* p) { *p = ACT(*p) + N; }"
    template, runtime = kstamp.Template.from_string("act.cu", source), kstamp.Runtime(target="h100")
    given = {"--use_fast_math": True, "-DACT": "sinf"}
    first, second = runtime.compile_all(template, ["k<float>", "k<int>"], given, N=1)
    assert "sin.approx" in first.ptx() and first.constants == given | {"N": 1}
    assert first.cubin().startswith(b"\x7fELF") and first.cubin() == second.cubin()
    assert "sin.approx" not in runtime.compile(template, "k<float>", {"-DACT": "sinf"}, N=1).ptx()


TABLE = """
__constant__ float table[2];
__device__ int calls;
__global__ void look_up(float* out) { out[threadIdx.x] = SCALE * table[threadIdx.x]; atomicAdd(&calls, 1); }
"""


def test_a_row_gives_a_kernel_with_its_geometry_and_variables(runtime, xp, tmp_path):
    (tmp_path / "table.cu").write_text(TABLE)
    row = {
        "op": "custom",
        "template": tmp_path / "table.cu",
        "entry": "look_up",
        "tile": {"SCALE": [2.0, 3.0]},
    }
    kernel = runtime.select(row | {"sizes": {"n": 2}, "grid": 1, "block": "n"})
    assert kernel.geometry == kstamp.Geometry((1, 1, 1), (2, 1, 1), 0, (1, 1, 1))
    out = xp.zeros(2, "float32")
    kernel.set("table", numpy.array([5, 0, 7], "float32")[::2])
    kernel.set("calls", numpy.int32(40))
    kernel.launch(kernel.geometry, out)
    assert out.tolist() == [10, 14] and struct.unpack("i", kernel.get("calls")) == (42,)
    with pytest.raises(TypeError, match="values of table must be a NumPy array"):
        kernel.set("table", [1, 2])
    with pytest.raises(kstamp.Error, match="has 8 bytes, but the values have 16"):
        kernel.set("table", numpy.ones(2))
    with pytest.raises(kstamp.Error, match="make 2 problems"):
        runtime.select(row)


MAPPED = """
struct alignas(64) Map { long long words[16]; };
__global__ void peek(const __grid_constant__ Map map, int* out) { *out = map.words[0] != 0 ? ROWS : 0; }
"""


def test_a_tensor_is_passed_as_a_tensor_map(runtime, xp):
    if int(runtime.architecture.strip("sm_af")) < 90:
        pytest.skip("the GPU has no TMA")
    kernel = runtime.compile(kstamp.Template.from_string("peek.cu", MAPPED), "peek", ROWS=4)
    matrix, out = xp.zeros((8, 16), "float32"), xp.zeros(1, "int32")
    kernel.launch(kstamp.Geometry(1, 1), kstamp.TensorMap(matrix[:, :8], lambda c: (c["ROWS"], 8), 32), out)
    assert out.tolist() == [4]
    with pytest.raises(kstamp.Error, match="the last must be 1"):
        kernel.launch(kstamp.Geometry(1, 1), kstamp.TensorMap(matrix.T, (4, 8)), out)
    with pytest.raises(kstamp.Error, match="argument 1 has a type"):
        kernel.launch(kstamp.Geometry(1, 1), kstamp.TensorMap(xp.zeros((8, 16), "uint8"), (4, 16)), out)


def test_a_sweep_takes_tensor_maps_and_variables(emulated_tuner):
    source = "__constant__ int base;" + MAPPED.replace("? ROWS", "? base")
    tunable = kstamp.Tunable(
        kstamp.Template.from_string("peek.cu", source),
        "peek",
        {"ROWS": [300, 4]},
        lambda c: kstamp.Geometry(1, 1),
    )
    matrix = kstamp.TensorMap(kstamp.Buffer(before=numpy.zeros((8, 16), "float16")), lambda c: (c["ROWS"], 8))
    result = emulated_tuner.tune_kernel(
        tunable,
        [matrix, kstamp.Buffer(expected=numpy.full(1, 9, "int32"))],
        variables={"base": numpy.int32(9)},
        gpus=[1],
    )
    assert [trial.outcome for trial in result.trials] == ["refused", "timed"]
    assert "the box is [300, 8]" in result.trials[0].message


def test_what_does_not_compile(template):
    runtime = kstamp.Runtime(target="h100")
    with pytest.raises(kstamp.Error, match=r"mix.cu\(4\).*IS_WRONG") as failure:
        runtime.compile(template, "mix", T="float")
    assert failure.value.kind == "compile_failed"
    with pytest.raises(kstamp.Error, match=r"the constant T is \[1\]"):
        runtime.compile(template, "mix", T=[1])


def tunable(template, **more):
    space = {"T": "float", "IS_WRONG": [True, False]}
    return kstamp.Tunable(template, "mix", space, lambda constants: kstamp.Geometry(1, 2), **more)


def test_untuned_the_first_allowed_combination_is_taken(template):
    runtime = kstamp.Runtime(target="h100")
    kernel = runtime.select(tunable(template, constraint=lambda constants: not constants["IS_WRONG"]))
    assert kernel.constants["IS_WRONG"] is False
    with pytest.raises(KeyError, match="BLOCK"):
        runtime.select(tunable(template, constraint=lambda constants: constants["BLOCK"]))


@pytest.mark.skipif(not ON_GPU, reason="there is no GPU")
def test_tuning_passes_over_a_wrong_kernel(runtime, template):
    out = kstamp.Buffer(expected=numpy.full(2, 9, "float32"), atol=0.1)
    result = runtime.tune_kernel(tunable(template), [out, None, 0.5, 2, 12, struct.pack("ii", 2, 3)])
    assert sorted(trial.outcome for trial in result.trials) == ["timed", "wrong"]
    kernel = runtime.select(tunable(template))
    assert kernel.is_tuned and kernel.constants["IS_WRONG"] is False
