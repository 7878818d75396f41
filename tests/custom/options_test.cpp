// Compiler options, macros and entries of a user's template.
#include <filesystem>

#include "base/text.hpp"
#include "kstamp/workload.hpp"
#include "tests/custom/fixture.hpp"
#include "tests/support/command.hpp"
#include "tests/support/tuning.hpp"

namespace kstamp::test {
namespace {

const std::string sine = "__global__ void k(float* p) { *p = sinf(*p) * p[1] + p[2]; }\n";

TEST_CASE_FIXTURE(UserFolder, "a template may give a macro a default, but not override it") {
  const std::string kernel = "__global__ void __launch_bounds__(BLOCK) k() {}\n";
  CHECK(fails("#define BLOCK 128\n" + kernel, {{"-DBLOCK", 256}}, {"main.cu(1)", "#ifndef BLOCK"}));
  CHECK(compile("#ifndef BLOCK\n#define BLOCK 128\n#endif\n" + kernel, {{"-DBLOCK", 256}}).info().threads ==
        256);
}

TEST_CASE_FIXTURE(UserFolder,
                  "an option changes the code and the key, and one that is left out changes neither") {
  const CustomKernel plain = compile(sine);
  const CustomKernel fast = compile(sine, {{"--use_fast_math", true}});
  CHECK(holds(fast.ptx(), "sin.approx"));
  CHECK_FALSE(holds(plain.ptx(), "sin.approx"));
  CHECK(fast.info().key != plain.info().key);
  CHECK(fast.cubin() != plain.cubin());
  CHECK(compile(sine, {{"--use_fast_math", false}, {"--maxrregcount", ""}, {"-DA", false}}).info().key ==
        plain.info().key);
  CHECK(holds(compile(sine, {{"-lineinfo", true}}).cubin(), ".debug_line"));
  CHECK(holds(compile(sine, {{"--use_fast_math", true}, {"--fmad", false}}).ptx(), "mul.rn"));
  CHECK_NOTHROW(compile("static_assert(__cplusplus == 201703);\n" + sine, {{"--std", "c++17"}}));
}

TEST_CASE_FIXTURE(UserFolder, "options reach ptxas") {
  const std::string hungry = R"(__global__ void k(float* p, int n) {
    float sums[64];
    for (int i = 0; i < 64; ++i) sums[i] = p[i];
    for (int j = 0; j < n; ++j)
      for (int i = 0; i < 64; ++i) sums[i] += sums[(i + 1) % 64] * p[j];
    for (int i = 0; i < 64; ++i) p[i] = sums[i];
  })";
  const CustomKernel plain = compile(hungry);
  CHECK(plain.info().registers > 64);
  CHECK(compile(hungry, {{"--maxrregcount", 32}}).info().registers <= 32);
  const CustomKernel unoptimised = compile(hungry, {{"--ptxas-options", "-O0 -dlcm=cg"}});
  CHECK(unoptimised.cubin().size() > plain.cubin().size());
  CHECK(unoptimised.info().registers > 0);
}

TEST_CASE_FIXTURE(UserFolder, "an option or macro that the key could not cover is refused") {
  files.write("a.cuh", "");
  const std::string source = "#ifndef HEADER\n#define HEADER \"a.cuh\"\n#endif\n#include HEADER\n" + sine;
  const std::pair<Constants, std::string_view> wrong[] = {
      {{{"-I/usr/include", true}}, "cache key"},
      {{{"--pre-include", "a.cuh"}}, "cache key"},
      {{{"-DHEADER", "\"b.cuh\""}}, "cache key"},
      {{{"-DA", "__has_include(<b.cuh>)"}}, "cache key"},
      {{{"--ptxas-options", "-O1 --options-file=x"}}, "on to ptxas"},
      {{{"--gpu-architecture", "sm_80"}}, "target"},
      {{{"--use-fast-math", true}}, "--use_fast_math"},
      {{{"--use_fast_math", 1}}, "takes no value"},
      {{{"--maxrregcount", "32 -I."}}, "one word"},
      {{{"-DA", "1\n#include <b.cuh>"}}, "one line"},
      {{{"-DA", "1 \\"}}, "one line"},
      {{{"-DA", "1 /*"}}, "one line"},
      {{{"-DA B", 1}}, "no identifier"},
      {{{"-DA", 1}, {"A", 1}}, "both a constant and a macro"},
  };
  for (const auto& each : wrong)
    CHECK(throws(ErrorKind::invalid_problem, {each.second}, [&] { compile(source, each.first); }));
}

