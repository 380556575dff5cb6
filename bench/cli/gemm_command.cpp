// `lowmm bench gemm`.
#include <fmt/core.h>

#include <map>

#include "cases/torchao.hpp"
#include "cli/grouped_command.hpp"
#include "cli/sweep.hpp"
#include "cli/vendor.hpp"
#include "ops/gemm_bench.hpp"
#include "report/csv.hpp"

namespace lowmm::bench {
namespace {

struct GemmFlags {
  ShapeFlags shapes;
  bool llama_shapes = false;
  bool ldm_shapes = false;
  std::optional<std::string> model;
  TorchaoFlags torchao;
  GroupFlags groups;

  // As in FBGEMM's tool, its two sets override any sizes.
  void apply_fbgemm_sets() {
    if (!llama_shapes && !ldm_shapes) return;
    if (shapes.gives_sizes()) notice("--B, --M, --N and --K have no effect beside a fixed set of shapes");
    shapes = {.sets = shapes.sets};
    if (llama_shapes) shapes.sets.emplace_back("llama");
    if (ldm_shapes) shapes.sets.emplace_back("ldm");
  }
};

class GemmSweep final : public Sweep {
 public:
  GemmSweep(const GemmFlags& flags, const BenchOptions& options, Device::Kind device)
      : flags_(flags), plans_(options.plans), with_quantize_(options.with_quantize) {
    const bool torchao = flags.torchao.given();
    selection_ =
        select_kernels(torchao ? flags.torchao.kernels(options.kernels, device) : options.kernels, device);
    require_ungrouped(selection_);
    const std::vector<NamedShape> shapes = choose_shapes(device);
    for (const bool fast_accum : {true, false}) {
      if (fast_accum ? options.disable_fast_accum : !torchao && !options.disable_fast_accum) continue;
      for (const NamedShape& shape : shapes) cases_.push_back({shape, fast_accum});
    }
    if (flags.torchao.limit > 0) cases_.resize(std::min<size_t>(cases_.size(), flags.torchao.limit));
    require_runnable(selection_, plans_, cases_.size());
    if (torchao) low_precision_ = flags.torchao.kernel(options.kernels);
  }

  SweepSpec spec() const override {
    SweepSpec spec{.brief = plans_.is_sweep(), .lean = flags_.model.has_value()};
    if (flags_.torchao.given()) spec.columns = {{"fast accum", "fast_accum"}};
    for (const GemmCase& one : cases_) spec.cases.push_back({one.label(), one.flops()});
    for (const SelectedKernel& kernel : selection_.kernels) spec.kernels.push_back(kernel.name);
    return spec;
  }

  void open(Machine& machine, Environment& environment) override {
    peer_ = open_vendor(machine, selection_, environment);
    environment.model = flags_.model.value_or("");
  }

  void measure(size_t index, Machine& machine, Runner& runner) override {
    const GemmCase& one = cases_[index];
    const auto weight = weights_.find({one.n, one.k});
    time_gemm({machine, runner, peer_.get(), selection_.kernels, plans_, one.fast_accum}, one,
              weight == weights_.end() ? nullptr : &weight->second, one.name, with_quantize_);
  }

  std::vector<Export> exports() const override {
    if (!flags_.torchao.file) return {};
    std::vector<bool> fast_accum;
    fast_accum.reserve(cases_.size());
    for (const GemmCase& one : cases_) fast_accum.push_back(one.fast_accum);
    return {{"CSV", OutputFile(*flags_.torchao.file, FileKind::torchao_csv),
             [fast_accum, kernel = low_precision_](const Environment&, std::span<const Result> results) {
               return torchao_csv(results, kernel, fast_accum);
             }}};
  }

  void require_sensible() const override { plans_.require_each_legal_somewhere(); }

 private:
  struct GemmCase : NamedShape {
    bool fast_accum = true;
  };

