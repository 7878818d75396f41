#include "api/workload/record_problem.hpp"

#include "api/workload/row.hpp"
#include "base/text.hpp"
#include "ops/custom/row.hpp"
#include "plan/access.hpp"
#include "plan/record_file.hpp"

namespace kstamp::detail {

ProblemKey read_record_problem(const std::string& problem) {
  using Type = json::Value::Type;
  json::Value row = tuning::parse_object(problem);
  const json::Value* op = row.find("op");
  if (op == nullptr || lower_case(op->string) != custom::op_name) {
    const Problem read = read_problem(std::move(row));
    return Access::op(read).key(Access::op(read).pins());
  }

  // This is no workload row: it names a template by its digest, and the file need not be on this machine.
  for (const char* name : {"template", "source", "entry"}) tuning::member(row, name, Type::string);
  for (const char* name : {"fixed", "sizes"}) {
    if (row.find(name) == nullptr) row.items.push_back({.type = Type::object, .key = name});
  }
  std::erase_if(row.items, [](const json::Value& member) { return member.key == "op"; });
  row.items.push_back({.type = Type::string, .key = "op", .string = std::string(custom::op_name)});
  return {tuning::canonical_key(tuning::text_of(row))};
}

}  // namespace kstamp::detail
