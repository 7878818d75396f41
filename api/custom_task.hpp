// A custom workload row as a task of the tuner.
#pragma once

#include "plan/access.hpp"
#include "tune/task.hpp"

namespace kstamp::detail::custom {

struct RowState;

enum class Outputs { checked, ignored };

/// It reads the row's .npy files. Throws where the row lacks what a run needs.
tuning::Task row_task(const RuntimeState& runtime, const RowState& row, Outputs outputs = Outputs::checked);

}  // namespace kstamp::detail::custom
