#include "plan/moe_steps.hpp"

#include <algorithm>

#include "core/window.hpp"
#include "plan/pieces.hpp"
#include "plan/traits.hpp"

namespace lowmm::planning {
namespace {

constexpr int64_t kMostWholeResultBytes = int64_t{128} << 20;
constexpr int kPartColumnMultiple = 256;  // of whole tiles and blocks of scales

bool is_fused(const Format& format, Device device) {
  return device.kind == Device::cuda &&
         (!format.scaled || (core::is_16bit_or_fp8(format) && format.block_rows == 1));
}

template <class Void>
core::BasicArray<Void> moved(core::BasicArray<Void> array, int64_t elements) {
  if (array.present())
    array.data = reinterpret_cast<Void*>(reinterpret_cast<uintptr_t>(array.data) +
                                         core::bytes_of(array.type, elements));
  return array;
}

class StepBuilder {
 public:
  StepBuilder(const core::MoeProblem& problem, MoeRoute route, std::byte* workspace)
      : problem_(problem), route_(route), pieces_(workspace) {}

  MoeSteps build() {
    place_tables();
    const core::MutableMatrix activated =
        pieces_.matrix(route_.is_skinny() ? between_ : format_, rows_, width_);
    // The down GEMM's results reuse the workspace of all that comes before its input.
    Pieces late = pieces_;
    const core::MutableArray results = place_results(late);
    if (route_.is_skinny()) {
      steps_.gate_up = gemm(problem_.x, problem_.gate_up, problem_.gate_up_bias, activated.elements);
    } else {
      plan_gate_up(activated);
    }
    steps_.down = gemm(core::read_only(activated), problem_.down, problem_.down_bias, results);
    // A GEMM whose groups are not constant calls launch_dependents() only after its PDL wait. So no kernel
    // after gate_up starts until the gather has ended.
    steps_.down.groups.constant = true;
    steps_.combine = {
        core::read_only(results), steps_.gather.table,   problem_.out, problem_.addends, hidden_,
        problem_.choices.tokens,  problem_.choices.slots};
    steps_.bytes = std::max(pieces_.used(), late.used());
    return steps_;
  }

 private:
  void place_tables() {
    core::GatherProblem& gather = steps_.gather;
    core::Choices& choices = gather.choices = problem_.choices;
    gather.sizes = pieces_.take<int>(choices.experts + 1);
    gather.table = {pieces_.take<int>(rows_), pieces_.take<float>(rows_)};
    if (route_.gathers()) gather.sources = pieces_.take<uint32_t>(rows_);
    if (!problem_.routing.present() || route_.routes) return;
    const auto array = [&](DType type) { return pieces_.array(type, choices.tokens, choices.top_k); };
    const core::RouteProblem& route =
        steps_.route.emplace(problem_.routing, array(DType::i32), array(DType::f32));
    choices.ids = {route.ids.data, 1};
    choices.token_stride = choices.top_k;
    choices.slot_stride = 1;
    choices.weights = core::read_only(route.weights);
  }

  core::MutableArray place_results(Pieces& pieces) {
    // An expert's result may pass FP16's range until its routing weight is applied.
    const Format format{between_.element == DType::f16 ? DType::f32 : between_.element};
    const int64_t whole = core::capped_product(rows_, core::bytes_of(format.element, round_up(hidden_, 32)));
    const bool halves = route_.activates() && !route_.is_skinny() && whole > kMostWholeResultBytes;
    steps_.part_columns =
        halves ? std::min(round_up(ceil_div(hidden_, 2), kPartColumnMultiple), hidden_) : hidden_;
    if (route_.kind == MoeRoute::skinny_combined) return {};
    const int64_t start = pieces.used();
    const core::MutableArray results = pieces.elements(format, rows_, steps_.part_columns).elements;
    // Fewer tokens must need no more.
    if (halves) pieces.take(std::max<int64_t>(kMostWholeResultBytes - (pieces.used() - start), 0));
    return results;
  }

  core::GroupedProblem gemm(const core::Matrix& a, const core::Matrix& w, const core::Array& bias,
                            const core::MutableArray& out) const {
    const bool fp32 = a.format.element == DType::f32 || w.format.element == DType::f32;
    const core::Choices& choices = problem_.choices;
    return {
        .gemm = {.batch = choices.experts,
                 .m = a.rows,
                 .n = w.rows,
                 .k = a.k,
                 .a = a,
                 .w = w,
                 .out = {out, bias},
                 .fast_accum = problem_.fast_accum,
                 .device = problem_.device,
                 .math = fp32 ? problem_.math : Math::full},
        .groups = {.count = choices.experts, .extent = choices.count(), .values = {steps_.gather.sizes, 1}}};
  }

