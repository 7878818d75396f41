#include "python/extension/tuning.hpp"

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "base/text.hpp"
#include "python/extension/gpu.hpp"

namespace kstamp::python {
namespace {

template <class T>
void read_option(const nb::dict& fields, const char* name, T& option) {
  if (!fields.contains(name) || nb::try_cast(fields[name], option)) return;
  throw nb::type_error(text("{} cannot be {}", name, nb::repr(nb::object(fields[name])).c_str()).c_str());
}

nb::dict trial_fields(const Trial& trial) {
  nb::dict fields;
  fields["strategy"] = trial.strategy;
  fields["tile"] = to_python(trial.tile);
  fields["outcome"] = to_python(to_string(trial.outcome));
  fields["microseconds"] = trial.microseconds;
  fields["message"] = to_python(trial.message);
  fields["order"] = trial.order;
  return fields;
}

nb::list tune_rows(const RuntimeOnGpu& on_gpu, const std::vector<std::string>& rows, const nb::dict& fields) {
  const TuneOptions options = read_tune_options(fields);
  std::vector<TuneResult> results;
  {
    const nb::gil_scoped_release released;
    std::vector<Problem> problems;
    problems.reserve(rows.size());
    for (const std::string& row : rows) problems.push_back(Problem::from_json(row));
    results = tune(on_gpu.runtime, problems, options);
  }
  nb::list list;
  for (const TuneResult& result : results) list.append(to_python(result));
  return list;
}

}  // namespace

TuneOptions read_tune_options(const nb::dict& fields) {
  TuneOptions options;
  read_option(fields, "budget_seconds", options.budget_seconds);
  read_option(fields, "exhaustive", options.exhaustive);
  read_option(fields, "top", options.top);
  read_option(fields, "strategy", options.strategy);
  read_option(fields, "sweep", options.sweep);
  read_option(fields, "output", options.output);
  read_option(fields, "timeout_seconds", options.timeout_seconds);
  read_option(fields, "threads", options.threads);
  read_option(fields, "gpus", options.gpus);
  read_option(fields, "command", options.command);
  options.progress = [](const TuneProgress&) {
    check_signals();
    return true;
  };
  return options;
}

nb::dict to_python(const TuneValues& values) {
  nb::dict fields;
  for (const auto& [name, value] : values)
    fields[name.c_str()] = std::visit([](const auto& held) { return nb::cast(held); }, value);
  return fields;
}

nb::dict to_python(const TuneResult& result) {
  nb::list trials;
  for (const Trial& trial : result.trials) trials.append(trial_fields(trial));
  nb::dict fields;
  fields["candidates"] = result.candidates;
  fields["trials"] = trials;
  fields["best"] = nb::cast(result.best);
  fields["complete"] = result.complete;
  fields["error"] = result.error ? to_python(*result.error) : nb::none();
  return fields;
}

void bind_tuning(nb::module_& module) { module.def("tune", tune_rows); }

}  // namespace kstamp::python
