// The C interface, called as a C program calls it.
#include <cstring>
#include <numeric>

#include "tests/c/calls.hpp"
#include "tests/support/allocations.hpp"
#include "tests/support/temporary_folder.hpp"

namespace kstamp::test {
namespace {

constexpr const char* bags =
    R"({"op": "embedding_bag", "dtype": "f32", "index": "i32", "num_embeddings": 8, "embedding_dim": 4,)"
    R"( "num_bags": 3, "total_indices": 6})";

/// A struct as a later release might have it.
template <class Struct>
struct Grown {
  explicit Grown(Struct value = {}) : known(value) { known.struct_size = sizeof *this; }
  Struct known;
  std::int64_t added = 0;
};

using CPlan = std::shared_ptr<kstamp_plan>;

CPlan plan_of(const CRuntime& runtime, const char* json, const kstamp_plan_options* options = nullptr) {
  kstamp_plan* plan = nullptr;
  REQUIRE(succeeds(kstamp_plan_create, runtime.get(), json, options, &plan));
  return {plan, kstamp_plan_destroy};
}

kstamp_plan_info info_of(const CPlan& plan) {
  auto info = sized<kstamp_plan_info>();
  REQUIRE(succeeds(kstamp_plan_get_info, plan.get(), &info));
  return info;
}

/// The plan's tensors at their largest, at addresses that must not be read.
std::vector<kstamp_tensor> tensors_of(const CPlan& plan) {
  std::vector<kstamp_tensor> tensors;
  for (std::size_t i = 0; i < info_of(plan).argument_count; ++i) {
    auto argument = sized<kstamp_argument>();
    REQUIRE(succeeds(kstamp_plan_get_argument, plan.get(), i, &argument));
    tensors.push_back({sizeof(kstamp_tensor), reinterpret_cast<void*>((i + 1) << 32), argument.dtype,
                       argument.rank, argument.shape, argument.strides, argument.bytes});
  }
  return tensors;
}

CPlan plan_on(const std::shared_ptr<StubDevice>& device) {
  const CRuntime runtime = offline();
  detail::Access::state(runtime->runtime).device = device;
  return plan_of(runtime, bags);
}

}  // namespace

KERNEL_TEST("C: a plan sums bags, of fewer than its bounds and after its runtime is gone") {
  CRuntime runtime = runtime_on(backend);
  const std::shared_ptr<jit::Device> device = detail::Access::state(runtime->runtime).device;
  const CPlan plan = plan_of(runtime, bags);
  runtime.reset();

  std::vector<float> table(32);
  std::iota(table.begin(), table.end(), 0.0F);
  const std::int32_t indices[] = {1, 7, 2, 2, 0};
  const std::int32_t offsets[] = {0, 2};
  const std::int64_t five = 5, two_by_four[] = {2, 4};
  std::vector<float> output(12, -1);

  std::vector<kstamp_tensor> tensors = tensors_of(plan);
  REQUIRE(tensors.size() == 4);
  std::vector<jit::Memory> memory;
  const auto place = [&](kstamp_tensor& tensor, const void* values, std::size_t bytes,
                         const std::int64_t* shape) {
    device->upload(memory.emplace_back(device->allocate(bytes)).get(), values, bytes);
    tensor = {sizeof tensor, memory.back().get(), tensor.dtype, tensor.rank, shape, nullptr, bytes};
  };
  place(tensors[0], table.data(), tensors[0].bytes, tensors[0].shape);
  place(tensors[1], indices, sizeof indices, &five);
  place(tensors[2], offsets, sizeof offsets, two_by_four);
  place(tensors[3], output.data(), tensors[3].bytes, two_by_four);
  const std::size_t workspace_size = info_of(plan).workspace_size;
  const jit::Memory workspace = device->allocate(workspace_size + 1);

  REQUIRE(succeeds(kstamp_plan_run, plan.get(), nullptr, workspace.get(), workspace_size, tensors.data(), 4));
  device->download(output.data(), memory.back().get(), tensors[3].bytes);
  CHECK(output == std::vector<float>{32, 34, 36, 38, 16, 19, 22, 25, -1, -1, -1, -1});
}

TEST_CASE("C: the numbers and layouts that binaries rely on are as they were released") {
  CHECK(std::vector<int>{KSTAMP_OK, KSTAMP_ERROR_INVALID, KSTAMP_ERROR_UNSUPPORTED,
                         KSTAMP_ERROR_BUFFER_TOO_SMALL, KSTAMP_ERROR_BAD_FILE, KSTAMP_ERROR_COMPILE_FAILED,
                         KSTAMP_ERROR_NO_COMPILER, KSTAMP_ERROR_NO_DEVICE, KSTAMP_ERROR_DRIVER,
                         KSTAMP_ERROR_CACHE, KSTAMP_ERROR_NOT_CACHED, KSTAMP_ERROR_OUT_OF_MEMORY,
                         KSTAMP_ERROR_INTERNAL, KSTAMP_ERROR_WRONG_RESULT} ==
        std::vector{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13});
  CHECK(std::vector<int>{KSTAMP_F16, KSTAMP_BF16, KSTAMP_F32, KSTAMP_F64, KSTAMP_I32, KSTAMP_I64} ==
        std::vector{1, 2, 3, 4, 5, 6});
  CHECK(std::vector<int>{KSTAMP_ON_MISS_DEFAULT, KSTAMP_ON_MISS_COMPILE, KSTAMP_ON_MISS_SUBSTITUTE,
                         KSTAMP_ON_MISS_FAIL} == std::vector{0, 1, 2, 3});
  CHECK(offsetof(kstamp_runtime_options, must_store) == 28);
  CHECK(offsetof(kstamp_warm_counts, compiled) == 24);
  CHECK(offsetof(kstamp_plan_options, deterministic) == 20);
  CHECK(offsetof(kstamp_plan_info, argument_count) == 24);
  CHECK(offsetof(kstamp_argument, is_output) == 52);
  CHECK(offsetof(kstamp_tensor, bytes) == 40);
  CHECK(kstamp_version() ==
        text("{}.{}.{}", KSTAMP_VERSION_MAJOR, KSTAMP_VERSION_MINOR, KSTAMP_VERSION_PATCH));
}

TEST_CASE("C: a plan for a named target describes itself, and cannot run") {
  const CPlan plan = plan_of(offline(), bags);
  CHECK(std::string_view(info_of(plan).sku).starts_with("embedding embedding_bag f32 i32"));
  auto output = sized<kstamp_argument>();
  REQUIRE(succeeds(kstamp_plan_get_argument, plan.get(), 3, &output));
  CHECK(std::string(output.name) == "output");
  CHECK((output.dtype == KSTAMP_F32 && output.is_output == 1 && output.bytes == 48 && output.align == 16));
  REQUIRE(output.rank == 2);
  CHECK(Dims{output.shape[0], output.shape[1], output.strides[0], output.strides[1]} == Dims{3, 4, 4, 1});

  const std::vector<kstamp_tensor> tensors = tensors_of(plan);
  CHECK(tensors[1].dtype == KSTAMP_I32);
  CHECK(succeeds(kstamp_plan_can_implement, plan.get(), nullptr, 0, tensors.data(), 4));
  CHECK(gives(KSTAMP_ERROR_NO_DEVICE, "h100", kstamp_plan_run, plan.get(), nullptr, nullptr, 0,
              tensors.data(), 4));
}

TEST_CASE("C: a custom row compiles, and says that it cannot be run from here") {
  const TemporaryFolder folder;
  const std::string row = text(R"({{"op": "custom", "template": "{}", "entry": "idle"}})",
                               folder.write("idle.cu", "__global__ void idle() {}\n"));
  const CPlan plan = plan_of(offline(), row.c_str());
  CHECK(gives(KSTAMP_ERROR_UNSUPPORTED, "custom", kstamp_plan_run, plan.get(), nullptr, nullptr, 0, nullptr,
              0));
}

TEST_CASE("C: a workspace is checked, and can be limited") {
  const char* long_bags =
      R"({"op": "embedding_bag", "dtype": "f32", "num_embeddings": 1000, "embedding_dim": 64,
                              "num_bags": 2, "total_indices": 1000000})";
  const CRuntime runtime = offline();
  const CPlan plan = plan_of(runtime, long_bags);
  const std::size_t size = info_of(plan).workspace_size;
  REQUIRE(size > 0);
  const std::vector<kstamp_tensor> tensors = tensors_of(plan);
  char lent = 0;
  CHECK(succeeds(kstamp_plan_can_implement, plan.get(), &lent, size, tensors.data(), 4));
  CHECK(gives(KSTAMP_ERROR_BUFFER_TOO_SMALL, "workspace", kstamp_plan_can_implement, plan.get(), &lent,
              size - 1, tensors.data(), 4));

  auto options = sized<kstamp_plan_options>();
  options.max_workspace = 1;
  kstamp_plan* none = nullptr;
  CHECK(is_invalid("limit_workspace", kstamp_plan_create, runtime.get(), long_bags, &options, &none));
  options.limit_workspace = 1;
  CHECK(info_of(plan_of(runtime, long_bags, &options)).workspace_size == 0);
}

