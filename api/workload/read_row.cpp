// Fills a descriptor in from one JSON object.
#include <algorithm>
#include <cmath>
#include <limits>

#include "api/workload/axis_shorthand.hpp"
#include "api/workload/custom_launch.hpp"
#include "api/workload/field.hpp"
#include "api/workload/row.hpp"
#include "base/json_document.hpp"
#include "base/printable.hpp"
#include "ops/custom/row.hpp"
#include "plan/epilogue.hpp"
#include "plan/op.hpp"

namespace kstamp::detail {
namespace {

using json::Value;
using Names = std::vector<std::string>;

EpilogueStep read_step(const Field& step) {
  static const Names names = step_names();
  const Value& value = step.value();
  const bool has_argument = value.is_object() && value.size() == 1;
  if (!has_argument && !value.is_string()) {
    step.must_be(R"(a list of steps, each a name such as "relu" or one pair such as {"leaky_relu": 0.1})");
  }
  EpilogueStep read{names[step.index_of(has_argument ? value.begin().key() : step.string(), names)]};
  const Function* function = find_function(read.name);
  if (!has_argument) {
    if (function == nullptr) step.must_be(R"({"expr": "..."}, with an expression in x)");
    if (function->default_constant) read.constants = {*function->default_constant};
    if (read.constants.size() != function->constants)
      step.must_be(text(R"({{"{}": [...]}}, with {} numbers)", read.name, function->constants));
    return read;
  }
  const Field argument = step.member(value.begin().key());
  if (function == nullptr) return expr(argument.string());
  if (function->tensors.size() == 1) return read.of(argument.string());
  if (function->constants == 0)
    step.reject(text(R"("{1}" step "{0}" takes no value. Write "{0}" alone.)", read.name, step.name()));
  for (const Field& constant : argument.items()) read.constants.push_back(constant.number());
  return read;
}

EpilogueOperand read_operand(const Field& tensor) {
  EpilogueOperand operand;
  for (const Field& field : tensor.members(R"(an object such as {"per": "channel", "dtype": "f32"})")) {
    if (field.key() == "per") {
      operand.per = static_cast<Broadcast>(read_choice(field, broadcast_spellings));
    } else if (field.key() == "dtype") {
      operand.dtype = static_cast<DType>(read_choice(field, float_spellings()));
    } else {
      field.reject_unknown({"per", "dtype"});
    }
  }
  return operand;
}

class RowReader final : public Fields {
 public:
  explicit RowReader(const json::Document& row) : row_(row) {}

  /// Notes that the row may have this field.
  std::optional<Field> take(std::string_view name, Need need = optional) {
    known_.emplace_back(name);
    if (std::optional<Field> field = row_.find(known_.back())) return field;
    if (need == required) missing_.push_back(json::quoted(name));
    return std::nullopt;
  }

  OpFields fields_taken() const { return {known_, fixed_rank_}; }

  /// An unknown field comes first: it is often the missing one, misspelt.
  void finish(std::string_view op) const {
    for (const auto& [key, value] : row_.value().items()) {
      if (std::find(known_.begin(), known_.end(), key) == known_.end())
        row_.member(key).reject_unknown(known_, advice_on_field(op, key));
    }
    if (missing_.empty()) return;
    row_.reject(text("{} {} missing.", join(missing_), missing_.size() == 1 ? "is" : "are"));
  }

  void integer(std::string_view name, i64& value, Need need) override {
    if (const auto field = take(name, need)) value = field->integer();
  }

  void integer(std::string_view name, std::optional<i64>& value) override {
    if (const auto field = take(name)) value = field->integer();
  }

  void integers(std::string_view name, std::vector<i64>& values, Need need) override {
    const auto field = take(name, need);
    if (!field) return;
    for (const Field& item : field->items()) values.push_back(item.integer());
  }

  void integers(std::string_view name, std::vector<std::optional<i64>>& values) override {
    const auto field = take(name);
    if (!field) return;
    for (const Field& item : field->items())
      values.push_back(item.value().is_null() ? std::nullopt : std::optional(item.integer()));
  }

