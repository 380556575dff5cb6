#include "soak/jobs.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <deque>
#include <memory>
#include <utility>

#include "conv/expectation.hpp"
#include "gemm/expectation.hpp"
#include "grouped/moe_rig.hpp"
#include "grouped/rig.hpp"
#include "linear/expectation.hpp"
#include "soak/blocks.hpp"
#include "support/call.hpp"
#include "support/suite.hpp"

namespace lowmm::test {
namespace {

Context with(Context context, std::span<std::byte> workspace) {
  context.workspace = workspace;
  return context;
}

void append(Bytes& all, const Tensor& tensor) {
  const Bytes image = tensor.image();
  all.insert(all.end(), image.begin(), image.end());
}

// Aligned and large enough for several waves, split-K and conversions, which the property tests seldom are.
GemmCase any_tuned_case(Random& random) {
  const Draw draw = Draw::from(random);
  const Kernel kernel = draw.from_list(tuned_kernels()).kernel;
  return {.kernel = kernel.name(),
          .m = draw.between(1, draw.one_of({8, 64, 300})),
          .n = 8 * draw.between(1, draw.one_of({16, 128})),
          .k = 32 * draw.between(1, draw.one_of({8, 64})),
          .bias_type = draw.one_of({DType::none, DType::f32}),
          .fast_accum = draw.flag(),
          .packed = draw.flag(),
          .constant = draw.flag(),
          .cap = draw.one_of({0, 0, 2, 9})};
}

Job gemm_of(Device device, Random& random) {
  const auto rig = std::make_shared<Rig>(
      random.one_in(3) ? any_gemm_case(Draw::from(random)) : any_tuned_case(random), device);
  const Plan plan = any_of(plans(rig->gemm(), rig->context()), random);
  return {"gemm " + text(rig->problem()) + " | " + plan.describe(),
          plan.workspace_bytes(),
          [=](auto workspace) { gemm(rig->gemm(), with(rig->context(), workspace), &plan); },
          [=] { rig->reset_out(); },
          [=] { return rig->out().image(); },
          [=] {
            const Bytes image = rig->out().image();
            return Expectation(*rig).met_by(image);
          }};
}

Job groups(Device device, Random& random) {
  const GroupedCase problem = any_grouped_case(random);
  const auto rig = std::make_shared<GroupedRig>(problem, device);
  const GroupedPlan plan = any_of(grouped_plans(rig->gemm(), rig->context()), random);
  return {"grouped_gemm " + text(problem) + " | " + plan.describe(),
          plan.workspace_bytes(),
          [=](auto workspace) { grouped_gemm(rig->gemm(), with(rig->context(), workspace), &plan); },
          [=] { rig->reset_out(); },
          [=] { return rig->out().image(); },
          [=] { return rig->out_is_right(); },
          problem.grouping != Grouping::scatter_add};
}

Job list(Device device, Random& random) {
  const auto rigs = std::make_shared<std::deque<Rig>>();
  std::vector<Gemm> members;
  std::string label = "grouped_gemm of a list";
  for (int64_t count = 1 + random.below(4); count > 0; --count) {
    GemmCase member = any_gemm(random);
    if (!rigs->empty()) member.kernel = rigs->front().problem().kernel;
    members.push_back(rigs->emplace_back(member, device).gemm());
    label += "; " + text(member);
  }
  return {label,
          grouped_workspace_bytes(members),
          [=](auto workspace) { grouped_gemm(members, with(rigs->front().context(), workspace)); },
          [=] { std::ranges::for_each(*rigs, &Rig::reset_out); },
          [=] {
            Bytes all;
            for (const Rig& rig : *rigs) append(all, rig.out());
            return all;
          },
          [=] {
            for (const Rig& rig : *rigs) {
              const Bytes image = rig.out().image();
              if (testing::AssertionResult result = Expectation(rig).met_by(image); !result) return result;
            }
            return testing::AssertionSuccess();
          }};
}

Job experts(Device device, Random& random) {
  MoeCase problem = any_moe_case(random, random.pick({1, 16}));
  problem.rows.exact = problem.choices.exact = false;
  const auto rig = std::make_shared<MoeRig>(problem, device);
  const MoePlan plan = any_of(moe_plans(rig->layer(), rig->context()), random);
  return {"moe " + text(problem) + " | " + plan.describe(),
          plan.workspace_bytes(),
          [=](auto workspace) { moe(rig->layer(), with(rig->context(), workspace), &plan); },
          [=] { rig->reset_out(); },
          [=] { return rig->out().image(); },
          [=] { return rig->out_is_right(); }};
}

Job convolution(Device device, Random& random) {
  const auto rig = std::make_shared<ConvRig>(any_conv_case(Draw::from(random)), device);
  const Conv3dPlan plan = any_of(conv3d_plans(rig->conv(), rig->context()), random);
  return {"conv3d " + text(rig->problem) + " | " + plan.describe(),
          plan.workspace_bytes(),
          [=](auto workspace) { conv3d(rig->conv(), with(rig->context(), workspace), &plan); },
          [=] { rig->reset_out(); },
          [=] { return rig->out.image(); },
          [=] {
            const Bytes image = rig->out.image();
            return ConvExpectation(*rig).met_by(image);
          }};
}

// Nearly every call of a layer reads what the call before it wrote, and so does the next layer's first.
class Layer {
 public:
  Layer(const GemmCase& problem, const View& input, bool packs, uint64_t seed)
      : rig_(problem, input.device),
        kernel_(Kernel::parse(problem.kernel)),
        input_(input),
        packs_(packs),
        weights_(input.device, DType::bf16, {problem.n, problem.k}),
        packed_(rig_.w().operand(), kernel_.a),
        unpacked_(input.device, kernel_.w, {problem.n, problem.k}),
        dequantized_(input.device, DType::f32, {problem.m, problem.k}) {
    weights_.fill(normal(seed, 1 / std::sqrt(static_cast<float>(problem.k))));
  }

