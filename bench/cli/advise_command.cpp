// `lowmm advise`.
#include <fmt/core.h>

#include <filesystem>
#include <functional>

#include "advise/advice.hpp"
#include "cases/words.hpp"
#include "cli/model_flags.hpp"
#include "cli/sweep.hpp"
#include "cli/vendor.hpp"
#include "ops/layer_bench.hpp"

namespace lowmm::bench {
namespace {

namespace fs = std::filesystem;

struct AdviseFlags : ModelFlags {
  BenchOptions common;
  bool unfused = false;
  std::optional<double> least_sqnr_db;
};

std::vector<std::string> default_kernels(Device::Kind device) {
  std::vector<std::string> kernels{"bf16",           "fp8_row",           "lowmm/fp8_group:fp8_block",
                                   "bf16:int4_g128", "fp8_row:int4_g128", "bf16:nvfp4"};
  // Beside the peer of fp8_row, since older GPUs and libraries have only this one.
  if (device == Device::cuda) kernels.emplace_back("cublas_tensorwise");
  return kernels;
}

bool is_folder(const std::string& path) {
  std::error_code ignored;
  return fs::is_directory(path, ignored);
}

// The kernels of the head, which is not quantized: each once, for the providers of all that share it.
std::vector<SelectedKernel> head_kernels(const Selection& selection) {
  std::vector<SelectedKernel> kernels;
  for (const SelectedKernel& selected : selection.kernels) {
    const Kernel kernel = unquantized(selected.kernel);
    auto head = std::ranges::find(kernels, kernel, &SelectedKernel::kernel);
    if (head == kernels.end()) head = kernels.insert(head, {kernel, kernel.name()});
    for (const std::string& provider : selected.our_providers) add_once(head->our_providers, provider);
    head->vendor |= selected.vendor || selected.vendor_if_native;
    head->baseline |= selected.baseline;
  }
  return kernels;
}

class AdviseSweep final : public Sweep {
 public:
  AdviseSweep(const AdviseFlags& flags, Device::Kind device)
      : flags_(flags),
        path_(flags.path()),
        selection_(
            select_kernels(flags.common.kernels.empty() ? default_kernels(device) : flags.common.kernels,
                           device, KernelNames::of_models)),
        head_kernels_(head_kernels(selection_)),
        advice_{.model = flags.architecture(),
                .ranks = flags.ranks,
                .fused = !flags.unfused,
                .least_sqnr_db = flags.least_sqnr_db} {
    require_ungrouped(selection_);
    const std::vector<int64_t> token_counts = flags.token_counts(device);
    if (flags.common.dry_run) return;
    for (const int64_t tokens : token_counts) add_cases(tokens);
    if (is_folder(path_) && holds_checkpoint(path_)) open_weights();
  }

  SweepSpec spec() const override {
    SweepSpec spec{.lean = true, .quiet = true};
    for (const Case& one : cases_) spec.cases.push_back({one.work.label(), one.work.gemm_shape().flops()});
    return spec;
  }

  std::optional<std::string> dry_run() const override {
    std::string text;
    for (const LayerGemm& gemm : advice_.model.gemms) {
      text += fmt::format("{} {}x{} {}\n", gemm.name, gemm.n, gemm.k, gemm.count);
    }
    for (const std::string& part : advice_.model.left_out) notice("left out: " + part);
    return text + fmt::format("parameters {}\n", advice_.model.parameters());
  }

  void open(Machine& machine, Environment& environment) override {
    peer_ = open_vendor(machine, selection_, environment);
    environment.model = path_;
  }

  void measure(size_t index, Machine& machine, Runner& runner) override {
    const Case& one = cases_[index];
    const KernelBench bench{machine,     runner,
                            peer_.get(), one.quantized ? selection_.kernels : head_kernels_,
                            plans_,      /*fast_accum=*/false};
    time_layer(bench, one.work);
  }

