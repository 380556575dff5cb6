// What an operation supplies to become a `lowmm bench` command. The rest comes with bench_command(): the
// common flags, the timing modes, progress, the table, JSON, CSV, plots, traces, and saving on Ctrl-C.
// quantize_command.cpp is a small example.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "cli/bench_options.hpp"
#include "cli/commands.hpp"
#include "report/journal.hpp"
#include "timing/runner.hpp"

namespace lowmm::bench {

struct SweepSpec {
  struct Case {
    std::string label;  // what --dry-run prints
    double flops = 0;   // roughly, for the time left
  };

  Op op = Op::gemm;
  std::vector<Case> cases{};
  std::vector<std::string> kernels{};   // the names that the rows will have
  std::vector<DetailColumn> columns{};  // more for the table
  bool brief = false;                   // shorter samples, for a sweep of many plans
  bool lean = false;                    // see TimingOptions
  bool quiet = false;                   // no table
  Table::Cell short_plan{};             // what the table shows in place of a row's plan
};

class Sweep {
 public:
  virtual ~Sweep() = default;

  virtual SweepSpec spec() const = 0;

  // Opens the peer, and names it in `environment`. Throws BadInput if one that was asked for is missing.
  virtual void open(Machine& /*machine*/, Environment& /*environment*/) {}

  // Measures one of the spec's cases, by one call of Runner::run_shape.
  virtual void measure(size_t index, Machine& machine, Runner& runner) = 0;

  // Few operations need the rest.
  virtual std::optional<std::string> dry_run() const { return std::nullopt; }  // in place of the labels
  virtual std::vector<Export> exports() const { return {}; }                   // files of its own
  virtual Ending conclude(std::span<const Result> /*results*/) { return {Ending::complete}; }
  virtual void require_sensible() const {}  // throws BadInput for a fault that only the whole run shows
};

// Checks the operation's input, before the device is opened. Throws BadInput.
using SweepMaker = std::function<std::unique_ptr<Sweep>(const BenchOptions& options, Device::Kind device)>;

ExitStatus run_sweep(const BenchOptions& options, const SweepMaker& make);

// `flags` are the operation's own, and `make` owns their variables. With `gemm_flags`, the command also takes
// --plan, --bench-quantize and --disable-fast-accum.
Command bench_command(const std::string& op, const std::string& summary, std::vector<std::string> examples,
                      Flags flags, SweepMaker make, bool gemm_flags = true);

}  // namespace lowmm::bench
