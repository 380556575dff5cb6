#include "ops/moe_fixture.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "check/sampled_rows.hpp"
#include "device/random.hpp"
#include "lowmm/pack.hpp"
#include "ops/grouped_fixture.hpp"
#include "reference/reference.hpp"

namespace lowmm::bench {
namespace {

constexpr uint64_t kDownSeed = 6;
constexpr uint64_t kOrderSeed = 7;
constexpr uint64_t kRouterWeightSeed = 8;

double dot(const double* left, const double* right, int64_t count) {
  return std::inner_product(left, left + count, right, 0.0);
}

}  // namespace

MoeRouting::MoeRouting(const MoeShape& layer, uint64_t seed) : shape(layer), ids(layer.routing(seed)) {
  std::vector<int64_t> counts(shape.experts);
  for (const int32_t id : ids) ++counts[id];
  std::vector<int32_t> numbers;
  for (const int64_t count : counts) {
    numbers.push_back(static_cast<int32_t>(sizes.size()));
    if (count > 0) sizes.push_back(count);
  }
  for (int32_t& id : ids) id = numbers[id];
}

std::vector<Shape> MoeRouting::gemms() const {
  std::vector<Shape> members;
  for (const int64_t rows : sizes) {
    members.push_back({rows, 2 * shape.intermediate, shape.hidden});
    members.push_back({rows, shape.hidden, shape.intermediate});
  }
  return members;
}

double MoeRouting::expert_bytes(const Format& weights) const {
  const int64_t chosen = std::ssize(sizes);
  return static_cast<double>(stored_bytes(weights, {chosen, 2 * shape.intermediate, shape.hidden}) +
                             stored_bytes(weights, {chosen, shape.hidden, shape.intermediate}));
}

Work MoeRouting::work(const Kernel& kernel, const Peaks& peaks) const {
  const auto token_bytes =
      static_cast<double>(stored_bytes(token_format(kernel), {shape.tokens, shape.hidden}));
  return {shape.gemm_shape().flops(), expert_bytes(kernel.w) + 2 * token_bytes, peak_for(kernel, peaks)};
}

MoeFixture::MoeFixture(Machine& machine, const MoeRouting& routing, const GemmSetup& setup)
    : Fixture(cold_cache_copies(routing.work(setup.kernel, {}).bytes, machine.info(), 0)),
      machine_(machine),
      routing_(routing),
      setup_(setup),
      context_(machine.context()),
      routings_per_copy_(static_cast<int>(routing.shape.experts / std::ssize(routing.sizes))),
      order_(routing.shape.experts),
      x_(machine, token_format(setup.kernel), {routing.shape.tokens, routing.shape.hidden}, rotation.copies),
      out_(machine, token_format(setup.kernel), x_[0].data.shape, rotation.copies),
      weights_(machine, {DType::f32}, {routing.shape.tokens, routing.shape.top_k}, rotation.copies),
      sampled_tokens_(pick(routing.shape.tokens, 2)),
      sampled_columns_(pick(routing.shape.hidden, 128)) {
  const auto [tokens, experts, top_k, hidden, width] = routing.shape;
  std::iota(order_.begin(), order_.end(), 0);
  for (int64_t i = 1; i < experts; ++i)
    std::swap(order_[i], order_[random_bits(machine.seeded(kOrderSeed), i) % (i + 1)]);
  fill_tokens();

  std::vector<double> rows;
  std::vector<double> unquantized_rows;
  make_experts({experts, 2 * width, hidden}, kWeightSeed, gate_up_,
               [&](const Operand& stored, const Operand& source) {
                 rows = activated(stored);
                 unquantized_rows = setup.kernel.w.scaled ? activated(source) : rows;
               });
  make_experts({experts, hidden, width}, kDownSeed, down_, [&](const Operand& stored, const Operand& source) {
    expected_ = combined(stored, rows);
    unquantized_ = combined(source, unquantized_rows);
  });
  context_.workspace = machine.arena().allocate(moe_workspace_bytes(layer(0)));
  out_.poison_all();
}

int64_t MoeFixture::expert_of(int copy, int32_t id) const {
  return order_[copy % routings_per_copy_ * routing_.sizes.size() + id];
}

// With standard normal weights, tokens of norm 1 put the gate values in SwiGLU's nonlinear range.
void MoeFixture::fill_tokens() {
  x_.fill_normal(kActivationSeed, 1 / std::sqrt(static_cast<float>(routing_.shape.hidden)));
  x_.replicate();

  for (size_t choice = 0; choice < routing_.ids.size(); ++choice) {
    const auto share =
        static_cast<float>(random_bits(machine_.seeded(kRouterWeightSeed), choice) % 1024) / 1024;
    host_weights_.push_back((0.5F + share) / static_cast<float>(routing_.shape.top_k));
  }
  machine_.copy(weights_[0].data.data, host_weights_.data(), host_weights_.size() * sizeof(float));
  weights_.replicate();
  for (int copy = 0; copy < rotation.copies; ++copy) {
    std::vector<int32_t> ids = routing_.ids;
    for (int32_t& id : ids) id = static_cast<int32_t>(expert_of(copy, id));
    ids_.push_back(uploaded(machine_, ids));
    ids_.back().shape = weights_[0].data.shape;
  }
}

void MoeFixture::make_experts(const Dims& shape, uint64_t seed, std::vector<Operand>& packed,
                              const std::function<void(const Operand&, const Operand&)>& use) {
  const Kernel& kernel = setup_.kernel;
  const size_t bytes = packed_bytes(Copies(machine_, kernel.w, shape, 0)[0], kernel.a);
  std::vector<std::span<std::byte>> memory(ceil_div(rotation.copies, routings_per_copy_));
  for (std::span<std::byte>& one : memory) one = machine_.arena().allocate(bytes);

  // The work is queued in order, so whatever takes this memory next finds it free.
  const Arena::Scope plain(machine_.arena());
  Copies source(machine_, kernel.w.scaled ? Format{DType::bf16} : kernel.w, shape, 1);
  Copies stored = kernel.w.scaled ? Copies(machine_, kernel.w, shape, 1) : source;
  source.fill_normal(seed);
  if (kernel.w.scaled) stored.convert(source[0]);
  for (const std::span<std::byte> one : memory)
    packed.push_back(pack(stored[0], kernel.a, one, machine_.context()));
  use(stored[0], source[0]);
}

// [sampled token, slot, intermediate], of the last copy.
std::vector<double> MoeFixture::activated(const Operand& gate_up) const {
  const auto [tokens, experts, top_k, hidden, width] = routing_.shape;
  const std::vector<double> x = dequantized_rows(machine_, x_[0], std::vector<int64_t>{0}, sampled_tokens_);
  std::vector<double> rows;
  for (int64_t i = 0; i < std::ssize(sampled_tokens_) * top_k; ++i) {
    const int64_t expert =
        expert_of(rotation.copies - 1, routing_.ids[sampled_tokens_[i / top_k] * top_k + i % top_k]);
    const std::vector<double> w =
        dequantized_rows(machine_, gate_up, {&expert, 1}, pick(2 * width, 2 * width));
    const double* token = &x[i / top_k * hidden];
    for (int64_t row = 0; row < width; ++row) {
      const double gate = dot(token, &w[row * hidden], hidden);
      rows.push_back(gate / (1 + std::exp(-gate)) * dot(token, &w[(width + row) * hidden], hidden));
    }
  }
  return rows;
}

SampledOutput MoeFixture::combined(const Operand& down, const std::vector<double>& rows) const {
  constexpr double kLeastMeanSquare = 0.1;  // a short row can be small by luck, though its errors are not
  const auto [tokens, experts, top_k, hidden, width] = routing_.shape;
  const int64_t columns = std::ssize(sampled_columns_);
  SampledOutput output{std::vector<double>(sampled_tokens_.size() * columns), {}};
  output.typical = output.values;
  for (int64_t i = 0; i < std::ssize(sampled_tokens_) * top_k; ++i) {
    const int64_t choice = sampled_tokens_[i / top_k] * top_k + i % top_k;
    const int64_t expert = expert_of(rotation.copies - 1, routing_.ids[choice]);
    const std::vector<double> w = dequantized_rows(machine_, down, {&expert, 1}, sampled_columns_);
    const double* row = &rows[i * width];
    const double mean_square = std::max(dot(row, row, width) / static_cast<double>(width), kLeastMeanSquare);
    for (int64_t column = 0; column < columns; ++column) {
      const double* weights = &w[column * width];
      const int64_t sample = i / top_k * columns + column;
      output.values[sample] += host_weights_[choice] * dot(row, weights, width);
      output.typical[sample] =
          std::hypot(output.typical[sample],
                     host_weights_[choice] * std::sqrt(mean_square * dot(weights, weights, width)));
    }
  }
  return output;
}

Moe MoeFixture::layer(int copy) const {
  return {.x = x_[copy],
          .topk_ids = ids_[copy],
          .topk_weights = weights_[copy].data,
          .gate_up = gate_up_[copy / routings_per_copy_],
          .down = down_[copy / routings_per_copy_],
          .out = out_[copy].data,
          .options = {
              .activations = setup_.kernel.a, .fast_accum = setup_.fast_accum, .math = setup_.kernel.math}};
}

void MoeFixture::poison() {
  out_.poison_last();
  machine_.poison(context_.workspace.data(), context_.workspace.size());
}

Verdict MoeFixture::check() {
  const View out = out_.last().data;
  const int64_t hidden = out.shape[1];
  if (const std::string fault = why_not_finite(machine_, out); !fault.empty()) return {.fault = fault};
  std::vector<int64_t> elements;
  for (const int64_t token : sampled_tokens_) {
    for (const int64_t column : sampled_columns_) elements.push_back(token * hidden + column);
  }
  const std::vector<std::byte> fetched = machine_.gather(out.data, dense_bytes(out.type, {1}), elements);
  std::vector<double> values(elements.size());
  for (int64_t i = 0; i < std::ssize(values); ++i) values[i] = reference::decode(fetched.data(), out.type, i);
  return judge_samples(
      values, out.type, expected_, unquantized_, layer_error_limit(setup_.kernel),
      [&](size_t i) { return fmt::format("{}, {}", elements[i] / hidden, elements[i] % hidden); });
}

}  // namespace lowmm::bench
