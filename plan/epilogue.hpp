// Checking an epilogue, and stamping it.
#pragma once

#include <vector>

#include "jit/stamp.hpp"
#include "kstamp/epilogue.hpp"

namespace kstamp::detail {

inline constexpr std::size_t max_epilogue_steps = 16;

bool has_step(const std::vector<EpilogueStep>& epilogue, EpilogueStep::Kind kind);

/// Throws a `FieldError` for a wrong list.
void check_epilogue(const std::vector<EpilogueStep>& epilogue);

/// Appends EPILOGUE, a `step::List` of templates/common/steps.cuh, after the constants that it names.
void stamp_epilogue(const std::vector<EpilogueStep>& epilogue, std::vector<jit::Constant>& constants);

/// A step's name without its operand: `leaky_relu`.
inline std::string step_name(EpilogueStep::Kind kind) {
  const std::string words = to_string(EpilogueStep{kind});
  return words.substr(0, words.find('('));
}

}  // namespace kstamp::detail
