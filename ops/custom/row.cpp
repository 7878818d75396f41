#include "ops/custom/row.hpp"

#include "api/capture.hpp"
#include "ops/custom/state.hpp"
#include "plan/plan_state.hpp"
#include "plan/setting.hpp"

namespace kstamp::detail::custom {
namespace {

/// Whatever needs tensors comes through one of its methods, and is refused there.
class CustomOp final : public Op {
 public:
  CustomOp(std::shared_ptr<const RowState> row, std::size_t index)
      : Op({}, {}), row_(std::move(row)), index_(index) {}

  std::string_view name() const override { return op_name; }
  Sku sku() const override { return {.category = std::string(op_name), .op = row_->entry}; }
  void write(Fields& /*fields*/) const override { refuse(); }
  void derive(Sizes& /*sizes*/) const override { refuse(); }
  std::vector<std::unique_ptr<Strategy>> strategies(const Target& /*target*/) const override { refuse(); }
  Work work() const override { refuse(); }
  Sample sample(std::size_t /*slot*/, const Sizes& /*sizes*/, std::uint64_t /*seed*/) const override {
    refuse();
  }
  Launch reference(const PrecisionGuarantee& /*precision*/) const override { refuse(); }

  const TemplateState& source() const { return Access::state(row_->source); }
  const std::string& entry() const { return row_->entry; }
  Constants constants() const { return combination(row_->axes, index_); }

 private:
  [[noreturn]] static void refuse() { fail(ErrorKind::unsupported, "{}", why_it_cannot_run); }

  std::shared_ptr<const RowState> row_;
  std::size_t index_;
};

const CustomOp& op_of(const Problem& problem) {
  return static_cast<const CustomOp&>(detail::Access::op(problem));
}

}  // namespace

Problem problem_of(std::shared_ptr<const RowState> row, std::size_t index) {
  return detail::Access::problem(std::make_shared<CustomOp>(std::move(row), index));
}

std::string row_of(const TemplateState& source, const std::string& entry, const Constants& constants) {
  json::Object row;
  row.string("op", op_name).string("template", source.path).string("entry", entry);
  std::vector<std::string> folders;
  for (const std::string& folder : source.folders) folders.push_back(json::quoted(folder));
  if (!folders.empty()) row.raw("include_folders", json::list(folders));
  if (!constants.values().empty()) row.raw("tile", tuning::to_json(constants.values()));
  return row.text();
}

std::string row_of(const Problem& problem) {
  const CustomOp& op = op_of(problem);
  return row_of(op.source(), op.entry(), op.constants());
}

Plan plan_of(const Runtime& runtime, const Problem& problem, const Preference& preference) {
  if (!preference.strategy.empty() || preference.deterministic)
    fail(ErrorKind::unsupported,
         "a custom template has no strategy to force, and kstamp cannot tell if it is deterministic.");
  if (is_capturing()) capture_row(detail::Access::state(runtime), row_of(problem));
  const CustomOp& op = op_of(problem);
  const Constants constants = op.constants();
  const jit::KernelSpec spec = spec_of(op.source().source, op.entry(), constants);
  Choice choice{.strategy = spec.source->main.name, .tile = {}, .recipe = {}};
  for (const auto& [name, value] : constants.values()) {
    if (const auto* whole = std::get_if<i64>(&value)) choice.tile[name] = *whole;
  }
  // The row does not say how many threads a block has.
  choice.recipe.launches.push_back({spec, {.block = {0}}, [](const Call&, Binding&) {}});
  return make_plan(runtime, problem, std::move(choice));
}

}  // namespace kstamp::detail::custom
