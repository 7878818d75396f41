// Writes a descriptor as one line. Fields come in the op's order, each in one spelling.
#include <algorithm>

#include "api/workload/row.hpp"
#include "ops/custom/row.hpp"
#include "plan/access.hpp"
#include "plan/functions.hpp"
#include "plan/op.hpp"

namespace kstamp {
namespace detail {
namespace {

std::string step_text(const EpilogueStep& step) {
  const Function* function = find_function(step.name);
  if (function == nullptr) return json::Object().string(step.name, step.expression).text();
  if (!step.tensor.empty()) return json::Object().string(step.name, step.tensor).text();
  if (step.constants.size() > 1) {
    std::vector<std::string> numbers;
    for (const double constant : step.constants) numbers.push_back(text("{}", constant));
    return json::Object().raw(step.name, json::list(numbers)).text();
  }
  if (step.constants.empty() || step.constants[0] == function->default_constant) return json::quoted(step.name);
  return json::Object().number(step.name, step.constants[0]).text();
}

void add_unless_empty(json::Object& parent, std::string_view name, const json::Object& member) {
  if (!member.empty()) parent.raw(name, member.text());
}

class RowWriter final : public Fields {
 public:
  explicit RowWriter(json::Object& row) : row_(row) {}

  void integer(std::string_view name, i64& value, Need /*need*/) override { row_.integer(name, value); }

  void integer(std::string_view name, std::optional<i64>& value) override {
    if (value) row_.integer(name, *value);
  }

  void number(std::string_view name, double& value, Need /*need*/) override { row_.number(name, value); }

  void flag(std::string_view name, bool& value) override { row_.flag(name, value); }

  void words(std::string_view name, std::vector<std::string>& value) override {
    add_list(name, value, [](const std::string& word) { return json::quoted(lower_case(word)); });
  }

  void per_axis(std::string_view name, Dims& value, Need need, std::size_t /*least_rank*/) override {
    if (!value.empty() || need == required) row_.raw(name, to_string(value));
  }

  void choice(std::string_view name, std::optional<int>& value, std::span<const Spelling> spellings,
              Need /*need*/) override {
    if (!value) return;
    const auto first = std::find_if(spellings.begin(), spellings.end(),
                                    [&](const Spelling& spelling) { return spelling.value == *value; });
    if (first == spellings.end()) reject_field(name, "has the value {}, which has no name", *value);
    row_.string(name, first->word);
  }

  void epilogue(std::vector<EpilogueStep>& value) override { add_list("epilogue", value, step_text); }

  void operands(EpilogueOperands& value) override {
    json::Object all;
    for (const auto& [name, operand] : value) {
      json::Object declared;
      if (operand.per) declared.string("per", broadcast_spellings[static_cast<int>(*operand.per)].word);
      if (operand.dtype) declared.string("dtype", to_string(*operand.dtype));
      add_unless_empty(all, name, declared);
    }
    add_unless_empty(row_, "operands", all);
  }

  void common(std::string& strategy, Tile& tile, TensorLayouts& tensors) override {
    if (!strategy.empty()) row_.string("strategy", lower_case(strategy));

    json::Object constants;
    for (const auto& [name, value] : tile) constants.integer(name, value);
    add_unless_empty(row_, "tile", constants);

    json::Object layouts;
    for (const auto& [name, layout] : tensors) {
      json::Object promise;
      if (!layout.strides.empty()) promise.raw("strides", to_string(layout.strides));
      if (layout.align != TensorLayout{}.align) promise.integer("align", layout.align);
      add_unless_empty(layouts, name, promise);
    }
    add_unless_empty(row_, "tensors", layouts);
  }

 private:
  template <class Item, class Write>
  void add_list(std::string_view name, const std::vector<Item>& items, Write write) {
    std::vector<std::string> written(items.size());
    std::transform(items.begin(), items.end(), written.begin(), write);
    if (!items.empty()) row_.raw(name, json::list(written));
  }

  json::Object& row_;
};

}  // namespace
}  // namespace detail

std::string Problem::to_json() const {
  if (op() == detail::custom::op_name) return detail::custom::row_of(*this);
  const detail::Op& op = detail::Access::op(*this);
  json::Object row;
  row.string("op", op.name());
  detail::RowWriter writer(row);
  op.write(writer);
  return row.text();
}

}  // namespace kstamp