TEST_CASE("C: null and wrong arguments are errors") {
  const CRuntime runtime = offline();
  const CPlan plan = plan_of(runtime, bags);

  kstamp_runtime* no_runtime = runtime.get();
  auto options = sized<kstamp_runtime_options>();
  options.target = "h1000";
  CHECK(is_invalid("runtime must not be null", kstamp_runtime_create, &options, nullptr));
  CHECK(is_invalid("h1000", kstamp_runtime_create, &options, &no_runtime));
  CHECK(no_runtime == nullptr);
  options.on_miss = 4;
  CHECK(is_invalid("on_miss is 4", kstamp_runtime_create, &options, &no_runtime));

  kstamp_plan* no_plan = plan.get();
  CHECK(is_invalid("runtime must not be null", kstamp_plan_create, nullptr, bags, nullptr, &no_plan));
  CHECK(no_plan == nullptr);
  CHECK(is_invalid("json must not be null", kstamp_plan_create, runtime.get(), nullptr, nullptr, &no_plan));
  CHECK(is_invalid("plan must not be null", kstamp_plan_create, runtime.get(), bags, nullptr, nullptr));
  for (const char* json : {"", "{", "7", R"({"op": "gemm"})"}) {
    CHECK(is_invalid("", kstamp_plan_create, runtime.get(), json, nullptr, &no_plan));
  }

  auto info = sized<kstamp_plan_info>();
  auto argument = sized<kstamp_argument>();
  CHECK(is_invalid("plan must not be null", kstamp_plan_get_info, nullptr, &info));
  CHECK(is_invalid("no handle", kstamp_plan_get_info, reinterpret_cast<kstamp_plan*>(runtime.get()), &info));
  CHECK(is_invalid("info must not be null", kstamp_plan_get_info, plan.get(), nullptr));
  CHECK(is_invalid("argument must not be null", kstamp_plan_get_argument, plan.get(), 0, nullptr));
  CHECK(is_invalid("the plan has 4", kstamp_plan_get_argument, plan.get(), 4, &argument));
  CHECK(is_invalid("plan must not be null", kstamp_plan_run, nullptr, nullptr, nullptr, 0, nullptr, 0));
  CHECK(is_invalid("tensors must not be null", kstamp_plan_run, plan.get(), nullptr, nullptr, 0, nullptr, 4));
  CHECK(is_invalid("(table, indices, offsets, output)", kstamp_plan_can_implement, plan.get(), nullptr, 0,
                   tensors_of(plan).data(), 100));
  CHECK(is_invalid("runtime must not be null", kstamp_warm, nullptr, "a.jsonl", 0, nullptr));
  CHECK(is_invalid("path must not be null", kstamp_warm, runtime.get(), nullptr, 0, nullptr));
  CHECK(is_invalid("threads is -1", kstamp_warm, runtime.get(), "a.jsonl", -1, nullptr));

  CHECK(kstamp_plan_get_info(nullptr, &info, nullptr) == KSTAMP_ERROR_INVALID);
  kstamp_plan_destroy(nullptr);
  kstamp_runtime_destroy(nullptr);
}

