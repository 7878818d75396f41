#include "cli/show.hpp"

#include <algorithm>

#include "base/json.hpp"
#include "base/printable.hpp"
#include "cli/disassemble.hpp"
#include "cli/options.hpp"
#include "cli/rows.hpp"
#include "cli/show_network.hpp"

namespace kstamp::cli {
namespace {

Target target_of(const ShowOptions& options) {
  if (!options.target.empty()) return Target::named(options.target);
  try {
    return Runtime().target();
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::no_device) throw;
    tell("No GPU was found, so this is for an h100. --target names another.");
    return Target::named("h100");
  }
}

/// For a SKU or a row, which hold the text of `expr` steps and constants.
constexpr std::size_t longest_shown = 1000;

void print_sku(const Plan& plan) {
  print("  sku        {}", printable(to_string(plan.sku()), longest_shown));
}

std::string precision_text(const PrecisionGuarantee& precision) {
  return text("{} operands, {} accumulator, {}, {}",
              precision.math == Math::tf32 ? "tf32" : to_string(precision.operands),
              to_string(precision.accumulator),
              precision.deterministic ? "deterministic" : "not deterministic",
              precision.bit_stable ? "bit-stable" : "not bit-stable");
}

/// Of a user's template kstamp knows no precision, tensors or geometry.
void print_custom_summary(const Plan& plan) {
  const KernelInfo kernel = plan.kernels().front();
  print_sku(plan);
  print("  row        {}", printable(plan.problem().to_json(), longest_shown));
  if (plan.chosen_by() == ChosenBy::exact_record) print("  chosen by  {}", to_string(plan.chosen_by()));
  print("  kernel     {} {}", printable(kernel.template_name), kernel.key);
  print("             {} registers, {} bytes of static shared memory, {} bytes of spills", kernel.registers,
        kernel.shared_bytes, kernel.spill_bytes);
}

void print_summary(const WorkloadRow& row, const Plan& plan) {
  print_line(place_of(row));
  if (row.problem.op() == "custom") return print_custom_summary(plan);
  print_sku(plan);
  print("  strategy   {}", plan.sku().strategy);
  print("  tile       {}", tile_text(plan.sku().tile));
  print("  chosen by  {}", to_string(plan.chosen_by()));
  print("  precision  {}", precision_text(plan.precision_guarantee()));
  print("  workspace  {} bytes", plan.workspace_size());
  for (const Argument& argument : plan.arguments()) {
    print("  argument   {} {} {}", argument.name, to_string(argument.dtype), to_string(argument.shape));
  }
  for (const KernelInfo& kernel : plan.kernels()) {
    print("  kernel     {} {}", kernel.template_name, kernel.key);
    print("             {} threads, {} registers, {} bytes of shared memory, {} bytes of spills",
          kernel.threads, kernel.registers, kernel.shared_bytes, kernel.spill_bytes);
  }
}

/// The heading is a comment in each language, so one kernel's output can go straight to a compiler.
void print_code(const WorkloadRow& row, const Plan& plan, const ShowOptions& options) {
  const std::vector<KernelInfo> kernels = plan.kernels();
  for (std::size_t i = 0; i < kernels.size(); ++i) {
    std::string code = options.sass ? disassemble(plan.cubin(i)) : options.ptx ? plan.ptx(i) : plan.source(i);
    // A compiler takes these for white space, but would refuse the escapes that `print` makes of them.
    std::replace_if(
        code.begin(), code.end(), [](char c) { return c == '\r' || c == '\f' || c == '\v'; }, ' ');
    print("// {}: {}\n{}", place_of(row), printable(kernels[i].template_name), code);
  }
}

/// The row as a line of a workload file.
std::string workload_line(const WorkloadRow& row) {
  const std::string name = row.name.empty() ? "" : text(R"("name": {}, )", json::quoted(row.name));
  return text(R"({{{}"count": {}, {})", name, row.count, row.problem.to_json().substr(1));
}

}  // namespace

Exit show(const ShowOptions& options) {
  if (options.rows) {
    for (const WorkloadRow& row : read_rows(options.files, options.model)) print_line(workload_line(row));
    return Exit::done;
  }
  // For its code a network is a list of rows, like any other file.
  const bool shows_code = options.source || options.ptx || options.sass;
  std::vector<std::string> files = options.files;
  const std::vector<Model> models =
      shows_code ? std::vector<Model>()
                 : take_models(files, parse_model_flags(options.model, files), options.strategy);
  const std::vector<WorkloadRow> rows = read_rows(files, shows_code ? options.model : ModelFlags());
  const Runtime runtime({.target = target_of(options), .records = records_of(options.records)});
  const std::vector<Planned> planned =
      plan_rows(runtime, rows, {.strategy = lower_case(options.strategy)}, 0);

  Exit exit = Exit::done;
  for (std::size_t i = 0; i < rows.size(); ++i) {
    const auto& [plan, error] = planned[i];
    if (error) {
      exit = std::max(exit, tell_failure(rows[i], *error));
    } else if (shows_code) {
      print_code(rows[i], plan.value(), options);
    } else {
      print_summary(rows[i], plan.value());
    }
  }
  for (const Model& model : models) exit = std::max(exit, show_network(runtime, model));
  return exit;
}

}  // namespace kstamp::cli
