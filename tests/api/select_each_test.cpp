#include "kstamp/select_each.hpp"

#include <set>

#include "plan/access.hpp"
#include "plan/select.hpp"
#include "tests/cache/samples.hpp"
#include "tests/support/throws.hpp"

namespace kstamp::test {
namespace {

struct Offline {
  Runtime runtime(OnMiss on_miss = OnMiss::compile) const {
    return Runtime({.target = target, .cache_dir = scratch.path(), .on_miss = on_miss});
  }

  TemporaryFolder scratch;
  Target target = Target::named("h100");
};

TEST_CASE_FIXTURE(Offline, "each problem is reported once, with its own plan or error") {
  std::vector<Problem> problems;
  for (int i = 0; i < 24; ++i) {
    problems.push_back(Problem::from_json(small_conv(8 + i % 2, i == 5 ? R"("strategy": "no_such")" : "")));
  }
  const Runtime compiling = runtime();
  std::multiset<std::size_t> reported;
  std::set<std::string> keys;
  const auto report = [&](const Selection& selection) {
    reported.insert(selection.index);
    CHECK(selection.error.has_value() == (selection.index == 5));
    if (selection.error) return true;
    CHECK(selection.plan.value().problem().to_json() == problems[selection.index].to_json());
    for (const KernelInfo& kernel : selection.plan->kernels()) keys.insert(kernel.key);
    return true;
  };
  select_each(compiling, problems, report, {}, 4);
  CHECK((reported.size() == 24 && std::set(reported.begin(), reported.end()).size() == 24));
  CHECK(compiling.counters().compiled == keys.size());
}

TEST_CASE_FIXTURE(Offline, "a report that declines or throws stops the work") {
  const std::vector problems(100, Problem::from_json(small_conv(8)));
  const Runtime idle = runtime(OnMiss::fail);
  int reports = 0;
  select_each(
      idle, problems, [&](const Selection&) { return ++reports < 3; }, {}, 4);
  CHECK((3 <= reports && reports <= 6));
  const auto object = [](const Selection&) -> bool { throw Error(ErrorKind::cache, "enough"); };
  CHECK(throws(ErrorKind::cache, "enough", [&] { select_each(idle, problems, object, {}, 4); }));
  CHECK(idle.counters().misses <= 10);
  select_each(idle, {}, object);
}

TEST_CASE_FIXTURE(Offline, "no-compile mode takes any warmed kernel that is legal, and names a true miss") {
  const Problem problem = Problem::from_json(small_conv(8));
  std::vector<std::string> pins;
  Tile second_best;
  int seen = 0;
  detail::for_each_choice(detail::Access::op(problem), target, {}, [&](detail::Choice& choice) {
    second_best = choice.tile;
    return ++seen == 2;
  });
  REQUIRE(seen == 2);
  for (const auto& [name, value] : second_best) pins.push_back(text("\"{}\": {}", name, value));
  Plan::select(runtime(),
               Problem::from_json(small_conv(8, text(R"("batch": 64, "tile": {{{}}})", join(pins)))));

  const Runtime frozen = runtime(OnMiss::substitute);
  CHECK(Plan::select(frozen, problem).sku().tile == second_best);
  CHECK(frozen.counters().misses == 0);
  CHECK(throws(ErrorKind::not_cached, {"sm_90a", "conv", "kstamp warm"},
               [&] { Plan::select(frozen, Problem::from_json(small_conv(9))); }));
  CHECK(throws(ErrorKind::not_cached, "sm_90a", [&] { Plan::select(runtime(OnMiss::fail), problem); }));
}

}  // namespace
}  // namespace kstamp::test
