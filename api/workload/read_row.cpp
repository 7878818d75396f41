// Fills a descriptor in from one JSON object.
#include <algorithm>
#include <cmath>

#include "api/workload/conv_shorthand.hpp"
#include "api/workload/row.hpp"
#include "base/printable.hpp"
#include "ops/custom/row.hpp"
#include "plan/epilogue.hpp"
#include "plan/op.hpp"

namespace kstamp::detail {
namespace {

using json::Value;
using Type = Value::Type;
using Names = std::vector<std::string>;

[[noreturn]] void reject_at(const Value& where, const std::string& message,
                            ErrorKind kind = ErrorKind::invalid_problem) {
  throw json::LineError(kind, where.line, message);
}

std::string advice_or_suggestion(std::string_view advice, std::string_view given, const Names& valid) {
  return advice.empty() ? suggest(given, valid) : std::string(advice);
}

/// A value, and the name of its field in messages: `tensors.input.align`.
class Field {
 public:
  Field(const Value& value, std::string path) : value_(value), path_(std::move(path)) {}

  const Value& value() const { return value_; }
  Field member(const Value& member) const { return {member, path_ + "." + member.key}; }

  [[noreturn]] void must_be(std::string_view wanted) const {
    reject_at(value_, text("{} must be {}, not {}.", json::excerpt(path_), wanted, json::describe(value_)));
  }

  i64 integer() const {
    if (value_.whole) return *value_.whole;
    must_be(std::abs(value_.number) >= 0x1p53 ? "an integer of at most 64 bits, in digits"
                                              : "a whole number");
  }

  double number() const { return of(Type::number, "a number").number; }
  bool flag() const { return of(Type::flag, "true or false").flag; }
  const std::string& string() const { return of(Type::string, "a string").string; }

  /// A list's items; any other value stands for a list of one.
  std::vector<Field> items() const {
    if (value_.type != Type::list) return {*this};
    std::vector<Field> items;
    for (const Value& item : value_.items) items.emplace_back(item, path_);
    return items;
  }

  /// An object's members, less those that are null.
  std::vector<Field> members(std::string_view wanted) const {
    std::vector<Field> members;
    for (const Value& item : of(Type::object, wanted).items) {
      if (item.type != Type::null) members.push_back(member(item));
    }
    return members;
  }

  Dims dims() const {
    const std::vector<Field> values = items();
    if (values.size() > Dims::max_rank) {
      reject_at(value_, text("{} has {} values, but no tensor has more than {} axes.", json::excerpt(path_),
                             values.size(), Dims::max_rank));
    }
    Dims dims;
    for (const Field& item : values) dims.push_back(item.integer());
    return dims;
  }

  /// The position of `word` among `valid`, in any letter case.
  std::size_t index_of(const std::string& word, const Names& valid) const {
    const auto found = std::find(valid.begin(), valid.end(), lower_case(word));
    if (found != valid.end()) return static_cast<std::size_t>(found - valid.begin());
    reject_at(value_, text("{} cannot be {}. {}", json::excerpt(path_), json::excerpt(word),
                           advice_or_suggestion(advice_on_value(path_, word), word, valid)));
  }

  [[noreturn]] void reject_unknown(const Names& valid, std::string_view advice = {}) const {
    reject_at(value_, text("unknown field {}. {}", json::excerpt(path_),
                           advice_or_suggestion(advice, value_.key, valid)));
  }

  void reject_repeated_keys() const {
    for (const Value& item : value_.items) {
      const Field field = value_.type == Type::list ? Field(item, path_)
                          : path_.empty()           ? Field(item, item.key)
                                                    : member(item);
      const Value* first = value_.find(item.key);
      if (first != nullptr && first != &item) {
        reject_at(item, text("{} is given twice, as {} and as {}. Keep one.", json::excerpt(field.path_),
                             json::describe(*first), json::describe(item)));
      }
      field.reject_repeated_keys();
    }
  }

 private:
  const Value& of(Type type, std::string_view wanted) const {
    if (value_.type != type) must_be(wanted);
    return value_;
  }