  // The steps from x to `activated`.
  void plan_gate_up(const core::MutableMatrix& activated) {
    const core::Matrix tokens = gather_tokens();
    const bool ends = route_.activates() && !format_.scaled;
    const core::MutableArray out =
        ends
            ? activated.elements
            : pieces_.elements(between_, rows_, route_.activates() ? width_ : problem_.gate_up.rows).elements;
    steps_.gate_up = gemm(tokens, problem_.gate_up, problem_.gate_up_bias, out);
    steps_.gate_up.sources = steps_.gather.sources;
    if (route_.activates()) steps_.gate_up.act = problem_.act;
    if (ends) return;

    core::ActivateProblem& activate = steps_.activate.emplace(
        core::read_only(out), activated, route_.activates() ? core::ActivationRule{} : problem_.act,
        steps_.gather.sizes + problem_.choices.experts, false);
    if (!format_.scaled || is_fused(format_, problem_.device)) return;
    activate.out = pieces_.elements(between_, rows_, width_);
    activate.zeroes_rest = true;
    steps_.quantize_rows = quantizer(core::read_only(activate.out.elements), activated, problem_.device);
  }

  // Fills in the steps up to the gather's output, and returns the first GEMM's A.
  core::Matrix gather_tokens() {
    core::GatherProblem& gather = steps_.gather;
    const core::Matrix& given = gather.x = problem_.x;
    const bool stays = route_.gathers() && given.format == format_ && can_gather(given.elements);
    gather.converts = !given.format.scaled && is_fused(format_, problem_.device) && !stays;
    if (!gather.converts && !given.format.scaled && given.format != format_) {
      const core::MutableMatrix tokens = pieces_.matrix(format_, given.rows, hidden_);
      steps_.quantize_tokens = quantizer(given.elements, tokens, problem_.device);
      gather.x = core::read_only(tokens);
    }
    const core::Matrix& x = gather.x;
    const Format format = gather.converts ? format_ : row_format(x.format);
    const bool moves_elements = gather.converts || !route_.gathers();
    gather.out = pieces_.elements(format, !moves_elements ? 0 : route_.gathers() ? x.rows : rows_, hidden_);
    gather.out.rows = rows_;
    const bool shared_scale = !gather.converts && format.block_rows == 0;
    if (!shared_scale) {
      gather.out.scales = pieces_.blocks(gather.out, gather.converts ? format.scale_type() : x.scales.type);
      gather.out.offsets = pieces_.blocks(gather.out, x.offsets.type);
    }
    core::Matrix a = core::read_only(gather.out);
    if (shared_scale) a.scales = x.scales;
    a.global_scale = x.global_scale;
    if (!moves_elements) {
      a.elements = x.elements;
      gather.out.elements = {};
    }
    return a;
  }

  const core::MoeProblem& problem_;
  MoeRoute route_;
  Pieces pieces_;
  int64_t rows_ = problem_.choices.count();
  int64_t hidden_ = problem_.x.k;
  int64_t width_ = problem_.down.k;
  Format format_ = row_format(problem_.activations);
  Format between_ = intermediate_format(problem_.activations);
  MoeSteps steps_{};
};

}  // namespace

Format row_format(const Format& activations) {
  Format format = activations;
  format.block_rows = std::min<int64_t>(format.block_rows, 1);
  return format;
}

Format intermediate_format(const Format& activations) {
  return {activations.scaled ? DType::bf16 : activations.element};
}

MoeSteps steps_of(const core::MoeProblem& problem, MoeRoute route, std::byte* workspace) {
  return StepBuilder(problem, route, workspace).build();
}

core::GroupedProblem MoeSteps::down_part(int part) const {
  const int64_t first = part * part_columns;
  core::GroupedProblem result = down;
  core::GemmProblem& gemm = result.gemm;
  const core::Matrix& w = down.gemm.w;
  gemm.n = std::min(part_columns, gemm.n - first);
  gemm.w.elements = moved(w.elements, w.element_index(0, first, 0));
  if (!w.scales_in_atoms()) {
    gemm.w.scales = moved(w.scales, w.scale_index(0, first, 0));
    gemm.w.offsets = moved(w.offsets, w.offset_index(0, first, 0));
  }
  gemm.out.bias = moved(gemm.out.bias, gemm.out.bias.index(0, 0, first));
  return result;
}

core::CombineProblem MoeSteps::combine_part(int part) const {
  const int64_t first = part * part_columns;
  core::CombineProblem result = combine;
  result.columns = std::min(part_columns, combine.columns - first);
  result.out = moved(combine.out, combine.out.index(0, 0, first));
  for (core::Array& addend : result.addends) addend = moved(addend, addend.index(0, 0, first));
  return result;
}

core::ExpertGemmProblem expert_gemm_of(const core::MoeProblem& problem, const MoeSteps& steps,
                                       core::ExpertGemmProblem::Role role) {
  const bool first = role == core::ExpertGemmProblem::gate_up;
  core::LinearProblem layer{first ? steps.gate_up.gemm : steps.down.gemm};
  const Format format = row_format(problem.activations);
  if (!layer.gemm.a.format.scaled && layer.gemm.a.format != format) layer.prologue.format = format;
  if (first) layer.epilogue.act = problem.act;
  if (role == core::ExpertGemmProblem::combined_down) layer.gemm.out.values = problem.out;
  const bool has_combine = first && steps.combine.results.present();
  return {role,
          layer,
          steps.gather.choices,
          steps.route ? core::RoutingRule{} : problem.routing,
          has_combine ? steps.gather.table : core::ChoiceTable{},
          problem.addends};
}

}  // namespace lowmm::planning
