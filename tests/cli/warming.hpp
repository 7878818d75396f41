// A cold cache and a small workload, for the tests of `kstamp warm` and `kstamp cache`.
#pragma once

#include <doctest/doctest.h>
#include <nlohmann/json.hpp>

#include "tests/cache/samples.hpp"
#include "tests/support/command.hpp"
#include "tests/support/environment.hpp"

namespace kstamp::test {

struct Warming {
  std::string workload_of(int kernels) const {
    std::string rows;
    for (int i = 0; i < kernels; ++i) rows += small_conv(8 + i) + '\n';
    return scratch.write(text("{}.jsonl", kernels), rows);
  }

  static Finished warm(const std::string& file, std::vector<std::string> more = {}) {
    more.insert(more.begin(), {"warm", "--target", "h100", file, "--json"});
    return run_command(more);
  }

  /// The named integers of the command's JSON, with spaces between.
  static std::string counts(const Finished& finished, std::initializer_list<std::string_view> keys) {
    const json::Value result = finished.json();
    std::vector<std::string> values;
    for (const std::string_view key : keys)
      values.push_back(json::to_line(result.value(std::string(key), json::Value())));
    return join(values, " ");
  }

  static std::string counts(const Finished& warmed) {
    return counts(warmed, {"problems", "kernels", "compiled", "cached", "failed"});
  }

  TemporaryFolder scratch;
  std::string root = scratch / "cache";
  ScopedVariable folder{"KSTAMP_CACHE_DIR", root};
};

}  // namespace kstamp::test