  const Value& value_;
  std::string path_;
};

EpilogueStep read_step(const Field& step) {
  static const Names names = step_names();
  const Value& value = step.value();
  const bool has_argument = value.type == Type::object && value.items.size() == 1;
  if (!has_argument && value.type != Type::string) {
    step.must_be(R"(a list of steps, each a name such as "relu" or one pair such as {"leaky_relu": 0.1})");
  }
  EpilogueStep read{names[step.index_of(has_argument ? value.items.front().key : value.string, names)]};
  const Function* function = find_function(read.name);
  if (!has_argument) {
    if (function == nullptr) step.must_be(R"({"expr": "..."}, with an expression in x)");
    if (function->default_constant) read.constants = {*function->default_constant};
    if (read.constants.size() != function->constants)
      step.must_be(text(R"({{"{}": [...]}}, with {} numbers)", read.name, function->constants));
    return read;
  }
  const Field argument = step.member(value.items.front());
  if (function == nullptr) return expr(argument.string());
  if (function->tensors.size() == 1) return read.of(argument.string());
  if (function->constants == 0)
    reject_at(value, text(R"("epilogue" step "{0}" takes no value. Write "{0}" alone.)", read.name));
  for (const Field& constant : argument.items()) read.constants.push_back(constant.number());
  return read;
}

int read_choice(const Field& field, std::span<const Spelling> spellings) {
  Names valid;
  for (const Spelling& spelling : spellings) valid.emplace_back(spelling.word);
  return spellings[field.index_of(field.string(), valid)].value;
}

EpilogueOperand read_operand(const Field& tensor) {
  EpilogueOperand operand;
  for (const Field& field : tensor.members(R"(an object such as {"per": "channel", "dtype": "f32"})")) {
    if (field.value().key == "per") {
      operand.per = static_cast<Broadcast>(read_choice(field, broadcast_spellings));
    } else if (field.value().key == "dtype") {
      operand.dtype = static_cast<DType>(read_choice(field, float_spellings()));
    } else {
      field.reject_unknown({"per", "dtype"});
    }
  }
  return operand;
}

TensorLayout read_tensor_layout(const Field& tensor) {
  TensorLayout layout;
  for (const Field& field : tensor.members(R"(an object such as {"strides": [64, 1], "align": 2})")) {
    if (field.value().key == "strides") {
      layout.strides = field.dims();
    } else if (field.value().key == "align") {
      layout.align = field.integer();
    } else {
      field.reject_unknown({"strides", "align"});
    }
  }
  return layout;
}

class RowReader final : public Fields {
 public:
  explicit RowReader(const Value& row) : row_(row) {}

  /// Notes that the row may have this field. A null, as a script writes for "none", counts as absent.
  std::optional<Field> take(std::string_view name, Need need = optional) {
    known_.emplace_back(name);
    const Value* value = row_.find(name);
    if (value != nullptr && value->type != Type::null) return Field(*value, known_.back());
    if (need == required) missing_.push_back(json::quoted(name));
    return std::nullopt;
  }

  /// An unknown field comes first: it is often the missing one, misspelt.
  void finish(std::string_view op) const {
    for (const Value& member : row_.items) {
      if (std::find(known_.begin(), known_.end(), member.key) == known_.end()) {
        Field(member, member.key).reject_unknown(known_, advice_on_field(op, member.key));
      }
    }
    if (missing_.empty()) return;
    reject_at(row_, text("{} {} missing.", join(missing_), missing_.size() == 1 ? "is" : "are"));
  }

  void integer(std::string_view name, i64& value, Need need) override {
    if (const auto field = take(name, need)) value = field->integer();
  }

  void integer(std::string_view name, std::optional<i64>& value) override {
    if (const auto field = take(name)) value = field->integer();
  }

  void number(std::string_view name, double& value, Need need) override {
    if (const auto field = take(name, need)) value = field->number();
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
    const auto field = take(name, need);
    if (!field) return;
    value = field->dims();
    if (field->value().type == Type::list) return;
    while (value.size() < least_rank) value.push_back(value[0]);
  }

  void choice(std::string_view name, std::optional<int>& value, std::span<const Spelling> spellings,
              Need need) override {
    if (const auto field = take(name, need)) value = read_choice(*field, spellings);
  }

  void epilogue(std::vector<EpilogueStep>& value) override {
    const auto field = take("epilogue");
    if (!field) return;
    value.clear();
    for (const Field& step : field->items()) value.push_back(read_step(step));
  }