  std::vector<NamedShape> choose_shapes(Device::Kind device) {
    if (!flags_.model) {
      return flags_.torchao.given() ? flags_.torchao.shapes(flags_.shapes, device)
                                    : gemm_shapes(flags_.shapes, device);
    }
    if (!flags_.torchao.generator.empty())
      throw BadInput("--model: cannot be combined with --shape_gen_name");
    std::vector<NamedShape> layers;
    for (ModelWeight& weight : distinct_weights(open_checkpoint(*flags_.model))) {
      layers.push_back({{.n = weight.n, .k = weight.k}, weight.name});
      weights_.emplace(std::pair(weight.n, weight.k), weight);
    }
    return model_shapes(flags_.shapes, layers, device);
  }

  GemmFlags flags_;
  PlanRequests plans_;
  bool with_quantize_;
  Selection selection_;
  std::map<std::pair<int64_t, int64_t>, ModelWeight> weights_;
  std::vector<GemmCase> cases_;
  std::string low_precision_;  // the kernel of torchao's CSV
  std::unique_ptr<Peer> peer_;
};

void add_shape_flags(Flags& flags, GemmFlags& own) {
  flags.group("Shapes");
  flags.list("--B", own.shapes.batch, "N,...", "GEMMs in a batch");
  flags.list("--M", own.shapes.m, "N,...", "Rows of the activations: tokens");
  flags.list("--N", own.shapes.n, "N,...", "Rows of the weights: output channels");
  flags.list("--K", own.shapes.k, "N,...", "Columns of both: input channels");
  flags.toggle("--pair-NK", own.shapes.pair_nk, "Take N and K in pairs, not in every combination");
  flags.list("--shapes", own.shapes.sets, "SET,...", "Sets from `lowmm list`, labels as MxNxK, or CSV files");
  flags.toggle("--use-llama-shapes", own.llama_shapes, "The set llama");
  flags.toggle("--use-ldm-shapes", own.ldm_shapes, "The set ldm");
  flags.text("--model", own.model, "PATH", "Use the weights of a safetensors file or folder");
}

void add_torchao_flags(Flags& flags, TorchaoFlags& own) {
  flags.group("As torchao's bench_matmul.py: one kernel beside BF16, with and without fast accumulation");
  flags.choice("--shape-gen-name", own.generator, {"llama", "square", "pow2", "sweep", "custom"}, "Shapes");
  flags.count("--n-limit", own.limit, 1, static_cast<int>(kMaxCases), "Stop after this many cases");
  flags.text("--out-filename", own.file, "FILE", "Write its CSV there");
  flags.choice("--scaling-granularity", own.granularity, {"tensorwise", "axiswise", "blockwise"}, "Scales");
  flags.choice("--blockwise-dtype", own.block_type, {"float8_e4m3", "float4"}, "mxfp8 or nvfp4");
}

}  // namespace

Command gemm_command() {
  const auto own = std::make_shared<GemmFlags>();
  Flags flags;
  add_shape_flags(flags, *own);
  add_group_flags(flags, own->groups);
  add_torchao_flags(flags, own->torchao);
  const auto make = [own](const BenchOptions& options, Device::Kind device) -> std::unique_ptr<Sweep> {
    own->apply_fbgemm_sets();
    if (!own->groups.ask_for_groups(own->shapes)) return std::make_unique<GemmSweep>(*own, options, device);
    if (own->model || own->torchao.given())
      throw BadInput("groups cannot be combined with --model or torchao's flags");
    return grouped_sweep(own->groups, own->shapes, options, device);
  };
  return bench_command(
      "gemm", "Time GEMMs beside the vendor's",
      {"bench gemm --shapes decode --kernels bf16,fp8_row --json decode.json",
       "bench gemm --groups 16,128 --total-M 4096 --M 1 --N 2048 --K 5120",
       "bench gemm --model path/to/model --M 1,16,128",
       "bench gemm --kernels bf16_baseline,cutlass_rowwise --use-llama-shapes --export-csv --plot",
       "bench gemm --shape_gen_name=square --scaling_granularity=axiswise --out_filename=fp8.csv"},
      flags, make);
}

}  // namespace lowmm::bench
