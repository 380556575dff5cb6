// `lowmm advise`.
#include <fmt/core.h>

#include <filesystem>

#include "advise/advice.hpp"
#include "cases/words.hpp"
#include "cli/sweep.hpp"
#include "cli/vendor.hpp"
#include "ops/gemm_bench.hpp"
#include "ops/grouped_bench.hpp"

namespace lowmm::bench {
namespace {

namespace fs = std::filesystem;

struct AdviseFlags {
  BenchOptions common;
  std::optional<std::string> model;
  std::vector<std::string> tokens;
  int ranks = 1;
  std::optional<double> least_sqnr_db;
};

std::vector<std::string> default_kernels(Device::Kind device) {
  std::vector<std::string> kernels{"bf16",           "fp8_row",           "lowmm/fp8_group:fp8_block",
                                   "bf16:int4_g128", "fp8_row:int4_g128", "bf16:nvfp4"};
  // Beside the peer of fp8_row, since older GPUs and libraries have only this one.
  if (device == Device::cuda) kernels.emplace_back("cublas_tensorwise");
  return kernels;
}

std::vector<int64_t> token_counts(const std::vector<std::string>& lists, Device::Kind device) {
  std::vector<int64_t> counts;
  for (const std::string& word : comma_separated(lists)) add_once(counts, parse_size(word, "--tokens"));
  if (!counts.empty()) return counts;
  return device == Device::cpu ? std::vector<int64_t>{1, 16} : std::vector<int64_t>{1, 16, 128, 4096};
}

bool is_folder(const std::string& path) {
  std::error_code ignored;
  return fs::is_directory(path, ignored);
}

Architecture architecture_of(const std::string& model, int ranks) {
  if (model.ends_with(".safetensors")) throw BadInput(model + ": give its folder, which has the config.json");
  const std::string path = is_folder(model) ? (fs::path(model) / "config.json").string() : model;
  return read_architecture(MappedFile::open(path).bytes, path, ranks);
}

class AdviseSweep final : public Sweep {
 public:
  AdviseSweep(const AdviseFlags& flags, Device::Kind device)
      : flags_(flags),
        path_(flags.model.value_or("")),
        selection_(select_kernels(
            flags.common.kernels.empty() ? default_kernels(device) : flags.common.kernels, device)),
        advice_{.model = architecture_of(path_, flags.ranks),
                .ranks = flags.ranks,
                .least_sqnr_db = flags.least_sqnr_db} {
    require_ungrouped(selection_);
    for (const int64_t tokens : token_counts(flags.tokens, device)) add_cases(tokens);
    if (!flags.common.dry_run && is_folder(path_) && holds_checkpoint(path_)) open_weights();
  }

  SweepSpec spec() const override {
    SweepSpec spec{.lean = true, .quiet = true};
    for (const Case& one : cases_) spec.cases.push_back({one.label(), one.shape.flops()});
    return spec;
  }

  std::optional<std::string> dry_run() const override {
    std::string text;
    for (const LayerGemm& gemm : advice_.model.gemms) {
      text += fmt::format("{} {}x{} {}\n", gemm.name, gemm.n, gemm.k, gemm.count);
    }
    for (const std::string& part : advice_.model.unknown) notice("left out: " + part);
    return text + fmt::format("parameters {}\n", advice_.model.parameters());
  }

  void open(Machine& machine, Environment& environment) override {
    peer_ = open_vendor(machine, selection_, environment);
    environment.model = path_;
  }

  void measure(size_t index, Machine& machine, Runner& runner) override {
    const Case& one = cases_[index];
    if (one.experts) {
      GroupedBench{machine, runner, peer_.get(), selection_.kernels, plans_, /*fast_accum=*/true}.run(
          *one.experts, one.shape.name);
      return;
    }
    GemmBench{machine,
              runner,
              peer_.get(),
              selection_.kernels,
              plans_,
              /*fast_accum=*/true,
              /*with_quantize=*/true}
        .run(one.shape, nullptr, one.shape.name);
  }

  Ending conclude(std::span<const Result> results) override {
    if (!weights_.empty()) {
      std::vector<Kernel> kernels;
      for (const Result& row : results) add_once(kernels, Kernel::parse(row.kernel));
      const std::unique_ptr<Machine> host = open_cpu(flags_.common.threads);
      host->set_seed(flags_.common.seed);
      advice_.layers = measure_layer_noise(*host, weights_, kernels);
    }
    if (advice_.model.experts && peer_) {
      advice_.notes.emplace_back(
          "The vendor has no expert layer. Its time is a call for each GEMM of each chosen expert, with "
          "no sorting or "
          "summing, so our bf16 is the fairer measure of a format.");
    }
    std::vector<PassStep> steps;
    steps.reserve(cases_.size());
    for (const Case& one : cases_) steps.push_back({one.tokens, one.count});
    advice_.add_up(results, steps);
    return {.outcome = Ending::complete, .conclusion = advice_text(advice_), .advice = advice_json(advice_)};
  }

 private:
  struct Case : PassStep {
    NamedShape shape;
    std::optional<MoeShape> experts{};

    std::string label() const { return experts ? experts->label() : shape.label(); }
  };

  // GEMMs of one shape are timed once.
  void add_cases(int64_t tokens) {
    const auto first = std::ssize(cases_);
    for (const LayerGemm& gemm : advice_.model.gemms) {
      if (gemm.routed) continue;
      const Shape shape{tokens, gemm.n, gemm.k};
      require_countable(shape);
      const auto same = std::find_if(cases_.begin() + first, cases_.end(),
                                     [&](const Case& one) { return Shape(one.shape) == shape; });
      if (same == cases_.end()) {
        cases_.push_back({{tokens, gemm.count}, {shape, gemm.name}});
      } else {
        same->count += gemm.count;
        same->shape.name += ", " + gemm.name;
      }
    }
    if (const std::optional<ExpertLayers>& layers = advice_.model.experts) {
      const MoeShape layer{tokens, layers->experts, layers->top_k, layers->hidden, layers->intermediate};
      layer.require_sensible();
      cases_.push_back({{tokens, layers->layers}, {layer.gemm_shape(), "experts"}, layer});
    }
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
    for (const LayerGemm& gemm : architecture_of(path_, 1).gemms) {
      derived += static_cast<double>(gemm.n * gemm.k * gemm.count);
    }
    if (std::abs(stored - derived) > 0.02 * derived) {
      advice_.notes.push_back(
          fmt::format("The plain matrices in the files hold {:.0f}% as many values as the config's GEMMs. "
                      "Times follow the "
                      "config, and accuracy those matrices.",
                      100 * stored / derived));
    }
  }

  const AdviseFlags& flags_;
  std::string path_;
  Selection selection_;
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
  flags.text("MODEL", own->model, "", "A config.json, or a folder with one and perhaps the weights");
  flags.list("--tokens", own->tokens, "N,...", "Batch sizes; 1,16,128,4096 on a GPU and 1,16 on a CPU");
  flags.count("--tp", own->ranks, 1, 65536, "Time one rank's share under tensor parallelism");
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