  View output() const { return rig_.out().view(); }

  size_t workspace() const {
    return std::max({quantize_workspace_bytes(weights_.view(), kernel_.w),
                     quantize_workspace_bytes(input_, kernel_.a), workspace_bytes(gemm_of())});
  }

  void call(std::span<std::byte> workspace) const {
    const Context context = with(rig_.context(), workspace);
    quantize(input_, rig_.a().operand(), context);
    dequantize(rig_.a().operand(), dequantized_.view(), context);
    quantize(weights_.view(), rig_.w().operand(), context);
    if (packs_) {
      pack(rig_.w().operand(), kernel_.a, packed_.memory.span(), context);
      unpack(packed_.operand, unpacked_.operand(), context);
    }
    gemm(gemm_of(), context);
  }

  std::vector<const Tensor*> written() const {
    std::vector<const Tensor*> all{&rig_.out(), &packed_.memory, &dequantized_};
    for (const OwnedOperand* operand : {&rig_.a(), &rig_.w(), &unpacked_})
      std::ranges::copy(operand->parts(), std::back_inserter(all));
    return all;
  }

  testing::AssertionResult is_right() const {
    const int64_t k = rig_.problem().k;
    testing::AssertionResult result = same_values(dequantized_.values(), rig_.a().values(), k, 0x1p-22);
    if (result && packs_) result = same_values(unpacked_.values(), rig_.w().values(), k);
    const Bytes image = rig_.out().image();
    return result ? Expectation(rig_).met_by(image) : result;
  }

 private:
  Gemm gemm_of() const {
    Gemm result = rig_.gemm();
    if (packs_) result.w = packed_.operand;
    return result;
  }