KERNEL_TEST("a template that was written for -D gets its macros, pasted and in conditions") {
  const Runtime runtime = backend.runtime();
  const auto source = CustomTemplate::from_string("macros.cu", R"(
    #define PASTE_(a, b) a##b
    #define PASTE(a, b) PASTE_(a, b)
    __device__ float times_3(float x) { return 3 * x; }
    template <int N> __global__ void k(float* out) {
      out[0] = PASTE(times_, FACTOR)(ACT(-2.0f)) + N + 1 / HALF;
    #if TILE == 64 && defined(ON) && !defined(OFF)
      out[1] = 1;
    #endif
    })");
  const Constants constants{{"-DFACTOR", 3}, {"-DACT", "fabsf"}, {"-DTILE", "(BLOCK * 2)"},
                            {"BLOCK", 32},   {"-DON", true},     {"-DOFF", false},
                            {"-DHALF", 2.0}};
  const DeviceArray out(runtime, std::vector<float>(2));
  CustomKernel::compile(runtime, source, "k<TILE>", constants).launch(nullptr, {}, out.data());
  CHECK(out.values() == std::vector{70.5F, 1.0F});
}

KERNEL_TEST("options and macros are swept and recorded") {
  const TemporaryFolder cache;
  const ScopedVariable cache_dir("KSTAMP_CACHE_DIR", cache.path());
  const auto new_runtime = [&] { return backend.is_gpu ? Runtime() : emulated(); };
  CustomDescriptor descriptor{
      .source = CustomTemplate::from_string("act.cu", "__global__ void k(float* p) { *p = ACT(-2.5f); }"),
      .entry = "k",
      .space = {{{"-DACT", {"floorf", "fabsf"}}, {"--maxrregcount", {32, 64}}, {"-lineinfo", {true}}}},
      .geometry = [](const Constants&) { return LaunchGeometry(); }};
  TuneOptions options = tune_options(backend);
  options.exhaustive = true;
  const TuneResult result =
      tune(new_runtime(), descriptor, {TuneArgument::output(std::vector{2.5F})}, options);
  CHECK(result.trials.size() == 4);
  const CustomKernel winner = CustomKernel::select(new_runtime(), descriptor);
  CHECK(winner.is_tuned());
  CHECK(winner.constants().values().at("-DACT") == TuneValue("fabsf"));
  descriptor.space.axes.back() = {"--use_fast_math", {true}};
  CHECK_FALSE(CustomKernel::select(new_runtime(), descriptor).is_tuned());
}

TEST_CASE_FIXTURE(UserFolder, "an entry's template arguments are any constant expressions") {
  const std::string source = "template <int N> __global__ void fill() { static_assert(N == 4); }";
  for (const char* entry : {"fill<BLOCK / 32>", "fill<BLOCK % 31>", "fill<BLOCK == 128 ? 4 : 5>",
                            "fill<(BLOCK >> 5 | !BLOCK) ^ 0>", "fill<int{'e' - 'a'}>"})
    CHECK_NOTHROW(compile(source, {{"BLOCK", 128}}, entry));
  for (const char* entry : {"fill<4> // x", "fill<4>; int x", "fill<4>\n#include <x>"})
    CHECK(throws(ErrorKind::invalid_problem, {"must name a kernel"}, [&] { compile(source, {}, entry); }));
}

TEST_CASE_FIXTURE(UserFolder, "a missing header of the C++ library names its replacement") {
  CHECK(fails("#include <type_traits>\n" + empty_kernel, {}, {"<cuda/std/type_traits>"}));
}

const std::string two_kernels = R"(
  __device__ int passed;
  __global__ void __launch_bounds__(64) put(int value) { passed = value; }
  template <class U> __global__ void __launch_bounds__(32) take(U* out, float scale) { *out = passed * scale; })";

TEST_CASE_FIXTURE(UserFolder, "several entries take one compile, and each keeps its own interface") {
  const auto source = CustomTemplate::from_string("two.cu", two_kernels);
  for (const OnMiss on_miss : {OnMiss::compile, OnMiss::fail}) {
    const Runtime on = runtime(on_miss);
    const auto kernels = CustomKernel::compile_all(on, source, {"put", "take<T>"}, {{"T", "float"}});
    CHECK(on.counters().compiled == (on_miss == OnMiss::compile ? 1 : 0));
    CHECK(kernels.at(0).parameter_sizes() == std::vector<std::size_t>{4});
    CHECK(kernels.at(1).parameter_sizes() == std::vector<std::size_t>{8, 4});
    CHECK(kernels.at(0).info().threads == 64);
    CHECK(kernels.at(1).info().threads == 32);
  }
  CHECK(throws(ErrorKind::invalid_problem, {"0 entries"},
               [&] { CustomKernel::compile_all(runtime(), source, {}); }));
  CHECK(throws(ErrorKind::invalid_problem, {"listed twice"}, [&] {
    CustomKernel::compile_all(runtime(), source, {"put", "put"});
  }));
  CHECK(throws(ErrorKind::compile_failed, {"tale", "__global__ function"}, [&] {
    CustomKernel::compile_all(runtime(), source, {"put", "tale"});
  }));
}

