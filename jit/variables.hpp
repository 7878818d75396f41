// The `__constant__` and `__device__` variables of a cubin.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace kstamp::jit {

struct Variable {
  std::string name;    ///< As C++ names it from the end of its file: `table`, `blas::count`, `scale<float>`.
  std::string symbol;  ///< As the driver knows it.
  std::size_t bytes = 0;
  bool is_constant = false;
};

std::vector<Variable> variables_of(std::string_view cubin);

}  // namespace kstamp::jit
