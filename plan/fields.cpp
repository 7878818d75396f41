#include "plan/fields.hpp"

namespace kstamp::detail {
namespace {

std::vector<Spelling> dtype_spellings(bool of_integers) {
  std::vector<Spelling> spellings;
  for (const DTypeInfo& info : dtype_table) {
    for (const std::string_view name : info.names) {
      if (!name.empty() && is_integer(info.dtype) == of_integers) spellings.emplace_back(name, info.dtype);
    }
  }
  return spellings;
}

}  // namespace

std::span<const Spelling> float_spellings() {
  static const std::vector<Spelling> spellings = dtype_spellings(false);
  return spellings;
}

std::span<const Spelling> integer_spellings() {
  static const std::vector<Spelling> spellings = dtype_spellings(true);
  return spellings;
}

}  // namespace kstamp::detail