GPU_TEST("entries of one compile share their variables") {
  const Runtime runtime = gpu();
  const auto kernels = CustomKernel::compile_all(runtime, CustomTemplate::from_string("two.cu", two_kernels),
                                                 {"put", "take<float>"});
  const DeviceArray out(runtime, std::vector<float>(1));
  kernels[0].launch(nullptr, {}, 7);
  kernels[1].launch(nullptr, {}, out.data(), 0.5F);
  CHECK(out.values() == std::vector{3.5F});
}

struct OptionRows : UserFolder {
  std::vector<WorkloadRow> read(const std::string& fields) const {
    files.write("main.cu", "__global__ void k(float* p) { *p = ACT(*p); }\n__global__ void other() {}");
    return read_workload(
        files.write("w.jsonl", R"({"op": "custom", "template": "main.cu", )" + fields + "}"));
  }

  std::string key_of(const Problem& problem) const {
    return Plan::select(runtime(), problem).kernels()[0].key;
  }
};

TEST_CASE_FIXTURE(OptionRows,
                  "a row's options, macros and entries give the kernels that the same constants do") {
  const auto rows =
      read(R"("entry": ["k", "other"], "defines": {"ACT": ["tanhf", "expf"]}, )"
           R"("options": ["-lineinfo", "-DN=4", ["", "--maxrregcount=64"], ["", "--use_fast_math"]])");
  REQUIRE(rows.size() == 8);
  const auto from_code = [&](const Constants& constants) {
    const auto source = CustomTemplate::from_file(files / "main.cu");
    return CustomKernel::compile_all(runtime(), source, {"k", "other"}, constants)[1].info().key;
  };
  CHECK(key_of(rows[0].problem) == from_code({{"-DACT", "tanhf"}, {"-DN", 4}, {"-lineinfo", true}}));
  const std::string last = from_code({{"-DACT", "expf"},
                                      {"-DN", 4},
                                      {"-lineinfo", true},
                                      {"--maxrregcount", 64},
                                      {"--use_fast_math", true}});
  CHECK(key_of(rows[7].problem) == last);
  CHECK(key_of(Problem::from_json(rows[7].problem.to_json())) == last);
}

TEST_CASE_FIXTURE(OptionRows, "a row's wrong option is refused at its line") {
  const std::pair<std::string, std::string_view> wrong[] = {
      {R"("options": ["-I", "lib"])", "one word"},
      {R"("options": ["-Ilib"])", "cache key"},
      {R"("options": "--use_fast_math -lineinfo")", "does not pass on"},
      {R"("options": [3])", "one word"},
      {R"("options": [[]])", "names no option"},
      {R"("options": [["-G", "-lineinfo"]])", "values of one option"},
      {R"("options": ["-DA"], "defines": {"A": 2})", "listed twice"},
      {R"("defines": ["A"])", "must be an object"},
  };
  for (const auto& each : wrong)
    CHECK(throws(ErrorKind::invalid_problem, {"w.jsonl:1", each.second},
                 [&] { read(R"("entry": "k", )" + each.first); }));
}

TEST_CASE_FIXTURE(OptionRows,
                  "show --sass gives the disassembler the kernel's cubin, or says what to install") {
  const Plan plan = Plan::select(runtime(), read(R"("entry": "k", "defines": {"ACT": "expf"})")[0].problem);
  const ScopedVariable cache_dir("KSTAMP_CACHE_DIR", cache.path());
  const ScopedVariable path("PATH", files.path());
  const auto show = [&] { return run_command({"show", files / "w.jsonl", "--target", "h100", "--sass"}); };
  check_exit(show(), 1, {"needs nvdisasm"});

  std::filesystem::permissions(
      files.write("nvdisasm", text("#!/bin/sh\n/bin/cat \"$2\" > '{}'\necho MUFU.EX2\n", files / "given")),
      std::filesystem::perms::owner_all);
  CHECK(holds(show().out, "main.cu\nMUFU.EX2"));
  CHECK((file_contents(files / "given") == plan.cubin(0)));
}

}  // namespace
}  // namespace kstamp::test
