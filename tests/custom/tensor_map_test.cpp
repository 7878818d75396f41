// TMA descriptors for users' kernels, and the GEMM of the tutorial.
#include <nlohmann/json.hpp>

#include "cli/tune.hpp"
#include "kstamp/workload.hpp"
#include "tests/custom/fixture.hpp"
#include "tests/support/command.hpp"
#include "tests/support/repository.hpp"
#include "tests/support/tuning.hpp"

namespace kstamp::test {
namespace {

/// The example's hopper.cuh, for the emulator. NVRTC still gets the real one.
constexpr std::string_view emulated_hopper = R"(
#ifdef __CUDACC_VER_MAJOR__
#include "real_hopper.cuh"
#else
namespace host = kstamp::emulator;
struct alignas(64) CUtensorMap { char opaque[128]; };
struct __half { unsigned short bits; operator float() const { return host::f16_values[bits]; } };
inline char* dynamic_shared() { return reinterpret_cast<char*>(host::place->block_place->shared); }
inline unsigned shared_address(const void* shared) { return host::shared_address(shared); }
inline void barrier_init(void* barrier) { host::mbarrier_init(barrier, 1); host::fence_async_shared(); }
inline void barrier_expect(void* barrier, unsigned bytes) { host::mbarrier_arrive(barrier, bytes); }
inline void barrier_wait(void* barrier, unsigned parity) { host::mbarrier_wait(barrier, parity); }
inline void tma_load(void* to, const CUtensorMap& map, void* barrier, int row, int column) {
  const int coordinates[] = {column, row};
  host::tma_load(to, &map, barrier, 2, coordinates, nullptr);
}
inline void wgmma_begin() { host::wgmma_fence(); }
inline void wgmma(float (&d)[32], unsigned long long a, unsigned long long b) { host::wgmma(host::Operand::f16, 64, d, a, b, true); }
inline void wgmma_end() { host::wgmma_commit(); host::wgmma_wait(0); }
template <int PANELS> void pin(float (&)[PANELS][32]) {}
#endif
)";

/// A copy of the example, at sizes that are no multiple of any tile.
struct Gemm : UserFolder {
  static constexpr int m = 130, n = 72, k = 200;

  explicit Gemm(const Backend& backend) {
    const auto example = [](const std::string& name) {
      return file_contents(repository_path("examples/hopper_gemm/" + name));
    };
    files.write("gemm.cu", example("gemm.cu"));
    files.write("real_hopper.cuh", example("hopper.cuh"));
    files.write("hopper.cuh", emulated_hopper);
    json::Value row = json::parse_object(example("gemm.json"));
    row["sizes"] = {{"m", m}, {"n", n}, {"k", k}};
    if (!backend.is_gpu) row["tile"] = {{"BLOCK_M", {128, 64}}, {"BLOCK_N", 128}, {"STAGES", {2, 3}}};
    workload = files.write("gemm.json", row.dump());
  }

