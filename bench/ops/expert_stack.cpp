#include "ops/expert_stack.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "check/sampled_rows.hpp"
#include "device/random.hpp"
#include "lowmm/pack.hpp"
#include "ops/grouped_fixture.hpp"

namespace lowmm::bench {
namespace {

constexpr uint64_t kRoutingSeed = 4;
constexpr uint64_t kDownSeed = 6;
constexpr uint64_t kOrderSeed = 7;
constexpr uint64_t kRouterWeightSeed = 8;
constexpr uint64_t kLogitSeed = 9;
constexpr uint64_t kBiasSeed = 10;  // and the next two

// From 0 to 1, in steps that BF16 holds exactly up to 2.
float fraction(uint64_t seed, int64_t index) {
  return static_cast<float>(random_bits(seed, index) % 128) / 128;
}

}  // namespace

MoeRouting::MoeRouting(const MoeShape& layer, const Machine& machine)
    : shape(layer),
      block(std::gcd(layer.experts / layer.groups, layer.local_experts())),
      ids(layer.routing(machine.seeded(kRoutingSeed))) {
  std::vector<int64_t> counts(shape.experts);
  std::vector<int64_t> rows(shape.ranks);
  for (const int32_t id : ids) {
    ++counts[id];
    ++rows[id / shape.local_experts()];
  }
  rank = std::ranges::max_element(rows) - rows.begin();
  std::vector<int32_t> numbers;
  for (int64_t id = 0, chosen = 0; id < shape.experts; ++id) {
    if (id % block == 0) chosen = 0;
    numbers.push_back(static_cast<int32_t>(id - id % block + chosen));
    if (counts[id] == 0) continue;
    ++chosen;
    if (!is_local(id)) continue;
    sizes.push_back(counts[id]);
    most_chosen = std::max(most_chosen, chosen);
  }
  for (int32_t& id : ids) id = numbers[id];
  sizes.insert(sizes.end(), shape.shared_experts, shape.tokens);
}

std::vector<Shape> MoeRouting::gemms() const {
  std::vector<Shape> members;
  for (const int64_t rows : sizes) {
    members.push_back({rows, shape.up_rows(), shape.hidden});
    members.push_back({rows, shape.hidden, shape.intermediate});
  }
  return members;
}

double MoeRouting::bytes_of_one(const Format& weights) const {
  return static_cast<double>(stored_bytes(weights, {1, shape.up_rows(), shape.hidden}) +
                             stored_bytes(weights, {1, shape.hidden, shape.intermediate}));
}

double MoeRouting::expert_bytes(const Format& weights) const {
  return static_cast<double>(sizes.size()) * bytes_of_one(weights);
}

Work MoeRouting::work(const Kernel& kernel, const Peaks& peaks) const {
  const auto token_bytes =
      static_cast<double>(stored_bytes(token_format(kernel), {shape.tokens, shape.hidden}));
  Work work{0, expert_bytes(kernel.w) + (shape.residual ? 3 : 2) * token_bytes, peak_for(kernel, peaks)};
  for (const Shape& gemm : gemms()) work.flops += gemm.flops();
  return work;
}

ExpertStack::ExpertStack(Machine& machine, const MoeRouting& routing, const GemmSetup& setup, int copies)
    : machine_(machine),
      routing_(routing),
      setup_(setup),
      // Every routing reads the shared experts.
      routings_per_copy_(
          static_cast<int>(routing.shape.shared_experts > 0 ? 1 : routing.block / routing.most_chosen)),
      order_(shuffled(routing.shape.experts, routing.block, machine.seeded(kOrderSeed))),
      layers_(copies),
      check_(machine, routing.shape, setup.kernel, build()) {}

ExpertCheck::Sample ExpertStack::build() {
  const MoeShape& shape = routing_.shape;
  const int64_t experts = shape.local_experts() + shape.shared_experts;
  Moe common{.options = {.activations = setup_.kernel.a,
                         .fast_accum = setup_.fast_accum,
                         .math = setup_.kernel.math,
                         .act = shape.act,
                         .shared_experts = shape.shared_experts}};
  if (shape.scoring) {
    common.routing = {.top_k = static_cast<int>(shape.top_k),
                      .scoring = *shape.scoring,
                      .renormalize = shape.scoring != Routing::topk_softmax,
                      .groups = shape.groups,
                      .top_groups = shape.top_groups};
  }
  if (shape.scoring == Routing::sigmoid) {
    // Too small to close the gap that add_logits() leaves.
    common.routing.bias = normal({DType::f32}, {shape.experts}, kBiasSeed, 0.004F);
  }
  if (shape.biases) {
    const Format format = token_format(setup_.kernel);
    common.options.gate_up_bias = normal(format, {experts, shape.up_rows()}, kBiasSeed + 1, 0.5F);
    common.options.down_bias = normal(format, {experts, shape.hidden}, kBiasSeed + 2, 0.5F);
  }
  if (shape.ranks > 1) {
    std::vector<int32_t> map(shape.experts, -1);
    const auto first = map.begin() + routing_.rank * shape.local_experts();
    std::iota(first, first + shape.local_experts(), 0);
    common.options.expert_map = uploaded(machine_, map);
  }
  std::ranges::fill(layers_, common);
  for (int copy = 0; copy < std::ssize(layers_); ++copy) shape.scoring ? add_logits(copy) : add_ids(copy);

  ExpertCheck::Sample checked = sample();
  add_matrices({experts, shape.up_rows(), shape.hidden}, kWeightSeed, &Moe::gate_up, &ExpertMatrices::gate_up,
               checked.choices);
  add_matrices({experts, shape.hidden, shape.intermediate}, kDownSeed, &Moe::down, &ExpertMatrices::down,
               checked.choices);
  return checked;
}

int64_t ExpertStack::expert_of(int copy, int64_t choice) const {
  const int64_t id = routing_.ids[choice];
  return order_[id - id % routing_.block +
                (id + copy % routings_per_copy_ * routing_.most_chosen) % routing_.block];
}

float ExpertStack::logit_of(int64_t choice) const {
  return 1 + fraction(machine_.seeded(kRouterWeightSeed), choice);
}

// Renormalized, a softmax over all experts is one over the chosen ones.
std::vector<double> ExpertStack::weights_of(int64_t token) const {
  const MoeShape& shape = routing_.shape;
  std::vector<double> weights(shape.top_k);
  for (int64_t slot = 0; slot < shape.top_k; ++slot) {
    const double power = std::exp(double{logit_of(token * shape.top_k + slot)});
    weights[slot] = shape.scoring == Routing::sigmoid ? power / (1 + power) : power;
  }
  const double sum = std::accumulate(weights.begin(), weights.end(), 0.0);
  for (double& weight : weights) weight /= sum;
  return weights;
}

View ExpertStack::normal(const Format& format, const Dims& shape, uint64_t seed, float deviation) const {
  Copies values(machine_, format, shape, 1);
  values.fill_normal(seed, deviation);
  return values[0].data;
}

void ExpertStack::add_ids(int copy) {
  const MoeShape& shape = routing_.shape;
  std::vector<int32_t> ids(routing_.ids.size());
  for (int64_t choice = 0; choice < std::ssize(ids); ++choice)
    ids[choice] = static_cast<int32_t>(expert_of(copy, choice));
  std::vector<float> weights;
  for (int64_t token = 0; token < shape.tokens; ++token) {
    for (const double weight : weights_of(token)) weights.push_back(static_cast<float>(weight));
  }
  Moe& layer = layers_[copy];
  layer.topk_weights = upload(DType::f32, shape.top_k, weights);
  layer.topk_ids = uploaded(machine_, ids);
  layer.topk_ids.shape = layer.topk_weights.shape;
}

// The chosen experts have 1 to 2 and the others -2 to -1, so every rule of routing takes them and their
// groups.
void ExpertStack::add_logits(int copy) {
  const MoeShape& shape = routing_.shape;
  std::vector<float> logits(shape.tokens * shape.experts);
  for (int64_t i = 0; i < std::ssize(logits); ++i) logits[i] = -1 - fraction(machine_.seeded(kLogitSeed), i);
  for (int64_t choice = 0; choice < std::ssize(routing_.ids); ++choice)
    logits[choice / shape.top_k * shape.experts + expert_of(copy, choice)] = logit_of(choice);
  layers_[copy].logits = upload(token_format(setup_.kernel).element, shape.experts, logits);
}

// A row for each token.
View ExpertStack::upload(DType type, int64_t columns, const std::vector<float>& values) const {
  const MutableView matrix = Copies(machine_, {type}, {routing_.shape.tokens, columns}, 1)[0].data;
  std::vector<std::byte> bytes(dense_bytes(type, matrix.shape));
  for (int64_t i = 0; i < std::ssize(values); ++i) core::store(bytes.data(), type, i, values[i]);
  machine_.copy(matrix.data, bytes.data(), bytes.size());
  return matrix;
}

// The first and the last token with a routed expert here, and the first with none.
ExpertCheck::Sample ExpertStack::sample() const {
  const MoeShape& shape = routing_.shape;
  std::vector<int64_t> served;
  std::vector<int64_t> tokens;
  for (int64_t token = 0; token < shape.tokens; ++token) {
    const auto ids = std::span(routing_.ids).subspan(token * shape.top_k, shape.top_k);
    if (std::ranges::any_of(ids, [this](int32_t id) { return routing_.is_local(id); })) {
      served.push_back(token);
    } else if (tokens.empty()) {
      tokens.push_back(token);
    }
  }
  for (const int64_t i : pick(std::ssize(served), 2)) tokens.push_back(served[i]);

  const MoeOptions& options = layers_.back().options;
  ExpertCheck::Sample sample{tokens, {}, options.gate_up_bias, options.down_bias};
  for (size_t i = 0; i < tokens.size(); ++i) {
    const std::vector<double> weights = weights_of(tokens[i]);
    for (int64_t slot = 0; slot < shape.top_k; ++slot) {
      const int64_t id = expert_of(static_cast<int>(layers_.size()) - 1, tokens[i] * shape.top_k + slot);
      if (routing_.is_local(id)) sample.choices.push_back({i, id % shape.local_experts(), weights[slot]});
    }
    for (int shared = 0; shared < shape.shared_experts; ++shared)
      sample.choices.push_back({i, shape.local_experts() + shared, 1});
  }
  return sample;
}

// Packs one of the two matrices of every expert, and keeps the plain ones that the check needs.
void ExpertStack::add_matrices(const Dims& shape, uint64_t seed, Operand Moe::* operand,
                               Operand ExpertMatrices::* matrix, std::vector<ExpertChoice>& checked) {
  const Kernel& kernel = setup_.kernel;
  const Format source_format = kernel.w.scaled ? Format{DType::bf16} : kernel.w;
  const size_t bytes = packed_bytes(Copies(machine_, kernel.w, shape, 0)[0], kernel.a);
  std::vector<std::span<std::byte>> memory(ceil_div(std::ssize(layers_), routings_per_copy_));
  for (std::span<std::byte>& one : memory) one = machine_.arena().allocate(bytes);
  const Dims one_expert{1, shape[1], shape[2]};
  Copies kept_source(machine_, source_format, one_expert, static_cast<int>(checked.size()));
  Copies kept = kernel.w.scaled ? Copies(machine_, kernel.w, one_expert, static_cast<int>(checked.size()))
                                : kept_source;

  // The work is queued in order, so whatever takes this memory next finds it free.
  const Arena::Scope plain(machine_.arena());
  Copies source(machine_, source_format, shape, 1);
  Copies stored = kernel.w.scaled ? Copies(machine_, kernel.w, shape, 1) : source;
  source.fill_normal(seed, 1 / std::sqrt(static_cast<float>(shape[2])));
  if (kernel.w.scaled) stored.convert(source[0]);
  for (int copy = 0; copy < std::ssize(layers_); ++copy) {
    layers_[copy].*operand =
        copy % routings_per_copy_ == 0
            ? pack(stored[0], kernel.a, memory[copy / routings_per_copy_], machine_.context())
            : layers_[copy - 1].*operand;
  }
  for (int i = 0; i < std::ssize(checked); ++i) {
    checked[i].stored.*matrix = kept.take(i, stored, checked[i].expert);
    if (kernel.w.scaled) checked[i].unquantized.*matrix = kept_source.take(i, source, checked[i].expert);
  }
}

Moe ExpertStack::layer(int copy, const ProjectionValues& values) const {
  Moe layer = layers_[copy];
  layer.x = {values.x};
  layer.out = values.out;
  layer.options.residual = values.residual;
  return layer;
}

}  // namespace lowmm::bench
