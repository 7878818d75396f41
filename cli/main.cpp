// The command line. CLI11 is slow to compile, so no other file includes it.
#include <CLI/CLI.hpp>

#include "api/worker.hpp"
#include "base/json.hpp"
#include "cli/cache.hpp"
#include "cli/doctor.hpp"
#include "cli/options.hpp"
#include "cli/run.hpp"
#include "cli/show.hpp"
#include "cli/tune.hpp"
#include "cli/warm.hpp"
#include "kstamp/version.h"
#include "tune/channel.hpp"

namespace kstamp::cli {
namespace {

/// Adds a subcommand that leaves its result in `exit`. Its options live as long as it does.
template <class Options>
std::pair<CLI::App&, Options&> add_command(CLI::App& app, Exit& exit, const std::string& name,
                                           const std::string& summary, Exit (*action)(const Options&)) {
  const auto options = std::make_shared<Options>();
  CLI::App& command = *app.add_subcommand(name, summary);
  command.callback([options, action, &exit] { exit = action(*options); });
  return {command, *options};
}

constexpr const char* network_group = "For .onnx files";

std::string refuse_empty(const std::string& given) { return given.empty() ? "it is empty" : ""; }

/// An option of `network_group` that takes one word each time that it is given.
template <class Value>
void add_network_option(CLI::App& command, const std::string& name, Value& value, const std::string& type,
                        const std::string& summary) {
  command.add_option(name, value, summary)
      ->check(refuse_empty)
      ->allow_extra_args(false)
      ->type_name(type)
      ->group(network_group);
}

void add_files(CLI::App& command, std::vector<std::string>& files, ModelFlags& flags) {
  command.add_option("FILE", files, "Networks (.onnx), or workload files: one JSON descriptor a line")
      ->required()
      ->type_name("");
  add_network_option(command, "--size", flags.sizes, "NAME=VALUE", "Set a symbolic size: batch=8");
  add_network_option(command, "--dtype", flags.dtype, "TYPE", "Convert the network to f16, bf16 or f32");
  add_network_option(command, "--math", flags.math, "tf32",
                     "Let f32 convolutions and linear layers use TF32");
  add_network_option(command, "--output", flags.outputs, "A,B",
                     "Compute these values, not the model's outputs");
  command
      .add_flag("--channels-last", flags.channels_last, "Inputs and outputs have their channels innermost")
      ->group(network_group);
}

void add_jobs(CLI::App& command, unsigned& jobs) {
  command.add_option("-j,--jobs", jobs, "Kernels to compile at once (default: one a core)")
      ->check(CLI::Range(1, 4096).description(""))
      ->type_name("N");
}

void add_strategy(CLI::App& command, std::string& strategy) {
  command.add_option("--strategy", strategy, "Force this kernel family on every row")->type_name("NAME");
}

void add_cache_dir(CLI::App& command, std::string& folder) {
  command.add_option("--cache-dir", folder, "The cache (default: KSTAMP_CACHE_DIR, else ~/.cache/kstamp)")
      ->check([](const std::string& given) { return given.empty() ? "it names no folder" : ""; })
      ->type_name("DIR");
}

void add_records(CLI::App& command, std::vector<std::string>& files) {
  command.add_option("--records", files, "Also read these tuning records (default: KSTAMP_RECORDS)")
      ->allow_extra_args(false)
      ->type_name("FILE");
}

void add_shard(CLI::App& command, std::string& shard) {
  command.add_option("--shard", shard, "Do part I of N; I counts from 0 or from 1")->type_name("I/N");
}

void add_warm(CLI::App& app, Exit& exit) {
  auto [command, options] =
      add_command(app, exit, "warm", "Compile kernels into the cache; needs no GPU", warm);
  add_files(command, options.files, options.model);
  command
      .add_option("--target", options.targets, "GPUs or architectures: h100,a100,sm_89 (default: this GPU)")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->type_name("NAME");
  add_jobs(command, options.jobs);
  add_shard(command, options.shard);
  add_records(command, options.records);
  command.add_flag("--check", options.check, "Compile nothing, and fail if a kernel is missing");
  add_cache_dir(command, options.cache_dir);
  command.add_flag("--json", options.json, "Print the counts as one JSON object");
}

void add_cache(CLI::App& app, Exit& exit) {
  CLI::App& cache = *app.add_subcommand("cache", "List, verify, trim, export and import cached kernels");
  cache.require_subcommand(1);
  const auto add = [&](const char* name, const char* summary, Exit (*action)(const CacheOptions&)) {
    const auto added = add_command(cache, exit, name, summary, action);
    add_cache_dir(added.first, added.second.cache_dir);
    added.first.add_flag("--json", added.second.json, "Print the result as one JSON object");
    return added;
  };
  add("ls", "List each kernel's key, size, last use and SKU", cache_ls);
  add("stats", "Count kernels, tuning records and bytes", cache_stats);
  add("verify", "Check every kernel and tuning record, and fail if one is damaged", cache_verify);
  auto [prune, limits] = add("prune", "Delete leftovers, and the least recently used kernels", cache_prune);
  prune.add_option("--max-size", limits.max_size, "What to leave: 500M, 2G (default: the cap)")
      ->type_name("SIZE");
  prune.add_option("--older-than", limits.older_than, "Also delete what was not used for 30d, 12h, ...")
      ->type_name("AGE");
  auto [clear, cleared] = add("clear", "Delete all kernels, and keep the tuning records", cache_clear);
  clear.add_flag("--with-records", cleared.with_records, "Delete the tuning records too");
  auto [pack, packed] = add("export", "Write kernels and tuning records to one file", cache_export);
  pack.add_option("BUNDLE", packed.output, "The file to write")->required()->type_name("");
  auto [merge, merged] = add("import", "Merge bundles into the cache", cache_import);
  merge.add_option("BUNDLE", merged.bundles, "Files that export wrote")->required()->type_name("");
}

void add_run(CLI::App& app, Exit& exit) {
  auto [command, options] = add_command<RunOptions>(
      app, exit, "run", "Launch each problem or network on the GPU, check it and time it",
      [](const RunOptions& chosen) {
        return run(chosen, [&] { return Runtime({.records = records_of(chosen.records)}); });
      });
  add_files(command, options.files, options.model);
  add_strategy(command, options.strategy);
  add_records(command, options.records);
  CLI::Option* check_only = command.add_flag("--check-only", options.check_only,
                                             "Check without timing, as under compute-sanitizer");
  command.add_flag("--no-check", options.no_check, "Time without checking")->excludes(check_only);
  add_network_option(command, "--input", options.inputs, "[NAME=]FILE.npy",
                     "An input, in place of random values");
  add_network_option(command, "--save", options.save, "FOLDER", "Write each output there, as .npy");
  add_jobs(command, options.jobs);
  command.add_flag("--json", options.json, "Print the results as one JSON object");
}

/// With no network, `--output` is the long form of `-o`.
Exit tune_as_typed(const TuneCommand& typed) {
  TuneCommand command = typed;
  if (count_models(command.files) == 0 && command.model.outputs.size() == 1 &&
      command.tuning.output.empty()) {
    command.tuning.output = command.model.outputs.front();
    command.model.outputs.clear();
  }
  return tune(command);
}

void add_tune(CLI::App& app, Exit& exit) {
  auto [command, options] = add_command(
      app, exit, "tune", "Find each problem's fastest right kernel, and record it", tune_as_typed);
  add_files(command, options.files, options.model);
  command.add_option("--budget", options.budget, "End after about this long: 60s, 5m")->type_name("TIME");
  command.add_flag("--exhaustive", options.tuning.exhaustive, "Time every candidate, in place of a search");
  command.add_option("--top", options.tuning.top, "Keep only each row's N most promising candidates")
      ->check(CLI::Range(1, 1000000).description(""))
      ->type_name("N");
  command.add_option("--sweep", options.sweeps, "Set a constant's values: BLOCK_N=32,64,128")
      ->allow_extra_args(false)
      ->type_name("AXIS=VALUES");
  add_strategy(command, options.tuning.strategy);
  add_shard(command, options.shard);
  command.add_option("--timeout", options.timeout, "When a candidate counts as endless (default: 10s)")
      ->type_name("TIME");
  command.add_option("-o", options.tuning.output, "Also merge the records into this file")->type_name("FILE");
  add_records(command, options.records);
  add_jobs(command, options.tuning.threads);
  add_cache_dir(command, options.cache_dir);
  CLI::Option* json = command.add_flag("--json", options.json, "Print every trial, as one JSON object");
  command.add_flag("--csv", options.csv, "Print every trial, as CSV")->excludes(json);
  command.add_option("--report", options.report, "Write a web page with heat maps")->type_name("FILE.html");
}

void add_show(CLI::App& app, Exit& exit) {
  auto [command, options] =
      add_command(app, exit, "show", "Print each problem's kernel, or each launch of a network", show);
  add_files(command, options.files, options.model);
  command.add_option("--target", options.target, "A GPU or an architecture (default: this GPU, else h100)")
      ->type_name("NAME");
  add_strategy(command, options.strategy);
  add_records(command, options.records);
  CLI::Option* source = command.add_flag("--source", options.source, "Print the stamped CUDA source instead");
  CLI::Option* ptx = command.add_flag("--ptx", options.ptx, "Print the PTX instead")->excludes(source);
  CLI::Option* sass =
      command.add_flag("--sass", options.sass, "Print the machine code instead; needs nvdisasm")
          ->excludes(source, ptx);
  command.add_flag("--rows", options.rows, "Print the workload rows instead, and compile nothing")
      ->excludes(source, ptx, sass, "--strategy");
}

void add_doctor(CLI::App& app, Exit& exit) {
  app.add_subcommand("doctor", "Say what driver, NVRTC, GPU and cache were found")->callback([&exit] {
    exit = doctor();
  });
}

/// CLI11 would only say that a subcommand is required.
std::string usage_complaint(const CLI::App& app, const CLI::ParseError& error, const std::string& path) {
  if (!app.get_subcommands().empty()) {
    const CLI::App& command = *app.get_subcommands().front();
    return usage_complaint(command, error, path + ' ' + command.get_name());
  }
  std::vector<std::string> names;
  for (const CLI::App* command : app.get_subcommands({})) names.push_back(command->get_name());
  if (names.empty()) return text("{}\nSee {} --help.", error.what(), path);
  if (app.remaining().empty())
    return app.help(app.get_parent() != nullptr ? app.get_parent()->get_name() : "");
  const std::string word = app.remaining().front();
  if (word.starts_with('-')) return text("unknown option {}. See {} --help.", word, path);
  return text("unknown command {}. {}", json::excerpt(word), suggest(word, names));
}

Exit dispatch(int argc, char** argv) {
  CLI::App app(
      "Compiles CUDA kernels for ONNX networks and the problems in workload files, caches them and runs "
      "them.",
      "kstamp");
  app.set_version_flag("--version", "kstamp " KSTAMP_VERSION);
  app.require_subcommand(1);

  Exit exit = Exit::done;
  add_warm(app, exit);
  add_tune(app, exit);
  add_run(app, exit);
  add_show(app, exit);
  add_cache(app, exit);
  add_doctor(app, exit);
  app.footer("Exit codes: 0 done, 1 failed, 2 bad input. Results go to stdout, messages to stderr.");

  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& request) {
    app.exit(request);
  } catch (const CLI::ParseError& error) {
    tell_line(usage_complaint(app, error, app.get_name()));
    return Exit::bad_input;
  }
  return exit;
}

}  // namespace
}  // namespace kstamp::cli

int main(int argc, char** argv) {
  using namespace kstamp::cli;
  try {
    // Past the parser, so that no help or suggestion names it.
    if (argc == 2 && std::string_view(argv[1]) == kstamp::tuning::worker_argument)
      return kstamp::detail::run_tuning_worker();
    return static_cast<int>(dispatch(argc, argv));
  } catch (const kstamp::Error& error) {
    tell_line(error.what());
    return static_cast<int>(exit_for(error));
  } catch (const std::bad_alloc&) {
    tell_line("out of memory. Lower -j, or split the workload and take one part at a time.");
    return static_cast<int>(Exit::failed);
  } catch (const std::exception& error) {
    tell_line(error.what());
    return static_cast<int>(Exit::failed);
  }
}