TEST_CASE("C: can_implement and run refuse the same tensors") {
  const CPlan plan = plan_of(offline(), bags);
  const auto refuses = [&](kstamp_status status, std::string_view part, auto member, auto value) {
    std::vector<kstamp_tensor> tensors = tensors_of(plan);
    tensors[3].*member = value;
    CHECK(gives(status, part, kstamp_plan_can_implement, plan.get(), nullptr, 0, tensors.data(), 4));
    CHECK(gives(status, part, kstamp_plan_run, plan.get(), nullptr, nullptr, 0, tensors.data(), 4));
  };
  const std::int64_t other[] = {3, 5};
  refuses(KSTAMP_ERROR_INVALID, "struct_size of output is 0", &kstamp_tensor::struct_size, 0);
  refuses(KSTAMP_ERROR_INVALID, "null address", &kstamp_tensor::data, nullptr);
  refuses(KSTAMP_ERROR_INVALID, "dtype of output is 0", &kstamp_tensor::dtype, 0);
  refuses(KSTAMP_ERROR_INVALID, "dtype of output is 7", &kstamp_tensor::dtype, 7);
  refuses(KSTAMP_ERROR_INVALID, "must be f32, but is bf16", &kstamp_tensor::dtype, KSTAMP_BF16);
  refuses(KSTAMP_ERROR_INVALID, "rank -1", &kstamp_tensor::rank, -1);
  refuses(KSTAMP_ERROR_INVALID, "rank 100", &kstamp_tensor::rank, 100);
  refuses(KSTAMP_ERROR_INVALID, "shape of output must not be null", &kstamp_tensor::shape, nullptr);
  refuses(KSTAMP_ERROR_INVALID, "[3, 5]", &kstamp_tensor::shape, other);
  refuses(KSTAMP_ERROR_UNSUPPORTED, "strides [3, 5]", &kstamp_tensor::strides, other);
  refuses(KSTAMP_ERROR_BUFFER_TOO_SMALL, "48 bytes", &kstamp_tensor::bytes, 47);
}

