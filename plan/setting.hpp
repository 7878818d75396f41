// Settings and outcomes as text.
#pragma once

#include <optional>
#include <string>

#include "base/json.hpp"
#include "kstamp/tune.hpp"

namespace kstamp::tuning {

/// What names a candidate: to the worker, in the trial log and in a record. Floats are finite.
struct Setting {
  std::string strategy{};  ///< May be empty.
  TuneValues values{};

  friend bool operator==(const Setting&, const Setting&) = default;
};

/// A float always has a point or an exponent, so it reads back as a float.
std::string to_json(const TuneValue& value);
std::string to_json(const TuneValues& values);
/// As `BLOCK_M=128 T=float`.
std::string to_words(const TuneValues& values);

/// Adds the members `strategy` and `tile`, which `read_setting` reads.
json::Object& write_setting(json::Object& object, const Setting& setting);
Setting read_setting(const json::Value& object);

std::optional<Trial::Outcome> outcome_named(std::string_view name);

}  // namespace kstamp::tuning