  void number(std::string_view name, double& value, Need need) override {
    const auto field = take(name, need);
    if (!field) return;
    // JSON has no number for these.
    constexpr double infinity = std::numeric_limits<double>::infinity();
    value = field->value() == "inf"    ? infinity
            : field->value() == "-inf" ? -infinity
            : field->value() == "nan"  ? std::numeric_limits<double>::quiet_NaN()
                                       : field->number();
  }

  void flag(std::string_view name, bool& value) override {
    if (const auto field = take(name)) value = field->flag();
  }

  void words(std::string_view name, std::vector<std::string>& value) override {
    const auto field = take(name);
    if (!field) return;
    value.clear();
    for (const Field& word : field->items()) value.push_back(lower_case(word.string()));
  }

  void per_axis(std::string_view name, Dims& value, Need need, std::size_t least_rank) override {
    if (least_rank > 1) fixed_rank_ = least_rank;
    const auto field = take(name, need);
    if (!field) return;
    value = field->dims();
    if (field->value().is_array()) return;
    while (value.size() < least_rank) value.push_back(value[0]);
  }

  void shapes(std::string_view name, std::vector<Dims>& value) override {
    const auto field = take(name, required);
    if (!field) return;
    for (const Field& shape : field->items()) value.push_back(shape.dims());
  }

  void choice(std::string_view name, std::optional<int>& value, std::span<const Spelling> spellings,
              Need need) override {
    if (const auto field = take(name, need)) value = read_choice(*field, spellings);
  }

  void steps(std::string_view name, std::vector<EpilogueStep>& value) override {
    const auto field = take(name);
    if (!field) return;
    value.clear();
    for (const Field& step : field->items()) value.push_back(read_step(step));
  }

  void operands(std::string_view name, EpilogueOperands& value) override {
    const auto field = take(name);
    if (!field) return;
    for (const Field& tensor : field->members(R"(an object such as {"gamma": {"per": "channel"}})"))
      value[tensor.key()] = read_operand(tensor);
  }

  void common(std::string& strategy, Tile& tile, TensorLayouts& tensors) override {
    if (const auto field = take("strategy")) strategy = lower_case(field->string());
    if (const auto field = take("tile")) {
      for (const Field& constant : field->members(R"(an object such as {"BLOCK_N": 64})")) {
        tile[constant.key()] = constant.integer();
      }
    }
    if (const auto field = take("tensors")) tensors = read_tensor_layouts(*field);
  }

