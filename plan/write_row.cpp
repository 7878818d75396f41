// Writes a descriptor as a workload row, or as the key of its tuning records. Fields come in the op's order,
// each in one spelling.
#include <algorithm>
#include <cmath>

#include "base/json.hpp"
#include "plan/functions.hpp"
#include "plan/op.hpp"

namespace kstamp::detail {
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
  if (step.constants.empty() || step.constants[0] == function->default_constant)
    return json::quoted(step.name);
  return json::Object().number(step.name, step.constants[0]).text();
}

void add_unless_empty(json::Object& parent, std::string_view name, const json::Object& member) {
  if (!member.empty()) parent.raw(name, member.text());
}

class RowWriter final : public Fields {
 public:
  /// With `sizes`, the values of the fields that are the op's sizes go there, and the row has only their
  /// count.
  RowWriter(const Op& op, const Pins& pins, std::vector<i64>* sizes) : op_(op), pins_(pins), sizes_(sizes) {}

  std::string write() {
    row_.string("op", op_.name());
    op_.write(*this);
    return row_.text();
  }

  void integer(std::string_view name, i64& value, Need /*need*/) override {
    if (!take_sizes(name, {&value, 1})) row_.integer(name, value);
  }

  void integer(std::string_view name, std::optional<i64>& value) override {
    if (value) integer(name, *value, optional);
  }

  void integers(std::string_view name, std::vector<i64>& values, Need /*need*/) override {
    if (values.empty() || take_sizes(name, values)) return;
    std::vector<std::optional<i64>> all(values.begin(), values.end());
    integers(name, all);
  }

  void integers(std::string_view name, std::vector<std::optional<i64>>& values) override {
    const auto spelled = [](const std::optional<i64>& value) { return value ? text("{}", *value) : "null"; };
    if (values.size() != 1) return add_list(name, values, spelled);
    if (values[0]) row_.integer(name, *values[0]);
  }

  void number(std::string_view name, double& value, Need /*need*/) override {
    if (std::isfinite(value)) {
      row_.number(name, value);
    } else {
      row_.string(name, std::isnan(value) ? "nan" : value > 0 ? "inf" : "-inf");
    }
  }

  void flag(std::string_view name, bool& value) override { row_.flag(name, value); }

  void words(std::string_view name, std::vector<std::string>& value) override {
    add_list(name, value, [](const std::string& word) { return json::quoted(lower_case(word)); });
  }

  void per_axis(std::string_view name, Dims& value, Need need, std::size_t /*least_rank*/) override {
    if ((!value.empty() || need == required) && !take_sizes(name, {value.begin(), value.size()}))
      row_.raw(name, to_string(value));
  }

  void shapes(std::string_view name, std::vector<Dims>& value) override {
    add_list(name, value, [](const Dims& shape) { return to_string(shape); });
  }

  void choice(std::string_view name, std::optional<int>& value, std::span<const Spelling> spellings,
              Need /*need*/) override {
    if (!value) return;
    const auto first = std::find_if(spellings.begin(), spellings.end(),
                                    [&](const Spelling& spelling) { return spelling.value == *value; });
    if (first == spellings.end()) reject_field(name, "has the value {}, which has no name", *value);
    row_.string(name, first->word);
  }

  void steps(std::string_view name, std::vector<EpilogueStep>& value) override {
    add_list(name, value, step_text);
  }

  void operands(std::string_view field, EpilogueOperands& value) override {
    json::Object all;
    for (const auto& [name, operand] : value) {
      json::Object declared;
      if (operand.per) declared.string("per", broadcast_spellings[static_cast<int>(*operand.per)].word);
      if (operand.dtype) declared.string("dtype", to_string(*operand.dtype));
      add_unless_empty(all, name, declared);
    }
    add_unless_empty(row_, field, all);
  }

  void common(std::string& /*strategy*/, Tile& /*tile*/, TensorLayouts& tensors) override {
    if (!pins_.strategy.empty()) row_.string("strategy", lower_case(pins_.strategy));

    json::Object constants;
    for (const auto& [name, value] : pins_.tile) constants.integer(name, value);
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
  bool take_sizes(std::string_view name, std::span<const i64> values) {
    const std::vector<SizeSpec>& all = op_.signature().sizes();
    const auto is_named = [&](const SizeSpec& size) { return size.name == name; };
    if (sizes_ == nullptr || std::none_of(all.begin(), all.end(), is_named)) return false;
    sizes_->insert(sizes_->end(), values.begin(), values.end());
    row_.integer(name, static_cast<i64>(values.size()));
    return true;
  }

  template <class Item, class Write>
  void add_list(std::string_view name, const std::vector<Item>& items, Write write) {
    std::vector<std::string> written(items.size());
    std::transform(items.begin(), items.end(), written.begin(), write);
    if (!items.empty()) row_.raw(name, json::list(written));
  }

  const Op& op_;
  const Pins& pins_;
  std::vector<i64>* sizes_;
  json::Object row_;
};

}  // namespace

std::string Op::row(const Pins& pins) const { return RowWriter(*this, pins, nullptr).write(); }

ProblemKey Op::key(const Pins& pins) const {
  ProblemKey key;
  key.family = RowWriter(*this, pins, &key.sizes).write();
  return key;
}

}  // namespace kstamp::detail