TEST_CASE("C: the structs of other releases are read and written safely") {
  const CPlan plan = plan_of(offline(), bags);

  std::vector<Grown<kstamp_tensor>> tensors;
  for (const kstamp_tensor& tensor : tensors_of(plan)) tensors.emplace_back(tensor);
  CHECK(succeeds(kstamp_plan_can_implement, plan.get(), nullptr, 0, &tensors[0].known, 4));
  tensors[2].added = 1;
  CHECK(gives(KSTAMP_ERROR_UNSUPPORTED, "offsets sets a member", kstamp_plan_can_implement, plan.get(),
              nullptr, 0, &tensors[0].known, 4));

  Grown<kstamp_plan_info> info;
  info.added = -1;
  REQUIRE(succeeds(kstamp_plan_get_info, plan.get(), &info.known));
  CHECK((info.known.struct_size == sizeof info && info.known.argument_count == 4 && info.added == 0));
  for (const std::size_t size : {0UL, 24UL, 33UL, ~0UL}) {
    info.known.struct_size = size;
    CHECK(is_invalid("struct_size", kstamp_plan_get_info, plan.get(), &info.known));
  }

  // Today's struct, as a later library will meet it. What follows it is not the library's.
  Grown<kstamp_plan_info> later(
      {.struct_size = 0, .sku = "", .workspace_size = 7, .argument_count = 9, .prepared_size = 0});
  info.known.struct_size = sizeof info.known;
  info.added = -1;
  c::copy_out(&info, sizeof info.known, &later, sizeof later);
  CHECK((info.known.struct_size == sizeof info.known && info.known.argument_count == 9 && info.added == -1));
  c::copy_in(&later, sizeof later, &info, sizeof info.known, "info");
  CHECK(later.added == 0);
}

TEST_CASE("C: run launches on the given stream, and does not allocate") {
  const auto device = std::make_shared<StubDevice>();
  Stream used = nullptr;
  device->on_launch = [&](Stream stream) { used = stream; };
  const std::size_t at_start = allocations();
  const CPlan plan = plan_on(device);
  const std::vector<kstamp_tensor> tensors = tensors_of(plan);
  char* message = nullptr;
  int stream = 0;

  const std::size_t before = allocations();
  const kstamp_status status = kstamp_plan_run(plan.get(), &stream, nullptr, 0, tensors.data(), 4, &message);
  const std::size_t after = allocations();
  CHECK(status == KSTAMP_OK);
  CHECK(static_cast<void*>(used) == &stream);
  CHECK(before > at_start);
  CHECK(after == before);
}

TEST_CASE("C: a prepared plan launches no copy of its weight, and outlives the plan that made it") {
  const auto device = std::make_shared<StubDevice>();
  int launches = 0;
  device->on_launch = [&](Stream) { ++launches; };
  const CRuntime runtime = offline();
  detail::Access::state(runtime->runtime).device = device;
  CPlan plan = plan_of(runtime, R"({"op": "conv", "dtype": "f16", "in_channels": 16, "out_channels": 32,)"
                                R"( "input": [6, 5], "kernel": 3, "strategy": "gemm_tma_wgmma",)"
                                R"( "tensors": {"weight": {"strides": [144, 3, 1, 9]}}})");
  for (std::size_t i = 0; i < 3; ++i) {
    auto argument = sized<kstamp_argument>();
    REQUIRE(succeeds(kstamp_plan_get_argument, plan.get(), i, &argument));
    CHECK((argument.is_constant != 0) == (std::string(argument.name) == "weight"));
  }
  const kstamp_tensor weight = tensors_of(plan)[1];
  const std::size_t size = info_of(plan).prepared_size;
  void* memory = reinterpret_cast<void*>(std::uintptr_t{1} << 40);
  kstamp_plan* made = plan.get();
  CHECK(gives(KSTAMP_ERROR_BUFFER_TOO_SMALL, "9472 bytes", kstamp_plan_prepare, plan.get(), nullptr, memory,
              size - 1, &weight, 1, &made));
  CHECK(made == nullptr);
  CHECK(is_invalid("prepare takes 1 tensors (weight)", kstamp_plan_prepare, plan.get(), nullptr, memory, size,
                   &weight, 3, &made));
  CHECK(is_invalid("prepared must not be null", kstamp_plan_prepare, plan.get(), nullptr, memory, size,
                   &weight, 1, nullptr));
  REQUIRE(succeeds(kstamp_plan_prepare, plan.get(), nullptr, memory, size, &weight, 1, &made));
  CHECK(launches == 1);
  plan.reset(made, kstamp_plan_destroy);

  CHECK(info_of(plan).workspace_size == 0);
  std::vector<kstamp_tensor> tensors = tensors_of(plan);
  const std::size_t before = allocations();
  const kstamp_status status = kstamp_plan_run(made, nullptr, nullptr, 0, tensors.data(), 3, nullptr);
  const std::size_t after = allocations();
  CHECK(after == before);
  CHECK((status == KSTAMP_OK && launches == 2));
  tensors[1].data = memory;
  CHECK(is_invalid("prepare again", kstamp_plan_run, made, nullptr, nullptr, 0, tensors.data(), 3));
}

