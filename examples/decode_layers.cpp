// Decodes a token with Llama-like layers of INT4 weights, in four calls for each layer. On a GPU they are
// captured in a CUDA graph once, and replayed for each token.
#include <algorithm>
#include <array>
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
using Vector = std::vector<double>;

constexpr int kLayers = 3;
constexpr int64_t kHidden = 256;
constexpr int64_t kWidth = 512;
constexpr float kEps = 1e-5F;

// What the library takes, and its values in FP32 for the check.
struct Parameter {
  lowmm::Operand operand;
  lowmm::MutableView values;
};

struct Layer {
  Parameter attention_gain, qkv, o, mlp_gain, gate_up, down;
};

class Model {
 public:
  explicit Model(Arena& arena) : arena_(&arena) {
    for (Layer& layer : layers) {
      layer = {gain(), weights(3 * kHidden, kHidden), weights(kHidden, kHidden),
               gain(), weights(2 * kWidth, kHidden),  weights(kHidden, kWidth)};
    }
  }

  std::array<Layer, kLayers> layers;

 private:
  Parameter gain() {
    const lowmm::MutableView values = arena_->tensor(DType::f32, {1, kHidden});
    // Multiples of 1/64 are exact in BF16.
    std::generate_n(floats(values), kHidden, [&] { return static_cast<float>(32 + engine_() % 64) / 64; });
    lowmm::MutableView stored = arena_->tensor(DType::bf16, values.shape);
    lowmm::quantize(values, {stored});
    stored.shape = {kHidden};
    return {{stored}, values};
  }

  Parameter weights(int64_t n, int64_t k) {
    const lowmm::MutableView values = arena_->tensor(DType::f32, {n, k});
    std::normal_distribution<float> normal(0, 1 / std::sqrt(static_cast<float>(k)));
    std::generate_n(floats(values), n * k, [&] { return normal(engine_); });
    const lowmm::Kernel kernel = lowmm::Kernel::parse("bf16:int4_g128");
    const lowmm::Operand plain = quantized(*arena_, values, kernel.w);
    lowmm::dequantize(plain, values);
    return {lowmm::pack(plain, kernel.a, arena_->bytes(lowmm::packed_bytes(plain, kernel.a))), values};
  }

  Arena* arena_;
  std::mt19937 engine_{1};
};

// The calls that update the hidden state `h` in place.
std::vector<lowmm::Linear> calls_of(const Model& model, const lowmm::MutableView& h, Arena& arena) {
  const lowmm::MutableView qkv = arena.tensor(DType::bf16, {1, 3 * kHidden});
  const lowmm::MutableView inner = arena.tensor(DType::bf16, {1, kWidth});
  // An attention kernel would run between the first two calls. With one token in context it returns V.
  const lowmm::View attended{
      static_cast<uint16_t*>(qkv.data) + 2 * kHidden, DType::bf16, {1, kHidden}, {}, qkv.device};
  std::vector<lowmm::Linear> calls;
  for (const Layer& layer : model.layers) {
    calls.push_back({{h}, layer.qkv.operand, qkv, {.norm = {layer.attention_gain.operand.data, kEps}}});
    calls.push_back({{attended}, layer.o.operand, h, {.residual = h}});
    calls.push_back({{h},
                     layer.gate_up.operand,
                     inner,
                     {.norm = {layer.mlp_gain.operand.data, kEps}, .act = {lowmm::Activation::silu_mul}}});
    calls.push_back({{inner}, layer.down.operand, h, {.residual = h}});
  }
  return calls;
}

Vector normalized(Vector x, const Parameter& gain) {
  const double rms = std::sqrt(std::inner_product(x.begin(), x.end(), x.begin(), 0.0) / kHidden + kEps);
  for (int64_t i = 0; i < kHidden; ++i) x[i] *= floats(gain.values)[i] / rms;
  return x;
}

Vector projected(const Vector& x, const Parameter& w) {
  Vector y(w.values.shape[0]);
  for (size_t row = 0; row < y.size(); ++row)
    y[row] = std::inner_product(x.begin(), x.end(), floats(w.values) + row * x.size(), 0.0);
  return y;
}

// The relative L2 distance of `out` from what the same weights give in FP64.
double error_of(const Model& model, const float* embedding, const float* out) {
  Vector h(embedding, embedding + kHidden);
  const auto add = [&h](const Vector& y) { std::ranges::transform(h, y, h.begin(), std::plus()); };
  for (const Layer& layer : model.layers) {
    const Vector qkv = projected(normalized(h, layer.attention_gain), layer.qkv);
    add(projected({qkv.begin() + 2 * kHidden, qkv.end()}, layer.o));
    Vector inner = projected(normalized(h, layer.mlp_gain), layer.gate_up);
    for (int64_t i = 0; i < kWidth; ++i) inner[i] *= inner[kWidth + i] / (1 + std::exp(-inner[i]));
    inner.resize(kWidth);
    add(projected(inner, layer.down));
  }
  double error = 0;
  for (int64_t i = 0; i < kHidden; ++i) error += std::pow(out[i] - h[i], 2);
  return std::sqrt(error / std::inner_product(h.begin(), h.end(), h.begin(), 0.0));
}

bool run(Device device) {
  Arena arena(device);
  const Model model(arena);
  const lowmm::MutableView embedding = arena.tensor(DType::f32, {1, kHidden});
  const lowmm::MutableView h = arena.tensor(DType::bf16, {1, kHidden});
  const lowmm::MutableView out = arena.tensor(DType::f32, {1, kHidden});
  const std::vector<lowmm::Linear> calls = calls_of(model, h, arena);

  size_t workspace_bytes = 0;  // the calls run in turn, so they share one workspace
  for (const lowmm::Linear& call : calls)
    workspace_bytes = std::max(workspace_bytes, lowmm::linear_workspace_bytes(call));
  const std::function<void()> step =
      replayable(device, {.workspace = arena.bytes(workspace_bytes)}, [&](const lowmm::Context& context) {
        lowmm::quantize(embedding, {h}, context);
        for (const lowmm::Linear& call : calls) lowmm::linear(call, context);
        lowmm::dequantize({h}, out, context);
      });

  // For each token only the embedding's contents change.
  std::mt19937 engine(2);
  std::normal_distribution<float> normal;
  bool right = true;
  for (int token = 0; token < 3; ++token) {
    std::generate_n(floats(embedding), kHidden, [&] { return normal(engine); });
    step();
    const double error = error_of(model, floats(embedding), floats(out));
    std::cout << (device.kind == Device::cpu ? "CPU" : "GPU") << ": token " << token << " is " << 100 * error
              << "% from FP64\n";
    right = right && error < 0.03;  // each of the twelve calls rounds to BF16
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
