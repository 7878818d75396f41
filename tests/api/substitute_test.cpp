// No-compile mode: whatever was warmed serves every problem for which it is legal.
#include "cache/entry.hpp"
#include "jit/kernel_key.hpp"
#include "jit/nvrtc.hpp"
#include "kstamp/workload.hpp"
#include "plan/access.hpp"
#include "plan/select.hpp"
#include "tests/cache/samples.hpp"
#include "tests/conv/problems.hpp"
#include "tests/support/repository.hpp"
#include "tests/support/throws.hpp"

namespace kstamp::test {
namespace {

struct Frozen {
  /// Files a stand-in for each kernel of the first choice, since nothing here loads a cubin.
  Tile warm(const Problem& problem) const {
    const detail::Choice choice = detail::first_choice(detail::Access::op(problem), target);
    for (const detail::Launch& launch : choice.recipe.launches) {
      const std::string words = target.architecture() + ' ' + describe(launch.kernel);
      const cache::Name name{key_of(launch.kernel, words, jit::settings_digest(jit::common_options)), 1};
      cache::Folder(scratch.path()).write(name, cache::encode({name, words, "", "cubin"}));
    }
    return choice.tile;
  }

  Runtime runtime() const {
    return Runtime({.target = target, .cache_dir = scratch.path(), .on_miss = OnMiss::substitute});
  }

  Target target = Target::named("h100");
  TemporaryFolder scratch{};
};

/// The problem with every size that is only an upper bound set to `size`.
Problem resized(const Problem& problem, int size) {
  std::string row = problem.to_json();
  for (const char* name : {"batch", "num_rois", "num_bags", "total_indices"}) {
    const std::string label = text("\"{}\": ", name);
    const std::size_t at = row.find(label);
    if (at == row.npos) continue;
    const std::size_t last_item = row[at + label.size()] == '[' ? row.find(']', at) : at;
    row.replace(at, row.find(',', last_item) - at, label + std::to_string(size));
  }
  return Problem::from_json(row);
}

TEST_CASE("a kernel warmed for one batch serves any other") {
  for (const char* suite :
       {"resnet50", "yolov8s_nchw_f32", "grouped", "embedding_bag", "roi", "resnet50_backward",
        "embedding_bag_backward", "roi_backward", "embedding_tables"}) {
    const std::vector<WorkloadRow> rows = read_workload(repository_path(text("workloads/{}.jsonl", suite)));
    for (std::size_t i = 0; i < rows.size(); i += 1 + rows.size() / 10) {
      for (const char* gpu : {"h100", "l4"}) {
        for (const auto& sizes : {std::pair{64, 1}, {1, 64}}) {
          INFO(rows[i].name, " on ", std::string(gpu), ", warmed for ", sizes.first);
          const Frozen frozen{Target::named(gpu)};
          frozen.warm(resized(rows[i].problem, sizes.first));
          CHECK_NOTHROW(Plan::select(frozen.runtime(), resized(rows[i].problem, sizes.second)));
        }
      }
    }
  }
}

TEST_CASE("a convolution's gradient of any shape, warmed for one batch, serves any other") {
  Random random(7);
  for (int left = 40; left > 0; --left) {
    const ConvDescriptor forward = random_conv(random, {.most_pixels = random.among<i64>({1, 300, 5000})});
    const Problem problem = left % 2 == 0 ? Problem(data_gradient(forward)) : weight_gradient(forward);
    const std::pair<int, int> batches = random.among({std::pair{64, 1}, {1, 64}, {3, 1000}});
    const Frozen frozen{Target::named(random.among({"h100", "l4"}))};
    INFO(problem.to_json(), " on ", frozen.target.name, ", warmed for ", batches.first);
    frozen.warm(resized(problem, batches.first));
    CHECK_NOTHROW(Plan::select(frozen.runtime(), resized(problem, batches.second)));
  }
}

TEST_CASE_FIXTURE(Frozen,
                  "a warmed tile that no strategy lists serves, but never against a pin or a preference") {
  const Tile odd =
      warm(Problem::from_json(small_conv(8, R"("strategy": "direct_tiled", "tile": {"BLOCK_OW": 16})")));
  const Runtime frozen = runtime();
  const Problem plain = Problem::from_json(small_conv(8));
  CHECK(Plan::select(frozen, plain).sku().tile == odd);
  CHECK(throws(ErrorKind::not_cached, "SKU",
               [&] { Plan::select(frozen, plain, {.strategy = "gemm_sync_mma"}); }));
  for (const std::string& row :
       {small_conv(9), small_conv(8, R"("strategy": "direct_tiled", "tile": {"BLOCK_OW": 32})")}) {
    CHECK(throws(ErrorKind::not_cached, "SKU", [&] { Plan::select(frozen, Problem::from_json(row)); }));
  }
}

}  // namespace
}  // namespace kstamp::test
