// All input is checked before the device is opened, and the output files before anything is timed.
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <ctime>
#include <set>

#include "cases/words.hpp"
#include "cli/exports.hpp"
#include "cli/progress.hpp"
#include "cli/signal_watch.hpp"
#include "cli/sweep.hpp"
#include "lowmm/registry.hpp"

namespace lowmm::bench {
namespace {

Device choose_device(const BenchOptions& options) {
  const std::string text = options.device.value_or("auto");
  if (text == "cpu") return {};
  Device gpu{Device::cuda};
  if (text != "auto" && text != "cuda") {
    constexpr std::string_view kPrefix = "cuda:";
    const std::string_view number =
        text.starts_with(kPrefix) ? std::string_view(text).substr(kPrefix.size()) : "";
    const auto [end, error] = std::from_chars(number.begin(), number.end(), gpu.index);
    if (error != std::errc{} || end != number.end() || gpu.index < 0) {
      throw BadInput(fmt::format("--device: '{}' is not auto, cpu, cuda or cuda:N", text));
    }
  }
  const std::string obstacle = why_unavailable(gpu);
  if (obstacle.empty() || (options.dry_run && text != "auto")) return gpu;
  if (text != "auto") throw BadInput(fmt::format("--device {}: {}", text, obstacle));
  if (!options.dry_run) notice("using the CPU, not a GPU: " + obstacle);
  return {};
}

Clock choose_clock(const BenchOptions& options, Machine& machine) {
  if (machine.device().kind == Device::cpu) {
    if (!options.cuda_graph) notice("--no-cuda-graph has no effect: a CPU has no graphs");
    if (options.kernel_time) notice("--use_gpu_kernel_time has no effect: a CPU is timed by the wall clock");
    return Clock::wall_clock;
  }
  try {
    if (options.kernel_time || options.timing.trace) machine.open_profiler();
  } catch (const Unsupported& error) {
    if (options.kernel_time)
      throw BadInput(fmt::format("--use_gpu_kernel_time needs CUPTI: {}", error.what()));
    notice(fmt::format("the trace will lack the kernels, as CUPTI is unavailable: {}", error.what()));
  }
  if (options.kernel_time) return Clock::kernel_time;
  return options.cuda_graph ? Clock::graph : Clock::launches;
}

std::string utc_now() {
  const std::time_t now = std::time(nullptr);
  std::tm parts{};
  std::array<char, 32> text{};
  return {text.data(), std::strftime(text.data(), text.size(), "%FT%TZ", gmtime_r(&now, &parts))};
}

std::string distinct_labels(const SweepSpec& spec) {
  std::set<std::string_view> seen;
  std::string text;
  for (const SweepSpec::Case& one : spec.cases) {
    if (seen.insert(one.label).second) text += printable(one.label) + "\n";
  }
  return text;
}

Table table_for(const SweepSpec& spec, const Environment& environment) {
  size_t shape_width = 0;
  size_t kernel_width = 0;
  for (const SweepSpec::Case& one : spec.cases) shape_width = std::max(shape_width, one.label.size());
  for (const std::string& kernel : spec.kernels) kernel_width = std::max(kernel_width, kernel.size());
  return {environment, shape_width, kernel_width, spec.columns, spec.short_plan};
}

// Each case's relative cost, for the time left: 1 for its set-up, plus its arithmetic.
std::vector<double> efforts(const SweepSpec& spec, Device::Kind device) {
  std::vector<double> result;
  result.reserve(spec.cases.size());
  for (const SweepSpec::Case& one : spec.cases) {
    result.push_back(1 + one.flops / (device == Device::cpu ? 1e9 : 5e11));
  }
  return result;
}

std::optional<OutputFile> open_record(const BenchOptions& options, const std::vector<Export>& exports) {
  std::vector<const OutputFile*> files;
  files.reserve(exports.size() + 1);
  for (const Export& one : exports) files.push_back(&one.file);
  std::optional<OutputFile> record;
  if (options.json) files.push_back(&record.emplace(*options.json, FileKind::record));
  for (size_t i = 0; i < files.size(); ++i) {
    for (size_t j = 0; j < i; ++j) files[i]->require_distinct(*files[j]);
  }
  return record;
}

// Ends a run that has tried every case. The run is judged before it is saved, since a bad one replaces no
// file.
ExitStatus conclude(Sweep& sweep, Journal& journal) {
  journal.nothing_running();
  const std::vector<Result> results = journal.results();
  const auto wrong = std::ranges::count(results, Status::wrong, &Result::status);
  Ending ending;
  ExitStatus status = wrong > 0 ? kFailed : kDone;
  try {
    ending = sweep.conclude(results);
    if (wrong == 0) sweep.require_sensible();
    if (wrong == 0 && std::ranges::count(results, Status::ok, &Result::status) == 0) {
      throw std::runtime_error("no case could be measured");
    }
  } catch (const std::exception& error) {
    ending.outcome = Ending::failed;
    ending.message = error.what();
    status = status_for(error);
  }
  if (const std::string message = journal.finish(ending); !message.empty()) notice(message);
  if (wrong > 0) notice(fmt::format("{} of {} results are wrong", wrong, results.size()));
  return status;
}

}  // namespace

ExitStatus run_sweep(const BenchOptions& options, const SweepMaker& make) {
  // Declared in this order so that the watch is destroyed before the journal that it saves, and before the
  // device, which may hang.
  std::unique_ptr<Machine> machine;
  std::unique_ptr<Sweep> sweep;
  std::optional<Journal> journal;
  SignalWatch watch;
  now_us();  // starts the clock

  const Device device = choose_device(options);
  sweep = make(options, device.kind);
  const SweepSpec spec = sweep->spec();
  require_few_cases(static_cast<double>(spec.cases.size()));
  if (options.dry_run) {
    (void)std::fputs(sweep->dry_run().value_or(distinct_labels(spec)).c_str(), stdout);
    return kDone;
  }
  std::vector<Export> exports = requested_exports(options, spec.op);
  for (Export& own : sweep->exports()) exports.push_back(std::move(own));
  const std::optional<OutputFile> json = open_record(options, exports);

  machine = open_machine(device, options.threads);
  machine->set_seed(options.seed);
  Environment environment{.op = spec.op,
                          .device = machine->info(),
                          .command = options.arguments,
                          .started = utc_now(),
                          .timing = options.timing,
                          .seed = options.seed};
  environment.timing.clock = choose_clock(options, *machine);
  environment.timing.brief = spec.brief;
  environment.timing.lean = spec.lean;
  sweep->open(*machine, environment);

  Table table = table_for(spec, environment);
  if (spec.quiet) table.hide_rows();
  watch.guard(journal.emplace(environment, table, json, stdout, std::move(exports)));
  try {
    Runner runner(*machine, *journal, environment.timing);
    Progress progress(efforts(spec, device.kind));
    for (size_t index = 0; index < spec.cases.size(); ++index) {
      journal->show_progress(progress.line(index, now_us() * 1e-6));
      sweep->measure(index, *machine, runner);
    }
  } catch (const std::exception& error) {
    notice(journal->finish({Ending::failed, error.what()}));
    return kFailed;
  }
  return conclude(*sweep, *journal);
}

Command bench_command(const std::string& op, const std::string& summary, std::vector<std::string> examples,
                      Flags flags, SweepMaker make, bool gemm_flags) {
  const auto options = std::make_shared<BenchOptions>();
  add_device_flags(flags, *options);
  if (gemm_flags) add_gemm_flags(flags, *options);
  add_timing_flags(flags, *options);
  add_record_flags(flags, *options);
  add_export_flags(flags, *options);
  return {"bench " + op, summary, std::move(examples), std::move(flags),
          [options, make = std::move(make)](const std::vector<std::string>& arguments) {
            options->arguments = arguments;
            return run_sweep(*options, make);
          }};
}

}  // namespace lowmm::bench
