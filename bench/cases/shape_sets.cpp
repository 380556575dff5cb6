#include "cases/shape_sets.hpp"

#include <initializer_list>

namespace lowmm::bench {
namespace {

std::vector<Shape> joined(std::initializer_list<std::vector<Shape>> parts) {
  std::vector<Shape> all;
  for (const auto& part : parts) all.insert(all.end(), part.begin(), part.end());
  return all;
}

std::vector<ShapeSet> make_sets() {
  const Sizes tokens{1, 16, 32, 64, 96, 128, 16384};
  const Layers llama3_70b{{1280, 8192}, {8192, 1024}, {7168, 8192}, {8192, 3584}};
  const std::vector<ShapeSet> llama{
      {"llama3_70b", "one of eight ranks of Llama 3 70B", multiply_out(tokens, llama3_70b)},
      {"llama3_405b", "layers of Llama 3 405B",
       multiply_out(tokens, {{13312, 6656}, {13312, 16384}, {16384, 6656}, {16384, 16384}})},
      {"llama4", "layers of Llama 4",
       multiply_out(tokens, {{896, 5120}, {5120, 640}, {2048, 5120}, {5120, 1024}})}};
  Layers decode = llama3_70b;
  decode.insert(decode.end(), {{13312, 6656}, {16384, 16384}, {896, 5120}, {5120, 640}});
  const DefaultDims dims;
  return {{"decode", "up to 128 tokens, bound by memory",
           joined({multiply_out({1, 16, 64, 128}, decode), {{16, 4864, 896}}})},
          {"prefill", "many tokens, bound by arithmetic",
           joined({multiply_out({16384}, {{1280, 8192}, {8192, 1024}, {7168, 8192}, {5120, 640}}),
                   multiply_out({768, 1536}, {{3584, 3584}}),
                   {{3600, 9728, 3584}, {4096, 4096, 4096}, {8192, 3584, 9728}, {32768, 128, 8192}}})},
          {"llama", "the next three together", joined({llama[0].shapes, llama[1].shapes, llama[2].shapes})},
          llama[0],
          llama[1],
          llama[2],
          {"ldm", "layers of latent diffusion models",
           joined({multiply_out({3600, 4096, 7200, 8192}, {{3584, 3584}, {9728, 3584}, {3584, 9728}}),
                   multiply_out({768, 1536}, {{3584, 3584}}),
                   multiply_out({3600, 4096}, {{4096, 4096}, {11008, 4096}, {4096, 11008}}),
                   {{1536, 4096, 4096}},
                   multiply_out({32768},
                                {{128, 8192}, {8192, 1024}, {8192, 3072}, {3072, 8192}, {1024, 8192}})})},
          {"fbgemm", "the default sweep of FBGEMM's benchmark",
           multiply_out(dims.m, every_pair(dims.n, dims.k))}};
}

}  // namespace

const std::vector<ShapeSet>& shape_sets() {
  static const std::vector<ShapeSet> sets = make_sets();
  return sets;
}

std::vector<Shape> short_set(Device::Kind device) {
  if (device == Device::cpu) return {{1, 4096, 4096}, {16, 4096, 4096}, {512, 1024, 1024}};
  return multiply_out({1, 16, 128, 4096}, {{1280, 8192}, {7168, 8192}});
}

Layers every_pair(const Sizes& n, const Sizes& k) {
  Layers layers;
  for (const int64_t rows : n) {
    for (const int64_t depth : k) layers.emplace_back(rows, depth);
  }
  return layers;
}

std::vector<Shape> multiply_out(const Sizes& m, const Layers& layers, const Sizes& batch) {
  std::vector<Shape> shapes;
  for (const int64_t matrices : batch) {
    for (const int64_t rows : m) {
      for (const auto& [n, k] : layers) shapes.push_back({rows, n, k, matrices});
    }
  }
  return shapes;
}

}  // namespace lowmm::bench
