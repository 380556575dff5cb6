#include "cli/grouped_command.hpp"

#include <algorithm>

#include "cases/shape_sets.hpp"
#include "cases/words.hpp"
#include "cli/kernel_sweep.hpp"
#include "device/bandwidth.hpp"
#include "errors.hpp"
#include "model/architecture.hpp"
#include "ops/grouped_bench.hpp"

namespace lowmm::bench {
namespace {

class GroupedSweep final : public KernelSweep {
 public:
  GroupedSweep(std::vector<GroupedShape> shapes, std::optional<GroupLayout> layout,
               const BenchOptions& options, Device::Kind device)
      : KernelSweep(options, device, shapes.size()),
        shapes_(std::move(shapes)),
        layout_(layout),
        with_quantize_(options.with_quantize) {}

  SweepSpec spec() const override {
    SweepSpec spec = spec_for(Op::gemm, {{"group layout", "group_layout"}});
    for (const GroupedShape& shape : shapes_) spec.cases.push_back({shape.label(), shape.mean().flops()});
    return spec;
  }

  void measure(size_t index, Machine& machine, Runner& runner) override {
    time_groups(bench(machine, runner), shapes_[index], layout_, with_quantize_);
  }

 private:
  std::vector<GroupedShape> shapes_;
  std::optional<GroupLayout> layout_;
  bool with_quantize_;
};

class MoeSweep final : public KernelSweep {
 public:
  MoeSweep(std::vector<MoeShape> shapes, const BenchOptions& options, Device::Kind device)
      : KernelSweep(options, device, shapes.size()), shapes_(std::move(shapes)) {}

  SweepSpec spec() const override {
    SweepSpec spec = spec_for(Op::moe, {{"read us", "read_us"}});
    for (const MoeShape& shape : shapes_) spec.cases.push_back({shape.label(), shape.gemm_shape().flops()});
    return spec;
  }

  void open(Machine& machine, Environment& environment) override {
    KernelSweep::open(machine, environment);
    memory_gbps_ = memory_gbps(machine);
  }

  void measure(size_t index, Machine& machine, Runner& runner) override {
    time_experts(bench(machine, runner), shapes_[index], memory_gbps_);
  }

  Ending conclude(std::span<const Result> results) override {
    const bool with_peer =
        std::ranges::any_of(results, [](const Result& row) { return row.role != Role::ours; });
    return {.outcome = Ending::complete,
            .conclusion =
                fmt::format("\n'read us' is the chosen experts' bytes at {:.0f} GB/s.{}\n", memory_gbps_,
                            with_peer ? " The vendor's rows are the experts' GEMMs alone, with no "
                                        "routing, activation, quantization or sum."
                                      : "")};
  }

