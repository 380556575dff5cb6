// `lowmm bench layer`.
#include <fmt/core.h>

#include <algorithm>

#include "cli/kernel_sweep.hpp"
#include "cli/model_flags.hpp"
#include "device/bandwidth.hpp"
#include "ops/layer_bench.hpp"

namespace lowmm::bench {
namespace {

struct LayerFlags : ModelFlags {
  LayerMode mode;
  std::vector<std::string> plans;
};

std::vector<LayerCase> layer_cases(const LayerFlags& flags, Device::Kind device) {
  const Architecture model = flags.architecture();
  for (const std::string& part : model.left_out) notice("left out: " + part);
  std::vector<LayerCase> cases;
  for (const Layer& layer : model.layers) {
    for (const int64_t tokens : flags.token_counts(device)) cases.emplace_back(layer, tokens, flags.mode);
  }
  return cases;
}

// In place of a plan for each GEMM, which would take hundreds of characters.
std::string backends_of(const Result& row) {
  if (row.role != Role::ours) return "";
  std::vector<std::string> names;
  for (const std::string& plan : split(row.plan, '|')) add_once(names, split(plan, ' ').front());
  return names_of(names);
}

bool is_vendors(const Result& row) { return row.role != Role::ours && row.timing; }

std::string vendor_note(std::span<const Result> results, const LayerMode& mode) {
  if (std::ranges::none_of(results, is_vendors)) return "";
  if (mode.unfused) return "The vendor's rows have the same kernels between their GEMMs as ours.\n";
  const bool quantizes =
      std::ranges::any_of(results, [](const Result& row) { return is_vendors(row) && row.with_quantize; });
  return fmt::format("The vendor's rows are its GEMMs, with no norm, activation or residual.{}\n",
                     quantizes ? " Those with quantized activations include our quantizer." : "");
}

class LayerSweep final : public KernelSweep {
 public:
  LayerSweep(const LayerFlags& flags, std::vector<LayerCase> cases, const BenchOptions& options,
             Device::Kind device)
      : KernelSweep(options, device, cases.size(), KernelNames::of_models),
        flags_(flags),
        cases_(std::move(cases)) {
    require_ungrouped(selection());
  }

  SweepSpec spec() const override {
    SweepSpec spec = spec_for(Op::layer, {{"read us", "read_us"}});
    if (flags_.mode.foreign) spec.columns.insert(spec.columns.begin(), {"beyond us", "beyond_us"});
    if (flags_.plans.empty()) spec.short_plan = backends_of;
    for (const LayerCase& one : cases_) spec.cases.push_back({one.label(), one.gemm_shape().flops()});
    return spec;
  }

  void open(Machine& machine, Environment& environment) override {
    KernelSweep::open(machine, environment);
    environment.model = flags_.path();
    memory_gbps_ = memory_gbps(machine);
  }

  void measure(size_t index, Machine& machine, Runner& runner) override {
    time_layer(bench(machine, runner), cases_[index], memory_gbps_);
  }

  Ending conclude(std::span<const Result> results) override {
    std::string text = fmt::format(
        "\nA time is that of one layer, without RoPE and attention. 'read us' is its weights' bytes at "
        "{:.0f} GB/s.\n",
        memory_gbps_);
    if (flags_.mode.foreign) text += "'beyond us' is the layer's time less the foreign kernel's own.\n";
    if (flags_.plans.empty())
      text += "'plan' names the back ends; --plan auto shows each GEMM's whole plan.\n";
    const bool experts =
        std::ranges::any_of(cases_, [](const LayerCase& one) { return one.experts.has_value(); });
    if (experts) text += "Of the experts, only the chosen ones count as read.\n";
    text += vendor_note(results, flags_.mode);
    if (experts && std::ranges::any_of(results, is_vendors))
      text += "For experts they do have our norm, then a call for each GEMM, and no routing or sum.\n";
    return {.outcome = Ending::complete, .conclusion = text};
  }

 private:
  const LayerFlags& flags_;
  std::vector<LayerCase> cases_;
  double memory_gbps_ = 0;
};

}  // namespace

Command layer_command() {
  const auto own = std::make_shared<LayerFlags>();
  Flags flags;
  flags.group("The layer");
  own->declare(flags, "A config.json, or a folder with one");
  flags.toggle("--foreign", own->mode.foreign, "Run another library's kind of kernel in attention's place");
  flags.toggle("--unfused", own->mode.unfused,
               "As quantize_model(fuse=False) leaves it: nothing joined or fused");
  flags.list("--plan", own->plans, "TEXT",
             "A plan to force on every GEMM, auto, all or all:N; may be repeated");
  const auto make = [own](BenchOptions options, Device::Kind device) {
    options.plans = own->plans;
    options.disable_fast_accum = true;
    return std::make_unique<LayerSweep>(*own, layer_cases(*own, device), options, device);
  };
  return bench_command("layer", "Time a model's layer, with all that lies between its GEMMs",
                       {"bench layer config.json --kernels bf16:int4_g128,fp8_row --tokens 1,16,64",
                        "bench layer path/to/model --tp 8 --foreign --json layer.json"},
                       flags, make, /*gemm_flags=*/false);
}

}  // namespace lowmm::bench