 private:
  const Field row_;
  Names known_;
  Names missing_;
  std::size_t fixed_rank_ = 0;
};

/// The op reads an empty row, and is stopped before it checks its descriptor.
OpFields list_fields_of(const OpEntry& entry) {
  struct Listed : std::exception {};
  const json::Document empty(Value::object());
  RowReader reader(empty);
  try {
    entry.read(reader, [] { throw Listed(); });
  } catch (const Listed&) {
    return reader.fields_taken();
  }
  return {};
}

const OpFields& fields_of(const OpEntry& entry) {
  static const auto& all = *[] {
    auto* listed = new std::vector<OpFields>;
    for (const OpEntry& op : registered_ops()) listed->push_back(list_fields_of(op));
    return listed;
  }();
  return all[static_cast<std::size_t>(&entry - registered_ops().data())];
}

void check_version(const Field& field) {
  const i64 version = field.integer();
  if (version < 1) field.must_be("1 or more");
  if (version <= workload_version) return;
  field.reject(text("\"version\" is {}, but this kstamp reads workloads up to version {}. Upgrade kstamp.",
                    version, workload_version),
               ErrorKind::unsupported);
}

/// Null for a custom row.
const OpEntry* find_op(const Field& row, const std::optional<Field>& field) {
  Names registered;
  for (const OpEntry& entry : registered_ops()) registered.emplace_back(entry.name);
  registered.emplace_back(custom::op_name);
  if (!field) {
    constexpr std::string_view names_for_op[] = {"op", "ops", "op_name", "op_type", "operation", "operator"};
    // With no op the other fields cannot be judged, but a misspelt "op" can.
    for (const auto& [key, value] : row.value().items()) {
      if (key != "op" && std::ranges::count(names_for_op, lower_case(key)) > 0) {
        row.member(key).reject(text("unknown field {}. Did you mean \"op\"?", json::excerpt(key)));
      }
    }
    row.reject(text("\"op\" is missing. It is one of: {}.", join(registered)));
  }
  const std::size_t index = field->index_of(field->string(), registered);
  return index < registered_ops().size() ? &registered_ops()[index] : nullptr;
}

void check_custom_fields(RowReader& reader) {
  for (const char* name : {"template", "entry"}) reader.take(name, Fields::required);
  for (const char* name : {"tile", "defines", "options", "include_folders", "sizes", "constraints"})
    reader.take(name);
  for (const char* name : custom::launch_fields) reader.take(name);
  reader.finish(custom::op_name);
}

void reject_repeated_keys(const json::Document& row) {
  if (!row.first_repeat) return;
  const auto& [name, line, first, second] = *row.first_repeat;
  throw json::LineError(
      ErrorKind::invalid_problem, line,
      text("{} is given twice, as {} and as {}. Keep one.", json::excerpt(name), first, second));
}

/// `field` is a name such as `tensors.input.align`.
i64 line_of_field(const json::Document& row, std::string_view field) {
  const std::vector<std::string_view> keys = split(field, '.');
  json::Path path(keys.begin(), keys.end());
  // Messages count a kernel's arguments from 1.
  if (path.size() > 1 && path[0] == "arguments") path[1] = std::to_string(std::atoi(path[1].c_str()) - 1);
  return row.line_of(path);
}

}  // namespace

std::vector<WorkloadRow> read_row(json::Document row, const std::string& folder,
                                  custom::RowReader& custom_rows) {
  constexpr std::size_t longest_message = 600;
  std::string_view op;
  std::string name;
  const auto located = [&](const Error& error, i64 line) {
    const std::string subject = name.empty() ? std::string(op)
                                : op.empty() ? json::excerpt(name)
                                             : text("{} {}", op, json::excerpt(name));
    // The message may hold text of the row, such as a template's path.
    return json::LineError(
        error.kind(), line,
        subject + (subject.empty() ? "" : ": ") + printable(error.what(), longest_message));
  };
  try {
    RowReader reader(row);
    // First, since a later version may mean something else by any other field.
    if (const auto field = reader.take("version")) check_version(*field);
    if (const auto field = reader.take("name")) name = field->string();
    const OpEntry* entry = find_op(Field(row), reader.take("op"));
    op = entry != nullptr ? entry->name : custom::op_name;
    reject_repeated_keys(row);
    i64 count = 1;
    if (const auto field = reader.take("count")) {
      count = field->integer();
      if (count < 0) field->must_be("0 or more");
    }
    if (entry != nullptr) {
      const OpFields& fields = fields_of(*entry);
      expand_axis_shorthand(row, fields, replace_synonyms(row, fields));
      return {{entry->read(reader, [&] { reader.finish(op); }), name, count, "", row.line_of()}};
    }
    check_custom_fields(reader);
    std::vector<WorkloadRow> rows;
    for (const Problem& problem : custom_rows.read(row, folder))
      rows.push_back({problem, name, count, "", row.line_of()});
    return rows;
  } catch (const json::LineError& error) {
    throw located(error, error.line());
  } catch (const FieldError& error) {
    throw located(error, line_of_field(row, error.field()));
  } catch (const Error& error) {
    throw located(error, row.line_of());
  }
}

Problem read_problem(Value row) {
  custom::RowReader unused;
  return read_row(json::Document(std::move(row)), {}, unused).front().problem;
}

}  // namespace kstamp::detail