  void operands(EpilogueOperands& value) override {
    const auto field = take("operands");
    if (!field) return;
    for (const Field& tensor : field->members(R"(an object such as {"gamma": {"per": "channel"}})"))
      value[tensor.value().key] = read_operand(tensor);
  }

  void common(std::string& strategy, Tile& tile, TensorLayouts& tensors) override {
    if (const auto field = take("strategy")) strategy = lower_case(field->string());
    if (const auto field = take("tile")) {
      for (const Field& constant : field->members(R"(an object such as {"BLOCK_N": 64})")) {
        tile[constant.value().key] = constant.integer();
      }
    }
    if (const auto field = take("tensors")) {
      for (const Field& tensor : field->members(R"(an object such as {"input": {"align": 2}})")) {
        tensors[tensor.value().key] = read_tensor_layout(tensor);
      }
    }
  }

 private:
  const Value& row_;
  Names known_;
  Names missing_;
};

void check_version(const Field& field) {
  const i64 version = field.integer();
  if (version < 1) field.must_be("1 or more");
  if (version <= workload_version) return;
  reject_at(field.value(),
            text("\"version\" is {}, but this kstamp reads workloads up to version {}. Upgrade kstamp.",
                 version, workload_version),
            ErrorKind::unsupported);
}

/// Null for a custom row.
const OpEntry* find_op(const Value& row, const std::optional<Field>& field) {
  Names registered;
  for (const OpEntry& entry : registered_ops()) registered.emplace_back(entry.name);
  registered.emplace_back(custom::op_name);
  if (!field) {
    constexpr std::string_view names_for_op[] = {"op", "ops", "op_name", "op_type", "operation", "operator"};
    // With no op the other fields cannot be judged, but a misspelt "op" can.
    for (const Value& member : row.items) {
      if (member.key != "op" && std::ranges::count(names_for_op, lower_case(member.key)) > 0) {
        reject_at(member, text("unknown field {}. Did you mean \"op\"?", json::excerpt(member.key)));
      }
    }
    reject_at(row, text("\"op\" is missing. It is one of: {}.", join(registered)));
  }
  const std::size_t index = field->index_of(field->string(), registered);
  return index < registered_ops().size() ? &registered_ops()[index] : nullptr;
}

void check_custom_fields(RowReader& reader) {
  for (const char* name : {"template", "entry"}) reader.take(name, Fields::required);
  for (const char* name : {"tile", "include_folders"}) reader.take(name);
  reader.finish(custom::op_name);
}

/// The line of a field such as `tensors.input.align`, or of as much of that path as the row has.
i64 line_of(const Value& parent, std::string_view path) {
  const std::size_t dot = path.find('.');
  const Value* member = parent.find(path.substr(0, dot));
  if (member == nullptr) return parent.line;
  return dot == std::string_view::npos ? member->line : line_of(*member, path.substr(dot + 1));
}

}  // namespace

std::vector<WorkloadRow> read_row(Value row, const std::string& folder, custom::RowReader& custom_rows) {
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
    const OpEntry* entry = find_op(row, reader.take("op"));
    op = entry != nullptr ? entry->name : custom::op_name;
    Field(row, "").reject_repeated_keys();
    i64 count = 1;
    if (const auto field = reader.take("count")) {
      count = field->integer();
      if (count < 0) field->must_be("0 or more");
    }
    if (entry != nullptr) {
      const std::optional<LayoutRank> stated = replace_synonyms(row, op);
      if (op.starts_with("conv")) expand_conv_shorthand(row, stated);
      return {{entry->read(reader, [&] { reader.finish(op); }), name, count, "", row.line}};
    }
    check_custom_fields(reader);
    std::vector<WorkloadRow> rows;
    for (const Problem& problem : custom_rows.read(row, folder))
      rows.push_back({problem, name, count, "", row.line});
    return rows;
  } catch (const json::LineError& error) {
    throw located(error, error.line());
  } catch (const FieldError& error) {
    throw located(error, line_of(row, error.field()));
  } catch (const Error& error) {
    throw located(error, row.line);
  }
}

Problem read_problem(Value row) {
  custom::RowReader unused;
  return read_row(std::move(row), {}, unused).front().problem;
}

}  // namespace kstamp::detail