 private:
  std::vector<MoeShape> shapes_;
  double memory_gbps_ = 0;
};

// One dimension of a layer, as typed. The defaults are those of Qwen3-30B-A3B.
struct MoeDim {
  const char* flag;
  int64_t MoeShape::* field;
  const char* otherwise;
  const char* help;
  std::vector<std::string> lists{};
};

struct MoeFlags {
  std::vector<MoeDim> dims{{"--experts", &MoeShape::experts, "128", "Experts in the layer"},
                           {"--top-k", &MoeShape::top_k, "8", "Experts for each token"},
                           {"--hidden", &MoeShape::hidden, "2048", "The width of a token"},
                           {"--intermediate", &MoeShape::intermediate, "768", "The width inside an expert"},
                           {"--tokens", &MoeShape::tokens, "1,16,128,4096", "Batch sizes"}};
  std::optional<std::string> model;
  std::string scoring;
  int groups = 0;  // these two are 0 unless they are given
  int top_groups = 0;
  std::string act;
  bool interleaved = false;
  bool biases = false;
  bool residual = false;
  int shared_experts = 0;
  int ranks = 1;
  std::optional<double> skew;
};

constexpr const char* kNoScoring = "none";

// The model's layer or the default one, under the flags that are not sizes. A size that is still open is 0.
MoeShape moe_settings(const MoeFlags& flags) {
  MoeShape shape;
  if (flags.model) {
    const std::optional<MoeShape> experts = open_architecture(*flags.model, 1).experts;
    if (!experts) throw BadInput(*flags.model + ": the model has no routed experts");
    shape = *experts;
  }
  if (const auto* found = std::ranges::find(kScoringNames, flags.scoring); found != kScoringNames.end())
    shape.scoring = static_cast<Routing::Scoring>(found - kScoringNames.begin());
  if (flags.scoring == kNoScoring) shape.scoring.reset();
  if (flags.groups > 0) shape.groups = flags.groups;
  if (flags.top_groups > 0 || flags.groups == 1) shape.top_groups = std::max(flags.top_groups, 1);
  if (!flags.act.empty()) shape.act = Activation::parse(flags.act);
  shape.act.interleaved |= flags.interleaved;
  shape.biases |= flags.biases;
  shape.residual = flags.residual;
  shape.shared_experts = flags.shared_experts;
  shape.ranks = flags.ranks;
  shape.skew = flags.skew.value_or(0);
  constexpr double kMostSkew = 16;
  if (shape.skew < 0 || shape.skew > kMostSkew)
    throw BadInput(fmt::format("--skew: {} is not from 0 to {}", shape.skew, kMostSkew));
  return shape;
}

std::vector<MoeShape> moe_shapes(const MoeFlags& flags) {
  std::vector<MoeShape> shapes{moe_settings(flags)};
  for (const MoeDim& dim : flags.dims) {
    if (dim.lists.empty() && shapes.front().*dim.field > 0) continue;
    Sizes sizes;
    for (const std::string& word :
         comma_separated(dim.lists.empty() ? std::vector<std::string>{dim.otherwise} : dim.lists))
      add_once(sizes, parse_size(word, dim.flag));
    require_few_cases(static_cast<double>(shapes.size()) * static_cast<double>(sizes.size()));
    std::vector<MoeShape> more;
    for (MoeShape shape : shapes) {
      for (const int64_t size : sizes) {
        shape.*dim.field = size;
        more.push_back(shape);
      }
    }
    shapes = std::move(more);
  }
  std::ranges::for_each(shapes, &MoeShape::require_sensible);
  return shapes;
}

}  // namespace

void add_group_flags(Flags& flags, GroupFlags& own) {
  flags.group("Groups");
  flags.toggle("--grouped", own.grouped, "--M, --N and --K list the groups of one call");
  flags.list("--groups", own.groups, "G,...", "Repeat each shape as this many groups");
  flags.list("--total-M", own.total_m, "N,...", "Draw uneven rows for the groups, with this sum");
  flags.list("--total-K", own.total_k, "N,...", "The same for K, which implies split_k");
  flags.choice("--group-layout", own.layout, {kGroupLayoutNames.begin(), kGroupLayoutNames.end()},
               "How the groups lie in memory; stacked, unless their sizes imply another");
}

std::unique_ptr<Sweep> grouped_sweep(const GroupFlags& flags, const ShapeFlags& shapes,
                                     const BenchOptions& options, Device::Kind device) {
  return std::make_unique<GroupedSweep>(grouped_shapes(flags, shapes, device), layout_named(flags.layout),
                                        options, device);
}

Command moe_command() {
  const auto own = std::make_shared<MoeFlags>();
  Flags flags;
  flags.group("The layer; by default Qwen3-30B-A3B's");
  flags.text("--model", own->model, "PATH",
             "Take the sizes, routing, activation and biases from a config.json, or a folder with one");
  for (MoeDim& dim : own->dims)
    flags.list(dim.flag, dim.lists, "N,...", fmt::format("{}; {}", dim.help, dim.otherwise));
  flags.choice("--act", own->act, {activation_names().begin() + 1, activation_names().end()},
               "The activation, by default silu_mul");
  flags.toggle("--interleaved", own->interleaved, "Gate and up rows alternate");
  flags.toggle("--bias", own->biases, "Both GEMMs have a bias");
  flags.toggle("--residual", own->residual, "Add a residual");
  flags.count("--shared-experts", own->shared_experts, 0, kMaxExperts,
              "Further experts that take every token");
  flags.group("Routing");
  std::vector<std::string> scorings(kScoringNames.begin(), kScoringNames.end());
  scorings.emplace_back(kNoScoring);
  flags.choice("--scoring", own->scoring, scorings, "Route from logits, and not from given ids");
  flags.count("--route-groups", own->groups, 1, kMaxRoutingGroups, "The experts form this many groups");
  flags.count("--top-groups", own->top_groups, 1, kMaxRoutingGroups, "Groups for each token; 1");
  flags.count("--ep", own->ranks, 1, kMaxExperts, "Time the busiest of N ranks under expert parallelism");
  flags.number("--skew", own->skew, "S", "The n-th most popular expert has the weight n^-S; 0");
  const auto make = [own](const BenchOptions& options, Device::Kind device) {
    return std::make_unique<MoeSweep>(moe_shapes(*own), options, device);
  };
  return bench_command(
      "moe", "Time a whole expert layer under random routing",
      {"bench moe --kernels fp8_group:fp8_block,bf16:int4_g128",
       "bench moe --experts 32 --top-k 4 --hidden 2880 --intermediate 2880 --kernels bf16:mxfp4",
       "bench moe --model config.json --ep 8 --skew 1 --residual"},
      flags, make);
}

}  // namespace lowmm::bench
