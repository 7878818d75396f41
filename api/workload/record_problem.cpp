#include "api/workload/record_problem.hpp"

#include <nlohmann/json.hpp>

#include "api/workload/row.hpp"
#include "base/text.hpp"
#include "ops/custom/row.hpp"
#include "plan/access.hpp"
#include "plan/record_file.hpp"

namespace kstamp::detail {

ProblemKey read_record_problem(const std::string& problem) {
  json::Value row = json::parse_object(problem);
  const json::Value* op = json::find(row, "op");
  if (op == nullptr || !op->is_string() || lower_case(op->get<std::string>()) != custom::op_name) {
    const Problem read = read_problem(std::move(row));
    return Access::op(read).key(Access::op(read).pins());
  }

  // This is no workload row: it names a template by its digest, and the file need not be on this machine.
  for (const char* name : {"template", "source", "entry"}) json::member(row, name, "string");
  for (const char* name : {"fixed", "sizes"}) row.emplace(name, json::Value::object());
  row["op"] = custom::op_name;
  return {tuning::canonical_key(json::to_line(row))};
}

}  // namespace kstamp::detail
