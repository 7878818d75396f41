#include "tests/tune/jobs.hpp"

#include <unistd.h>

#include <csignal>
#include <cstdio>

#include "tests/support/repository.hpp"
#include "tests/support/temporary_folder.hpp"
#include "tune/op_task.hpp"
#include "tune/trial/buffers.hpp"

namespace kstamp::test {
namespace {

using namespace detail;

class ScriptedBench final : public tuning::Bench {
 public:
  ScriptedBench(tuning::WorkerContext context, std::string diary)
      : context_(std::move(context)), diary_(std::move(diary)) {
    // A file beside the diary makes one opening fail, or all.
    if (std::remove((diary_ + ".trap").c_str()) == 0) std::raise(SIGKILL);
    if (access((diary_ + ".broken").c_str(), F_OK) == 0) throw Error(ErrorKind::unsupported, "no room");
  }

  void load(const tuning::Setting& setting) override { setting_ = setting; }

  std::string check() override {
    note("check");
    if (setting_.strategy.starts_with('.'))
      std::fclose(std::fopen((diary_ + setting_.strategy).c_str(), "w"));
    if (setting_.strategy.starts_with('.')) return "it is wrong";
    if (setting_.strategy == "crash") std::raise(SIGKILL);
    while (setting_.strategy == "hang") pause();
    // A mate passes its check only while two others are in theirs.
    for (std::size_t checks = 0; setting_.strategy == "mate" && checks < 3; usleep(1000))
      checks = split(file_contents(diary_), '\n').size();
    if (setting_.strategy == "compiled" && !context_.store->find(scripted_kernel(), "sm_90a"))
      return "no kernel";
    return setting_.strategy == "wrong" ? "it is wrong" : "";
  }

  double time() override {
    note("time");
    const int times = ++times_[number()];
    if (setting_.strategy == "flaky" && times == 2) std::raise(SIGKILL);
    return glance() / (setting_.strategy == "lucky" && times == 1 ? 2 : 1);
  }

  double glance() override { return std::get<double>(setting_.values.at("US")); }

 private:
  i64 number() const { return std::get<i64>(setting_.values.at("N")); }

  void note(const char* call) const {
    const std::unique_ptr<std::FILE, int (*)(std::FILE*)> file(std::fopen(diary_.c_str(), "a"), std::fclose);
    std::fputs(text("{} {} {}\n", getpid(), call, number()).c_str(), file.get());
  }

  tuning::WorkerContext context_;
  std::string diary_;
  tuning::Setting setting_;
  std::map<i64, int> times_;
};

constexpr int trapped_count = 256;

Launch trapped_launch(const std::string& entry, int trap) {
  const std::string source = file_contents(repository_path("tests/tune/traps.cu"));
  return {{jit::Template::from_source({"traps.cu", source}, jit::find_builtin), entry, {{"TRAP", trap}}},
          {.block = {trapped_count}},
          [](const Call& call, Binding& binding) {
            binding.set_grid(1);
            binding.pass(call.data[0]);
            binding.pass(call.data[1]);
          }};
}

class Traps final : public Strategy {
 public:
  std::string_view name() const override { return "traps"; }
  std::string refusal() const override { return {}; }
  std::vector<TileAxis> axes() const override {
    return {{"TRAP", {faulting, endless, miscounting, half_writing, overrunning, uncompilable, honest}}};
  }
  double cost(TileValues& tile, Rejection /*reject*/) const override { return tile[0]; }
  Recipe recipe(const TileValues& tile) const override {
    return {{trapped_launch("twice", tile[0])}, 0, fixed_order(DType::f32)};
  }
};

class TrappedOp final : public Op {
 public:
  TrappedOp() : Op({}, {}) {
    signature_.add("input", Signature::input, DType::f32, {fixed(trapped_count)});
    signature_.add("output", Signature::output, DType::f32, {fixed(trapped_count)});
    signature_.finish({});
  }

  std::string_view name() const override { return "twice"; }
  Sku sku() const override { return {.op = "twice"}; }
  void write(Fields& /*fields*/) const override {}
  std::vector<std::unique_ptr<Strategy>> strategies(const Target& /*target*/) const override {
    std::vector<std::unique_ptr<Strategy>> all;
    all.push_back(std::make_unique<Traps>());
    return all;
  }
  Work work() const override { return {}; }
  Sample sample(std::size_t /*slot*/, const Sizes& /*sizes*/, std::uint64_t /*seed*/) const override {
    return {};
  }
  Launch reference(const PrecisionGuarantee& /*precision*/) const override {
    return trapped_launch("twice_reference", honest);
  }
};

}  // namespace

std::unique_ptr<tuning::Bench> open_scripted_bench(const tuning::WorkerContext& context,
                                                   const std::string& job) {
  return std::make_unique<ScriptedBench>(context, job);
}

jit::KernelSpec scripted_kernel() {
  return {
      jit::Template::from_source({"idle.cu", "extern \"C\" __global__ void idle() {}\n"}, jit::find_builtin),
      "idle",
      {}};
}

Problem trapped_problem() { return Access::problem(std::make_shared<TrappedOp>()); }

std::unique_ptr<tuning::Bench> open_trapped_bench(const tuning::WorkerContext& context,
                                                  const std::string& /*job*/) {
  return op_bench(context, trapped_problem());
}

}  // namespace kstamp::test
