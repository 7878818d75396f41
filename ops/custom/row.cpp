#include "ops/custom/row.hpp"

#include "base/json.hpp"
#include "base/text.hpp"
#include "ops/custom/row_state.hpp"
#include "ops/custom/state.hpp"
#include "plan/op.hpp"
#include "plan/setting.hpp"

namespace kstamp::detail::custom {
namespace {

/// The user's kernel as the one strategy of its row, under the template's name.
class UserKernel final : public Strategy {
 public:
  explicit UserKernel(jit::KernelSpec kernel) : kernel_(std::move(kernel)) {}

  std::string_view name() const override { return kernel_.source->main.name; }
  std::string refusal() const override { return {}; }
  std::vector<TileAxis> axes() const override { return {}; }
  double cost(TileValues& /*tile*/, Rejection /*reject*/) const override { return 0; }

  /// The row gives neither a block nor a precision, so the recipe promises nothing.
  Recipe recipe(const TileValues& /*tile*/) const override {
    return {.launches = {{kernel_, {.block = {0}}, [](const Call&, Binding&) {}}}};
  }

 private:
  jit::KernelSpec kernel_;
};

/// One combination of a row's constants. It has no tensors, so it refuses whatever needs them.
class CustomOp final : public Op {
 public:
  CustomOp(std::shared_ptr<const RowState> row, std::size_t index)
      : Op({}, {}), row_(std::move(row)), index_(index) {}

  std::string_view name() const override { return op_name; }

  Sku sku() const override {
    Sku sku{.category = std::string(op_name), .op = join(row_->entries, "+"), .has_dtype = false};
    const Constants all = constants();
    for (const auto& [name, value] : all.values()) {
      if (const auto* whole = std::get_if<i64>(&value)) sku.tile[name] = *whole;
    }
    return sku;
  }

  std::string row(const Pins& /*pins*/) const override {
    return row_->geometry ? row_->text : row_of(source(), row_->entries, constants());
  }
  ProblemKey key(const Pins& pins) const override { return {row(pins)}; }

  std::vector<std::unique_ptr<Strategy>> strategies(const Target& /*target*/) const override {
    std::vector<std::unique_ptr<Strategy>> all;
    all.push_back(std::make_unique<UserKernel>(spec_of(source().source, row_->entries, constants())));
    return all;
  }

  void write(Fields& /*fields*/) const override { refuse(); }
  void derive(Sizes& /*sizes*/) const override { refuse(); }
  Work work() const override { refuse(); }
  Sample sample(std::size_t /*slot*/, const Sizes& /*sizes*/, std::uint64_t /*seed*/) const override {
    refuse();
  }
  Launch reference(const PrecisionGuarantee& /*precision*/) const override { refuse(); }

  const std::shared_ptr<const RowState>& state() const { return row_; }
  Constants constants() const { return combination(row_->axes, index_); }

 private:
  [[noreturn]] static void refuse() {
    fail(ErrorKind::unsupported,
         "the plan of a custom row only compiles. Launch the row as a kernel (CustomKernel::select), and "
         "check "
         "it with `kstamp run`.");
  }

  const TemplateState& source() const { return Access::state(row_->source); }

  std::shared_ptr<const RowState> row_;
  std::size_t index_;
};

}  // namespace

Problem problem_of(std::shared_ptr<const RowState> row, std::size_t combination) {
  return detail::Access::problem(std::make_shared<CustomOp>(std::move(row), combination));
}

std::shared_ptr<const RowState> row_state_of(const Problem& problem) {
  const auto* op = dynamic_cast<const CustomOp*>(&detail::Access::op(problem));
  return op != nullptr ? op->state() : nullptr;
}

Constants constants_of(const Problem& problem) {
  return dynamic_cast<const CustomOp&>(detail::Access::op(problem)).constants();
}

std::string row_of(const TemplateState& source, const std::vector<std::string>& entries,
                   const Constants& constants) {
  const auto quoted_list = [](std::vector<std::string> names) {
    for (std::string& name : names) name = json::quoted(name);
    return json::list(names);
  };
  json::Object row;
  row.string("op", op_name).string("template", source.path);
  row.raw("entry", entries.size() == 1 ? json::quoted(entries[0]) : quoted_list(entries));
  if (!source.folders.empty()) row.raw("include_folders", quoted_list(source.folders));
  if (!constants.values().empty()) row.raw("tile", tuning::to_json(constants.values()));
  return row.text();
}

}  // namespace kstamp::detail::custom