TEST_CASE("C: every exception becomes a code") {
  const auto device = std::make_shared<StubDevice>();
  const CPlan plan = plan_on(device);
  const auto becomes = [&](const auto& exception, kstamp_status status, std::string_view part) {
    device->on_launch = [&](Stream) { std::rethrow_exception(std::make_exception_ptr(exception)); };
    return gives(status, part, kstamp_plan_run, plan.get(), nullptr, nullptr, 0, tensors_of(plan).data(), 4);
  };
  CHECK(becomes(Error(ErrorKind::compile_failed, "log"), KSTAMP_ERROR_COMPILE_FAILED, "log"));
  CHECK(becomes(Error(ErrorKind::no_compiler, "none"), KSTAMP_ERROR_NO_COMPILER, "none"));
  CHECK(becomes(Error(ErrorKind::driver, "fault"), KSTAMP_ERROR_DRIVER, "fault"));
  CHECK(becomes(std::bad_alloc(), KSTAMP_ERROR_OUT_OF_MEMORY, "out of memory"));
  CHECK(becomes(std::logic_error("oops"), KSTAMP_ERROR_INTERNAL, "oops"));
  CHECK(becomes(7, KSTAMP_ERROR_INTERNAL, "unknown"));
}

TEST_CASE("C: warming fills the cache, and a row that fails stops no other") {
  const TemporaryFolder folder;
  const std::string cache = folder / "cache";
  const char* broken =
      R"({"op": "conv", "dtype": "f32", "layout": "channels_last", "batch": 1, "in_channels": 1,)"
      R"( "out_channels": 1, "input": [4], "kernel": 1, "epilogue": [{"expr": "x * undeclared"}]})";
  const std::string mixed = folder.write("mixed.jsonl", text("# Two rows\n{}\n{}\n", broken, bags));
  const std::string good = folder.write("good.jsonl", bags);
  auto options = sized<kstamp_runtime_options>();
  options.cache_dir = cache.c_str();
  options.on_miss = KSTAMP_ON_MISS_FAIL;
  const kstamp_runtime_options cached_only = options;
  options.on_miss = KSTAMP_ON_MISS_DEFAULT;
  auto counts = sized<kstamp_warm_counts>();

  CHECK(gives(KSTAMP_ERROR_NOT_CACHED, "good.jsonl:1", kstamp_warm, offline(cached_only).get(), good.c_str(),
              0, nullptr));
  CHECK(gives(KSTAMP_ERROR_COMPILE_FAILED, "mixed.jsonl:2", kstamp_warm, offline(options).get(),
              mixed.c_str(), 1, &counts));
  CHECK((counts.problems == 2 && counts.failed == 1 && counts.compiled == 1));
  CHECK(succeeds(kstamp_warm, offline(cached_only).get(), good.c_str(), 0, &counts));
  CHECK((counts.problems == 1 && counts.failed == 0 && counts.compiled == 0));
  CHECK(gives(KSTAMP_ERROR_BAD_FILE, "absent", kstamp_warm, offline().get(), (folder / "absent").c_str(), 0,
              &counts));
  CHECK(counts.problems == 0);

  const std::string under_a_file = good + "/cache";
  options.cache_dir = under_a_file.c_str();
  options.must_store = 1;
  CHECK(gives(KSTAMP_ERROR_CACHE, "good.jsonl/cache", kstamp_warm, offline(options).get(), good.c_str(), 0,
              nullptr));
}

}  // namespace kstamp::test