  ScopedVariable cache_dir{"KSTAMP_CACHE_DIR", cache.path()};
  std::string workload;
};

HOPPER_TEST("the tutorial's GEMM is tuned, warmed, and launched with no compile") {
  const Gemm gemm(backend);
  const Target target = backend.runtime().target();
  const std::string records = gemm.files / "gemm.records";
  cli::TuneCommand command{.files = {gemm.workload}, .tuning = tune_options(backend), .json = true};
  command.tuning.exhaustive = true;
  command.tuning.output = records;
  const Finished tuned = run_in_process(
      [&] { return static_cast<int>(cli::tune(command, [&] { return std::vector{target}; })); });
  check_exit(tuned, 0, {"tuned 1 of 1 problems"});
  const json::Value row = tuned.json().at("rows").at(0);
  CHECK(row.at("trials").size() == backend.pick<std::size_t>(4, 19));
  for (const json::Value& trial : row.at("trials"))
    CHECK_MESSAGE(trial.at("outcome") == "timed", trial.dump());

  const TemporaryFolder shipped;
  const Finished warmed = run_command({"warm", gemm.workload, "--target", target.model(), "--records",
                                       records, "--cache-dir", shipped.path(), "--json"});
  CHECK(warmed.json().at("compiled") == 1);

  const ScopedVariable cache("KSTAMP_CACHE_DIR", shipped.path());
  const ScopedVariable known("KSTAMP_RECORDS", records);
  const ScopedVariable no_compile("KSTAMP_NO_COMPILE", "1");
  const Runtime runtime = backend.is_gpu ? Runtime() : emulated();
  const CustomKernel kernel = CustomKernel::select(runtime, read_workload(gemm.workload).at(0).problem);
  CHECK(kernel.is_tuned());
  CHECK(kernel.constants().integer("STAGES") == row.at("tile").at("STAGES").get<i64>());

  // `a` is a view, whose rows lie further apart than they are long.
  constexpr std::uint16_t one = 0x3c00, nan = 0x7e00;
  constexpr i64 pitch = Gemm::k + 8;
  std::vector<std::uint16_t> padded(Gemm::m * pitch, one);
  for (std::size_t i = 0; i < padded.size(); ++i) padded[i] = i % pitch < Gemm::k ? one : nan;
  const DeviceArray a(runtime, padded);
  const DeviceArray b(runtime, std::vector(std::size_t{Gemm::n} * Gemm::k, one));
  const DeviceArray c(runtime, std::vector<float>(std::size_t{Gemm::m} * Gemm::n));
  const auto map_of = [&](const Tensor& tensor, const char* tile) {
    return make_tensor_map(runtime, tensor, {{kernel.constants().integer(tile), 64}, 128});
  };
  kernel.set(nullptr, "polynomial", std::array{1.0F, 2.0F, 0.0F, 0.0F});
  kernel.launch(
      nullptr, kernel.geometry(), map_of({a.data(), DType::f16, {Gemm::m, Gemm::k}, {pitch, 1}}, "BLOCK_M"),
      map_of({b.data(), DType::f16, {Gemm::n, Gemm::k}}, "BLOCK_N"), c.data(), Gemm::m, Gemm::n, Gemm::k);
  CHECK(c.values() == std::vector<float>(std::size_t{Gemm::m} * Gemm::n, 1 + 2 * Gemm::k));
}

HOPPER_TEST("a sweep makes each candidate's tensor maps, and sets its variables") {
  const Gemm gemm(backend);
  const CustomDescriptor descriptor{.source = CustomTemplate::from_file(gemm.files / "gemm.cu"),
                                    .entry = "gemm",
                                    .space = {{{"BLOCK_M", {128, 64}}, {"BLOCK_N", {128}}, {"STAGES", {2}}}},
                                    .geometry = [](const Constants& c) {
                                      return LaunchGeometry{1, 2 * c.integer("BLOCK_M"), 70'000};
                                    }};
  const auto matrix = [](const char* tile) {
    return TuneArgument::tensor_map(TuneArgument::input(std::vector<std::uint16_t>(64, 0x3c00)), DType::f16,
                                    {8, 8}, [tile](const Constants& c) {
                                      return TensorMapBox{{c.integer(tile), 64}, 128};
                                    });
  };
  std::vector arguments{matrix("BLOCK_M"),
                        matrix("BLOCK_N"),
                        TuneArgument::output(std::vector<float>(64, 3 + 64)),
                        TuneArgument::scalar(8),
                        TuneArgument::scalar(8),
                        TuneArgument::scalar(8),
                        TuneArgument::variable("polynomial", std::array{3.0F, 0.0F, 1.0F, 0.0F})};
  const Runtime runtime = backend.is_gpu ? Runtime() : emulated();
  const TuneResult result = tune(runtime, descriptor, arguments, tune_options(backend));
  REQUIRE(result.trials.size() == 2);
  for (const Trial& trial : result.trials) CHECK_MESSAGE(trial.microseconds > 0, trial.message);

  arguments[0].shape = {8, 16};
  CHECK(
      throws(ErrorKind::invalid_problem, "[8, 16] takes 256", [&] { tune(runtime, descriptor, arguments); }));
  std::swap(arguments[0], arguments[6]);
  CHECK(throws(ErrorKind::invalid_problem, "come last", [&] { tune(runtime, descriptor, arguments); }));
}

TEST_CASE("a tensor map that TMA cannot take is refused with its cause") {
  alignas(16) static std::byte memory[32];
  const auto refused = [](std::string_view part, const Tensor& tensor, const TensorMapBox& box) {
    return throws(ErrorKind::invalid_problem, part, [&] { make_tensor_map(emulated(), tensor, box); });
  };
  const Tensor matrix{memory, DType::f32, {10, 64}};
  CHECK(refused("for each axis", matrix, {{8}}));
  CHECK(refused("1 to 256", matrix, {{257, 8}}));
  CHECK(refused("has 12 bytes", matrix, {{8, 3}}));
  CHECK(refused("fit the swizzle of 64", matrix, {{8, 32}, 64}));
  CHECK(refused("swizzle_bytes is 16", matrix, {{8, 4}, 16}));
  CHECK(refused("axis 0 has a stride of 7", {memory, DType::f32, {10, 7}}, {{8, 4}}));
  CHECK(refused("the last must be 1", {memory, DType::f32, {8, 8}, {1, 8}}, {{8, 4}}));
  CHECK(refused("the address", {memory + 4, DType::f32, {8, 8}}, {{8, 4}}));
  CHECK(refused("1 to 5 axes", {memory, DType::f32, {0, 8}}, {{8, 4}}));
  CHECK(throws(ErrorKind::unsupported, "sm_90", [&] {
    make_tensor_map(emulated("a100"), matrix, {{8, 4}});
  }));
  CHECK_NOTHROW(make_tensor_map(emulated(), {memory, DType::f64, {1, 3}}, {{1, 2}}));
}

}  // namespace
}  // namespace kstamp::test
