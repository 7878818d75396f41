// Lets a step write its result over a value that nothing reads later.
#pragma once

#include "graph/program.hpp"

namespace kstamp::graph {

/// Gives such a result the buffer of that value, which leaves its own unused. Where the value's other readers
/// are ready and write less than it holds, they move before the step. The lifetimes are not yet known.
void work_in_place(Program& program);

}  // namespace kstamp::graph
