// Stamping typed constants into a template.
#include "jit/stamp.hpp"

#include <limits>

#include "jit/cached_kernels.hpp"
#include "jit/kernel_store.hpp"
#include "tests/support/throws.hpp"

namespace kstamp::test {
namespace {

jit::KernelSpec spec_of(const std::string& source, std::vector<jit::Constant> constants) {
  return {jit::Template::from_source({"probe.cu", source}, jit::find_builtin), "probe", std::move(constants)};
}

}  // namespace

TEST_CASE("a description gives its int constants back, and no text that only looks like one") {
  const std::string words =
      describe(spec_of("", {{"M", -7},
                            {"FLAG", true},
                            {"WIDE", std::int64_t{5}},
                            {"RATE", 2.0},
                            {"T", jit::TypeName{"Strides<1, 2>"}},
                            {"N", 128},
                            {"CODE", jit::Expression{R"(f("\\", "\" M=1 ") N=2 K=3 x)"}},
                            {"LAST", 4}}));
  CHECK((jit::int_constants(words) == jit::IntConstants{{"M", -7}, {"N", 128}, {"LAST", 4}}));
}

TEST_CASE("each constant reaches the compiler with its type and its exact value") {
  const std::string source = R"(#include <common/types.cuh>
    static_assert(is_same<decltype(FLAG), const bool> && FLAG);
    static_assert(is_same<decltype(SMALL), const int> && SMALL == -7);
    static_assert(is_same<decltype(LEAST), const i64> && LEAST == -9223372036854775807LL - 1);
    static_assert(is_same<decltype(SINGLE), const f32> && SINGLE == 0.1f);
    static_assert(is_same<decltype(DOUBLE), const f64> && DOUBLE == 1.0 + 0x1p-52);
    static_assert(is_same<TYPE, Vector<bf16, 2>>);
    extern "C" __global__ void probe(f32* x) { *x = CODE::apply(*x); })";
  const jit::KernelSpec spec = spec_of(source, {{"FLAG", true},
                                                {"SMALL", -7},
                                                {"LEAST", std::numeric_limits<std::int64_t>::min()},
                                                {"SINGLE", 0.1F},
                                                {"DOUBLE", 1 + 0x1p-52},
                                                {"TYPE", jit::TypeName{"Vector<bf16, 2>"}},
                                                {"CODE", jit::Expression{"x * 3 // A comment."}}});
  CHECK(jit::compile_ptx(spec, "sm_80").find("0f40400000") != std::string::npos);
}

TEST_CASE("a compile error keeps the template's own line number") {
  const jit::KernelSpec spec =
      spec_of("// One.\n#include <common/types.cuh>\n\nint x = missing;\n", {{"A", 1}, {"B", 2}});
  CHECK(throws(ErrorKind::compile_failed, "probe.cu(4)", [&] { jit::compile_ptx(spec, "sm_80"); }));
}

TEST_CASE("constants of equal value and different type are different kernels") {
  const auto words = [](auto value) { return jit::describe(spec_of("", {{"A", value}})); };
  CHECK(words(1) != words(std::int64_t{1}));
  CHECK(words(1) != words(1.0));
  CHECK(words(1.0F) != words(1.0));
  CHECK(words(1) != words(jit::TypeName{"1"}));
}

TEST_CASE("a constant's name is never code") {
  CHECK(throws(ErrorKind::invalid_problem, "no identifier", [] {
    jit::stamp(spec_of("", {{"A = 1; int B", 1}}));
  }));
}

}  // namespace kstamp::test
