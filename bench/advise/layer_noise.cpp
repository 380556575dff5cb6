#include "advise/layer_noise.hpp"

#include <algorithm>
#include <cmath>
#include <cstdlib>

#include "cases/selection.hpp"
#include "cases/words.hpp"
#include "check/sampled_rows.hpp"
#include "core/codec.hpp"
#include "lowmm/gemm.hpp"
#include "ops/copies.hpp"

namespace lowmm::bench {
namespace {

constexpr int64_t kTokens = 32;
constexpr int64_t kBlockRows = 128;  // rows that share a scale stay together
constexpr int64_t kMostBlocks = 8;
// In the whole model, but at least one block of each matrix is read.
constexpr int64_t kValuesToRead = int64_t{1} << 28;
constexpr int64_t kExpertsToRead = 4;

bool is_number(const std::string& part) {
  return !part.empty() && part.find_first_not_of("0123456789") == std::string::npos;
}

std::string kind_of(const std::string& name) {
  std::vector<std::string> parts = split(name, '.');
  if (parts.size() > 1 && parts.back() == "weight") parts.pop_back();
  std::string kind;
  for (auto part = std::ranges::find_if(parts, is_number); part != parts.end(); ++part) {
    if (!is_number(*part)) kind.append(kind.empty() ? "" : ".").append(*part);
  }
  return kind.empty() ? parts.back() : kind;
}

bool is_read(const ModelWeight& weight) {
  const std::vector<std::string> parts = split(weight.name, '.');
  for (size_t i = 0; i + 1 < parts.size(); ++i) {
    const std::string& part = parts[i];
    if (part.starts_with("vision") || part == "visual" || part.starts_with("audio")) return false;
    if (part == "experts" && std::strtoll(parts[i + 1].c_str(), nullptr, 10) >= kExpertsToRead) return false;
  }
  return true;
}

// Samples blocks of rows from all over the matrix. Only the last block can be short.
std::vector<std::byte> sampled_blocks(const ModelWeight& weight, int64_t values) {
  const int64_t most = std::clamp<int64_t>(values / kBlockRows / weight.k, 1, kMostBlocks);
  const int64_t blocks = ceil_div(weight.n, kBlockRows);
  std::vector<std::byte> bytes;
  for (const int64_t block : most == 1 ? std::vector{(blocks - 1) / 2} : pick(blocks, most)) {
    const int64_t first = block * kBlockRows;
    const std::vector<std::byte> rows = weight.stored_rows(first, std::min(kBlockRows, weight.n - first));
    bytes.insert(bytes.end(), rows.begin(), rows.end());
  }
  return bytes;
}

std::vector<double> gemm(Machine& host, const Operand& a, const Operand& w, const Kernel& kernel) {
  const Arena::Scope scratch(host.arena());
  const auto converted = [&host](const Operand& source, const Format& format) {
    Copies copy(host, format, source.data.shape, 1);
    copy.convert(source);
    return copy[0];
  };
  const int64_t n = w.data.shape[0];
  const MutableView out =
      Copies(host, {kernel.a.scaled ? DType::bf16 : kernel.a.element}, {kTokens, n}, 1)[0].data;
  gemm({converted(a, kernel.a), converted(w, kernel.w), out, {.math = kernel.math}}, host.context());
  std::vector<double> values(kTokens * n);
  for (int64_t i = 0; i < std::ssize(values); ++i) values[i] = core::load(out.data, out.type, i);
  return values;
}

}  // namespace

void MeanNoise::add(double sqnr_db) {
  sum += std::pow(10, -sqnr_db / 10);
  ++count;
}

double MeanNoise::sqnr_db() const { return -10 * std::log10(sum / count); }

std::vector<LayerNoise> measure_layer_noise(Machine& host, const std::vector<ModelWeight>& weights,
                                            const std::vector<Kernel>& kernels) {
  const int64_t values_each = kValuesToRead / std::max<int64_t>(std::ranges::count_if(weights, is_read), 1);
  std::vector<LayerNoise> layers;
  for (const ModelWeight& weight : weights) {
    if (!is_read(weight)) continue;
    const Arena::Scope scratch(host.arena());
    const std::vector<std::byte> rows = sampled_blocks(weight, values_each);
    const DType type = weight.value_type();
    const Operand w{
        {rows.data(), type, {static_cast<int64_t>(rows.size() / dense_bytes(type, {weight.k})), weight.k}}};
    Copies a(host, {DType::bf16}, {kTokens, weight.k}, 1);
    a.fill_normal(1);
    const std::vector<double> exact = gemm(host, a[0], w, Kernel::parse("fp32"));
    const auto is_finite = [](double value) { return std::isfinite(value); };
    if (!std::ranges::all_of(exact, is_finite) || std::ranges::count(exact, 0.0) == std::ssize(exact))
      continue;
    LayerNoise& layer = layers.emplace_back(LayerNoise{weight.name, kind_of(weight.name), {}});
    for (const Kernel& kernel : kernels) {
      // A format that overflows keeps none of the signal.
      const std::vector<double> values = gemm(host, a[0], w, kernel);
      layer.sqnr_db[model_kernel_name(kernel)] =
          std::ranges::all_of(values, is_finite) ? noise_of(values, exact).sqnr_db : 0;
    }
  }
  return layers;
}

}  // namespace lowmm::bench