  Rig rig_;
  Kernel kernel_;
  View input_;
  bool packs_;
  Tensor weights_;
  PackedOperand packed_;
  OwnedOperand unpacked_;
  Tensor dequantized_;
};

Job network(Device device, Random& random) {
  const int64_t tokens = 1 + random.below(random.pick({8, 64, 200}));
  int64_t width = 32 * (1 + random.below(16));
  const Tensor input(device, DType::bf16, {tokens, width});
  input.fill(normal(random.below(1000)));
  const auto layers = std::make_shared<std::deque<Layer>>();
  std::vector<const Tensor*> written;
  Job job{.label = "layers", .call = {}, .reset = {}, .image = {}, .is_right = {}};
  for (int count = 0; count < 3; ++count) {
    GemmCase problem = any_tuned_case(random);
    problem.m = tokens;
    problem.k = std::exchange(width, 32 * (1 + random.below(16)));
    problem.n = width;
    problem.bias_type = DType::none;
    problem.constant = false;
    const bool packs = std::exchange(problem.packed, false);
    const Layer& layer = layers->emplace_back(
        problem, count == 0 ? View(input.view()) : layers->back().output(), packs, random.below(1000));
    std::ranges::copy(layer.written(), std::back_inserter(written));
    job.label += "; " + text(problem) + (packs ? ", packed in the chain" : "");
    job.workspace_bytes = std::max(job.workspace_bytes, layer.workspace());
  }
  job.call = [layers, input](auto workspace) {
    for (const Layer& layer : *layers) layer.call(workspace);
  };
  job.reset = [written] { std::ranges::for_each(written, &Tensor::poison); };
  job.image = [written] {
    Bytes all;
    for (const Tensor* tensor : written) append(all, *tensor);
    return all;
  };
  job.is_right = [layers, written] {
    if (!std::ranges::all_of(written, &Tensor::guards_intact))
      return testing::AssertionFailure() << "a write beside a tensor";
    for (const Layer& layer : *layers) {
      if (testing::AssertionResult result = layer.is_right(); !result) return result;
    }
    return testing::AssertionSuccess();
  };
  return job;
}

// Gated MLPs that update one hidden state in place. Each call reads what the call before it wrote.
class MlpChain {
 public:
  MlpChain(Device device, Random& random) {
    const DType type = random.pick({DType::bf16, DType::f16});
    const int64_t tokens = 1 + random.below(random.pick({1, 8, 16, 80}));
    const int64_t width = 64 * (1 + random.below(6));
    const OwnedOperand hidden(device, {type}, {tokens, width});
    hidden.fill({normal(random.below(1000))});
    written_.push_back(hidden.elements());
    start_ = hidden.elements().image();
    for (int count = 0; count < 2; ++count) {
      const std::vector<LinearCase> mlp = any_mlp(random, type, tokens, width);
      const OwnedOperand inner(device, {type}, {tokens, mlp[0].outputs()});
      written_.push_back(inner.elements());
      rigs_.emplace_back(mlp[0], hidden, inner.elements());
      rigs_.emplace_back(mlp[1], inner, hidden.elements());
    }
    for (const LinearRig& rig : rigs_) {
      const Plan& plan = plans_.emplace_back(any_of(linear_plans(rig.linear(), rig.context()), random));
      label += "; " + text(rig.problem()) + " | " + plan.describe();
      workspace_bytes = std::max(workspace_bytes, plan.workspace_bytes());
    }
  }

  void call(std::span<std::byte> workspace) const {
    for (size_t i = 0; i < rigs_.size(); ++i)
      linear(rigs_[i].linear(), with(rigs_[i].context(), workspace), &plans_[i]);
  }

  void reset() const {
    std::ranges::for_each(written_, &Tensor::poison);
    written_.front().restore(start_);
  }

  Bytes image() const {
    Bytes all;
    for (const Tensor& tensor : written_) append(all, tensor);
    return all;
  }

  // The chain overwrites its inputs, so the calls run again, and each is checked before the next.
  testing::AssertionResult is_right() const {
    const Bytes chained = image();
    reset();
    for (size_t i = 0; i < rigs_.size(); ++i) {
      LinearExpectation expectation(rigs_[i]);
      rigs_[i].call(&plans_[i]);
      if (testing::AssertionResult result = expectation.met_by(rigs_[i].out().image()); !result)
        return result << " in call " << i;
    }
    if (image() != chained) return testing::AssertionFailure() << "the calls give other bits one by one";
    return testing::AssertionSuccess();
  }

  std::string label = "linear";
  size_t workspace_bytes = 0;

 private:
  std::vector<Tensor> written_;  // the hidden state first
  Bytes start_;
  std::vector<LinearRig> rigs_;
  std::vector<Plan> plans_;
};

Job mlps(Device device, Random& random) {
  const auto chain = std::make_shared<MlpChain>(device, random);
  return {chain->label,
          chain->workspace_bytes,
          [=](auto workspace) { chain->call(workspace); },
          [=] { chain->reset(); },
          [=] { return chain->image(); },
          [=] { return chain->is_right(); }};
}

}  // namespace

Plan any_of(const std::vector<Plan>& plans, Random& random) {
  return plans[random.one_in(2) ? 0 : random.below(std::ssize(plans))];
}

Job any_job(int kind, Device device, Random& random) {
  constexpr std::array<Job (*)(Device, Random&), kJobKinds> kKinds{
      gemm_of, groups, list, experts, convolution, network, mlps, expert_blocks, autoencoder_block};
  return kKinds.at(kind)(device, random);
}

}  // namespace lowmm::test
