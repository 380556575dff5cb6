#include "soak/blocks.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <memory>
#include <utility>

#include "conv/owned_volume.hpp"
#include "grouped/rig.hpp"
#include "lowmm/conv_fusion.hpp"
#include "lowmm/lookup.hpp"
#include "lowmm/quantize_transposed.hpp"
#include "support/call.hpp"
#include "support/owned_operand.hpp"
#include "support/suite.hpp"

namespace lowmm::test {
namespace {

// A list of calls, which owns their tensors.
class Block {
 public:
  using Call = std::function<void(const Context&)>;

  Block(Device device, Random& random)
      : device_(device), random_(random), context_(context_for(device, random.pick({0, 0, 2, 9}))) {}

  const Context& context() const { return context_; }

  // A Tensor or an OwnedVolume that the calls write.
  template <class Owned, class... Options>
  MutableView result(DType type, const Dims& shape, const Options&... options) {
    const Owned owned(device_, type, shape, options...);
    results_.push_back({[owned] { owned.poison(); }, [owned] { return owned.image(); },
                        [owned] {
                          const auto finite = [](float value) { return std::isfinite(value); };
                          return owned.only_elements_written(owned.image()) &&
                                 std::ranges::all_of(owned.values(), finite);
                        }});
    return owned.view();
  }

  template <class Owned>
  View input(DType type, const Dims& shape, const Pattern& pattern) {
    const Owned& owned = keep<Owned>(device_, type, shape);
    owned.fill(pattern);
    return owned.view();
  }

  Pattern noise(float deviation = 1) { return normal(random_.below(1000), deviation); }

  template <class Owned, class... Arguments>
  const Owned& keep(const Arguments&... arguments) {
    auto owned = std::make_shared<const Owned>(arguments...);
    kept_.push_back(owned);
    return *owned;
  }

  void add(const std::string& label, size_t workspace_bytes, Call call) {
    label_ += (label_.empty() ? "" : "; ") + label;
    steps_.push_back({workspace_bytes, std::move(call)});
  }

  // Adds run(problem, context, plan), under one of the plans.
  template <class Problem>
  void add(const std::string& label, const Problem& problem,
           std::vector<Plan> (*list)(const Problem&, const Context&),
           void (*run)(const Problem&, const Context&, const Plan*)) {
    const Plan plan = any_of(list(problem, context_), random_);
    add(label + " | " + plan.describe(), plan.workspace_bytes(),
        [=](const Context& context) { run(problem, context, &plan); });
  }

  Job job() && {
    const auto block = std::make_shared<const Block>(std::move(*this));
    return {fmt::format("{}; cap={}", block->label_, block->context_.max_sms),
            std::ranges::max(block->steps_, {}, &Step::workspace_bytes).workspace_bytes,
            [=](auto workspace) { block->call(workspace); },
            [=] { block->reset(); },
            [=] { return block->image(); },
            [=] { return block->is_right(); }};
  }

 private:
  struct Step {
    size_t workspace_bytes;
    Call call;
  };
  struct Result {
    std::function<void()> poison;
    std::function<Bytes()> image;
    std::function<bool()> is_clean;  // a stray or early read leaves a NaN
  };

  void call(std::span<std::byte> workspace) const {
    Context context = context_;
    context.workspace = workspace;
    for (const Step& step : steps_) step.call(context);
  }

  void reset() const {
    for (const Result& result : results_) result.poison();
  }

  Bytes image() const {
    Bytes all;
    for (const Result& result : results_) std::ranges::copy(result.image(), std::back_inserter(all));
    return all;
  }

  testing::AssertionResult is_right() const {
    const Bytes chained = image();
    reset();
    for (const Step& step : steps_) with_workspace(device_, context_, step.workspace_bytes, step.call);
    for (size_t i = 0; i < results_.size(); ++i) {
      if (!results_[i].is_clean())
        return testing::AssertionFailure() << "result " << i << " is not finite, or has a write beside it";
    }
    if (image() != chained) return testing::AssertionFailure() << "the calls give other bits one by one";
    return testing::AssertionSuccess();
  }

