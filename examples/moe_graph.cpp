// An expert layer in FP8. On a GPU it is captured in a CUDA graph once, and replayed under new routings.
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <functional>
#include <iostream>
#include <numeric>
#include <random>
#include <vector>

#include <lowmm/lowmm.hpp>

#include "arena.hpp"
#include "graph.hpp"

namespace {

using lowmm::Device;
using lowmm::DType;

constexpr int64_t kTokens = 8;
constexpr int64_t kTopK = 2;
constexpr int64_t kExperts = 4;
constexpr int64_t kHidden = 256;
constexpr int64_t kWidth = 128;

// The relative L2 distance of the layer's output from what the unquantized experts give.
double error_of(const lowmm::Moe& layer, const float* gate_up, const float* down) {
  const auto* ids = static_cast<const int32_t*>(layer.topk_ids.data);
  std::vector<double> exact(kTokens * kHidden);
  for (int64_t choice = 0; choice < kTokens * kTopK; ++choice) {
    const float* x = static_cast<const float*>(layer.x.data.data) + choice / kTopK * kHidden;
    const auto product = [&](int64_t row) {
      return std::inner_product(x, x + kHidden, gate_up + (ids[choice] * 2 * kWidth + row) * kHidden, 0.0);
    };
    for (int64_t i = 0; i < kWidth; ++i) {
      const double gate = product(i);
      const double term = static_cast<const float*>(layer.topk_weights.data)[choice] * gate /
                          (1 + std::exp(-gate)) * product(kWidth + i);
      for (int64_t h = 0; h < kHidden; ++h)
        exact[choice / kTopK * kHidden + h] += term * down[(ids[choice] * kHidden + h) * kWidth + i];
    }
  }
  double error = 0;
  for (size_t i = 0; i < exact.size(); ++i) error += std::pow(floats(layer.out)[i] - exact[i], 2);
  return std::sqrt(error / std::inner_product(exact.begin(), exact.end(), exact.begin(), 0.0));
}

bool run(Device device) {
  Arena arena(device);
  std::mt19937 engine(1);
  const auto drawn = [&](const lowmm::Dims& shape, float deviation) {
    const lowmm::MutableView view = arena.tensor(DType::f32, shape);
    std::normal_distribution<float> normal(0, deviation);
    std::generate_n(floats(view), lowmm::dense_bytes(DType::f32, shape) / sizeof(float),
                    [&] { return normal(engine); });
    return view;
  };
  const lowmm::MutableView x = drawn({kTokens, kHidden}, 1);
  const lowmm::MutableView weights = drawn({kTokens, kTopK}, 1);
  const lowmm::MutableView gate_up = drawn({kExperts, 2 * kWidth, kHidden}, 0.06F);
  const lowmm::MutableView down = drawn({kExperts, kHidden, kWidth}, 0.09F);
  const lowmm::MutableView ids = arena.tensor(DType::i32, {kTokens, kTopK});

  // Once for each layer.
  const lowmm::Kernel fp8 = lowmm::Kernel::parse("fp8_group:fp8_block");
  const auto packed = [&](const lowmm::View& experts) {
    const lowmm::Operand plain = quantized(arena, experts, fp8.w);
    return lowmm::pack(plain, fp8.a, arena.bytes(lowmm::packed_bytes(plain, fp8.a)));
  };
  const lowmm::Moe layer{.x = {x},
                         .topk_ids = ids,
                         .topk_weights = weights,
                         .gate_up = packed(gate_up),
                         .down = packed(down),
                         .out = arena.tensor(DType::f32, {kTokens, kHidden}),
                         .options = {.activations = fp8.a}};
  const std::function<void()> step =
      replayable(device, {.workspace = arena.bytes(lowmm::moe_workspace_bytes(layer))},
                 [&](const lowmm::Context& context) { lowmm::moe(layer, context); });

  // For each step only the contents change: here the routing, down to every token on one expert.
  bool right = true;
  for (const int64_t used : {kExperts, int64_t{2}, int64_t{1}}) {
    std::generate_n(static_cast<int32_t*>(ids.data), kTokens * kTopK, [&] { return engine() % used; });
    step();
    const double error = error_of(layer, floats(gate_up), floats(down));
    std::cout << (device.kind == Device::cpu ? "CPU" : "GPU") << ": on " << used << " of the experts, FP8 is "
              << 100 * error << "% from FP32\n";
    right = right && error < 0.1;  // E4M3 keeps four bits of each of the five operands
  }
  return right;
}

}  // namespace

int main() {
  bool right = run({Device::cpu});
#ifdef WITH_CUDA
  if (lowmm::why_unavailable(Device{Device::cuda}).empty()) right = run({Device::cuda}) && right;
#endif
  return right ? 0 : 1;
}