  Ending conclude(std::span<const Result> results) override {
    if (!weights_.empty()) {
      std::vector<Kernel> kernels;
      for (const Result& row : results) {
        if (cases_[row.case_index].quantized) add_once(kernels, Kernel::parse(row.kernel));
      }
      const std::unique_ptr<Machine> host = open_cpu(flags_.common.threads);
      host->set_seed(flags_.common.seed);
      advice_.layers = measure_layer_noise(*host, weights_, kernels);
    }
    if (advice_.model.experts && peer_) {
      advice_.notes.emplace_back(
          "The vendor has no expert layer. Its time is a call for each GEMM of each chosen expert, with no "
          "routing or summing, so our bf16 is the fairer measure of a format.");
    }
    advice_.add_up(results, {cases_.begin(), cases_.end()});
    return {.outcome = Ending::complete, .conclusion = advice_text(advice_), .advice = advice_json(advice_)};
  }

 private:
  struct Case : PassStep {
    LayerCase work;
  };

  void add_layer(const Layer& layer, int64_t tokens) {
    const LayerCase one(layer, tokens, {.unfused = flags_.unfused});
    cases_.push_back({{tokens, layer.count, static_cast<int>(one.calls.size()) + (one.experts ? 2 : 0),
                       std::ranges::any_of(layer.projections, &Projection::quantized)},
                      one});
  }

  void add_cases(int64_t tokens) {
    for (const Layer& layer : advice_.model.layers) add_layer(layer, tokens);
    if (advice_.model.head) add_layer(*advice_.model.head, tokens);
  }

  void open_weights() {
    const Checkpoint checkpoint = open_checkpoint(path_);
    if (const std::optional<std::string> tensor = first_quantized(checkpoint)) {
      advice_.notes.push_back(fmt::format(
          "The weights are quantized already ({}), so their accuracy was not measured.", *tensor));
      return;
    }
    weights_ = all_weights(checkpoint);
    double stored = 0;
    for (const ModelWeight& weight : weights_) stored += static_cast<double>(weight.n * weight.k);
    double derived = 0;
    for (const LayerGemm& gemm : open_architecture(path_, 1).gemms) {
      derived += static_cast<double>(gemm.n * gemm.k * gemm.count);
    }
    if (std::abs(stored - derived) > 0.02 * derived) {
      advice_.notes.push_back(
          fmt::format("The plain matrices in the files hold {:.0f}% as many values as the config's GEMMs. "
                      "Times follow the "
                      "config, and accuracy those matrices.",
                      100 * stored / derived));
    }
    std::erase_if(weights_, std::mem_fn(&ModelWeight::is_head_or_router));  // they stay unquantized
  }

  const AdviseFlags& flags_;
  std::string path_;
  Selection selection_;
  std::vector<SelectedKernel> head_kernels_;
  Advice advice_;
  PlanRequests plans_{std::vector<std::string>{}};
  std::vector<Case> cases_;
  std::vector<ModelWeight> weights_;
  std::unique_ptr<Peer> peer_;
};

}  // namespace

Command advise_command() {
  const auto own = std::make_shared<AdviseFlags>();
  Flags flags;
  own->declare(flags, "A config.json, or a folder with one and perhaps the weights");
  flags.toggle("--unfused", own->unfused,
               "As quantize_model(fuse=False) leaves a layer: nothing joined or fused");
  flags.number("--min-sqnr", own->least_sqnr_db, "DB", "Recommend only what is at least this accurate");
  add_device_flags(flags, own->common);
  add_timing_flags(flags, own->common);
  add_record_flags(flags, own->common);
  return {"advise",
          "Say which precision pays for a model, on this machine",
          {"advise path/to/model", "advise config.json --tp 8 --tokens 1,64,2048 --min-sqnr 25",
           "advise config.json --dry-run"},
          flags,
          [own](const std::vector<std::string>& arguments) {
            own->common.arguments = arguments;
            return run_sweep(own->common, [&own](const BenchOptions&, Device::Kind device) {
              return std::make_unique<AdviseSweep>(*own, device);
            });
          }};
}

}  // namespace lowmm::bench