  Device device_;
  Random& random_;  // only until job()
  Context context_;
  std::string label_;
  std::vector<Step> steps_;
  std::vector<Result> results_;
  std::vector<std::shared_ptr<const void>> kept_;
};

}  // namespace

// The layers share their buffers, so a call that reads too early finds the previous layer's values.
Job expert_blocks(Device device, Random& random) {
  Block block(device, random);
  const Kernel kernel = Kernel::parse(random.pick({"bf16", "bf16:int4_g128", "bf16:int4z_g32", "bf16:mxfp4",
                                                   "fp8_row", "fp8_group:fp8_block", "fp8_group:mxfp4"}));
  const int64_t tokens = 1 + random.below(device == kGpu ? random.pick({1, 4, 16, 200}) : 4);
  const int64_t width = 128 * (1 + random.below(device == kGpu ? 4 : 1));
  const int64_t inner = 128 * (1 + random.below(device == kGpu ? 2 : 1));
  const int64_t routed = random.pick({4, 8});
  const int shared = random.pick({0, 1, 2});
  const auto packed = [&](const Dims& shape) {
    const auto& plain = block.keep<OwnedOperand>(device, kernel.w, shape);
    plain.fill(random_contents(kernel.w, random.below(1000)));
    return block.keep<PackedOperand>(Operand(plain.operand()), kernel.a).operand;
  };

  const MutableView hidden = block.result<Tensor>(DType::bf16, {tokens, width});
  const Operand table{block.input<Tensor>(DType::bf16, {tokens, width}, block.noise())};
  Integers words(tokens);
  for (int64_t& word : words) word = random.below(tokens);
  const auto& listed = block.keep<Tensor>(device, DType::i32, Dims{tokens});
  write_integers(listed, words);
  const View rows = listed.view();
  block.add(fmt::format("dequantize_rows {}x{}", tokens, width), 0,
            [=](const Context& context) { dequantize_rows(table, rows, hidden, context); });

  const MutableView x = block.result<Tensor>(DType::bf16, {tokens, width});
  const MutableView logits = block.result<Tensor>(random.pick({DType::bf16, DType::f32}), {tokens, routed});
  const Operand gate_up = packed({routed + shared, 2 * inner, width});
  const Operand down = packed({routed + shared, width, inner});
  for (int count = 0; count < 2; ++count) {
    // This gain brings the gates near 2.
    const RmsNorm norm{
        block.input<Tensor>(DType::bf16, {width}, block.noise(2 / std::sqrt(static_cast<float>(width))))};
    block.add("rms_norm", rms_norm_workspace_bytes(hidden, {DType::bf16}),
              [=](const Context& context) { rms_norm(hidden, norm, {x}, context); });
    const Operand router{block.input<Tensor>(DType::bf16, {routed, width}, block.noise())};
    block.add("router", Linear{{x}, router, logits}, linear_plans, linear);

    Moe layer{.x = {x},
              .gate_up = gate_up,
              .down = down,
              .out = hidden,
              .options = {.activations = kernel.a, .residual = hidden, .shared_experts = shared}};
    Routing routing{.top_k = random.pick({1, 2}),
                    .scoring = random.pick({Routing::softmax, Routing::sigmoid, Routing::topk_softmax}),
                    .renormalize = random.one_in(2)};
    if (routing.scoring == Routing::sigmoid) {
      routing.bias = block.input<Tensor>(DType::f32, {routed}, block.noise(0.1F));
      routing.groups = 2;
    }
    if (random.one_in(3)) {
      const MutableView ids = block.result<Tensor>(DType::i32, {tokens, routing.top_k});
      const MutableView weights = block.result<Tensor>(DType::f32, {tokens, routing.top_k});
      block.add("route", 0, [=](const Context& context) { route(logits, routing, ids, weights, context); });
      layer.topk_ids = ids;
      layer.topk_weights = weights;
    } else {
      layer.logits = logits;
      layer.routing = routing;
    }
    block.add(fmt::format("moe {} experts={}+{} width={} top_k={}", kernel.name(), routed, shared, inner,
                          routing.top_k),
              layer, moe_plans, moe);
  }

  const Format format = Format::parse(random.pick({"fp8_tensor", "fp8_row", "fp8_group"}));
  const auto quantized = [&](const Dims& shape) -> MutableOperand {
    return {block.result<Tensor>(format.element, shape), format,
            block.result<Tensor>(DType::f32, format.scale_shape(shape))};
  };
  const QuantizeTransposed both{hidden, quantized({tokens, width}), quantized({width, tokens})};
  block.add(fmt::format("quantize_transposed {}", format.name()), quantize_transposed_workspace_bytes(both),
            [=](const Context& context) { quantize_transposed(both, context); });
  return std::move(block).job();
}

Job autoencoder_block(Device device, Random& random) {
  Block block(device, random);
  const int64_t channels = device == kGpu ? random.pick({24, 64, 96, 128}) : 8;
  const Dims shape{1 + random.below(2), channels, 1 + random.below(2), 1 + random.below(20),
                   1 + random.below(20)};
  const Format format = Format::parse(random.pick({"bf16", "fp8_tensor"}));
  const int frames = random.pick({1, 3});
  const auto packed = [&](const Format& as, int depth) {
    const float deviation = 1 / std::sqrt(static_cast<float>(9 * depth * channels));
    Operand plain{block.input<OwnedVolume>(as.element, {channels, channels, depth, 3, 3},
                                           block.noise(as.scaled ? 1 : deviation)),
                  as};
    if (as.scaled) plain.scales = block.input<Tensor>(DType::f32, {}, constant(deviation));
    const auto& memory = block.keep<Tensor>(raw_memory(device, packed_filter_bytes(plain)));
    return pack_filter(plain, memory.span(), block.context());
  };

  const View start = block.input<OwnedVolume>(DType::bf16, shape, block.noise());
  MutableOperand prepared{
      block.result<OwnedVolume>(format.element,
                                {shape[0], channels, shape[2] + frames - 1, shape[3], shape[4]}),
      format};
  if (format.scaled) prepared.scales = block.result<Tensor>(DType::f32, {});
  const MutableView hidden = block.result<OwnedVolume>(DType::bf16, shape);
  for (const bool last : {false, true}) {
    const View x = last ? View(hidden) : start;
    const Conv3dPrepareOptions options{
        .norm = {.kind = random.pick({ChannelNorm::rms, ChannelNorm::group}),
                 .weight = block.input<Tensor>(DType::bf16, {channels}, block.noise()),
                 .groups = 4},
        .act = {Activation::silu},
        .pad_before = {frames - 1, 0, 0}};
    block.add(fmt::format("conv3d_prepare {} {}", testing::PrintToString(shape), format.name()),
              conv3d_prepare_workspace_bytes(x, format, options),
              [=](const Context& context) { conv3d_prepare(x, prepared, context, options); });
    block.add(fmt::format("conv3d {}x3x3", frames),
              Conv3d{.x = prepared,
                     .filter = packed(format, frames),
                     .out = hidden,
                     .pad_before = {0, 1, 1},
                     .pad_after = {0, 1, 1},
                     .options = {.residual = last ? start : View{}}},
              conv3d_plans, conv3d);
  }

  const Operand filter = packed({DType::bf16}, 1);
  const MutableView folded = block.result<OwnedVolume>(DType::bf16, {4 * channels, channels, 1, 2, 2});
  const MutableView phases =
      block.result<OwnedVolume>(DType::bf16, {shape[0], 4 * channels, shape[2], shape[3] + 1, shape[4] + 1});
  const MutableView out = block.result<OwnedVolume>(
      DType::bf16, {shape[0], channels, shape[2], 2 * shape[3], 2 * shape[4]}, random.pick({kNdhwc, kNcdhw}));
  block.add("conv3d_phase_filter", 0,
            [=](const Context& context) { conv3d_phase_filter(filter, folded, context); });
  // The library must notice that its previous call wrote this constant filter.
  block.add("conv3d 1x2x2",
            Conv3d{.x = {hidden},
                   .filter = {.data = folded, .constant = true},
                   .out = phases,
                   .pad_before = {0, 1, 1},
                   .pad_after = {0, 1, 1}},
            conv3d_plans, conv3d);
  block.add("conv3d_interleave", 0,
            [=](const Context& context) { conv3d_interleave(phases, out, context, {.shortcut = hidden}); });
  return std::move(block).job();
}

}  // namespace lowmm::test
