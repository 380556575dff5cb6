#include "cases/conv_shapes.hpp"

#include <fmt/core.h>

namespace lowmm::bench {
namespace {

using Three = ConvSizes::Three;

constexpr Three kOne{1, 1, 1};
constexpr Three kTwo{2, 2, 2};
constexpr Three kCube{3, 3, 3};
constexpr Three kInPlane{0, 1, 1};

// Named "<family>_<channels>x<filters><suffix>".
NamedConv named(const char* family, const ConvSizes& sizes, const char* suffix = "") {
  return {sizes, fmt::format("{}_{}x{}{}", family, sizes.channels, sizes.filters, suffix)};
}

std::vector<NamedConv> wan_decoder() {
  const auto layer = [](int64_t channels, const Three& input, int64_t filters) {
    return named("wan", {1, channels, input, filters, kCube, kOne, kInPlane},
                 fmt::format("_{}x{}x{}", input[0], input[1], input[2]).c_str());
  };
  return {layer(1024, {3, 44, 80}, 1024), layer(1024, {4, 88, 160}, 1024), layer(512, {6, 176, 320}, 512),
          layer(256, {6, 352, 640}, 256), layer(256, {6, 352, 640}, 12),   layer(96, {6, 480, 832}, 96),
          layer(3, {6, 480, 832}, 96)};
}

std::vector<NamedConv> mslk_default() {
  struct Layer {
    int extent;
    int channels;
    int filters;
    int window = 3;
  };
  constexpr auto kLayers = std::to_array<Layer>({{8, 64, 64},
                                                 {8, 64, 128},
                                                 {8, 128, 128},
                                                 {16, 64, 64},
                                                 {16, 64, 128},
                                                 {32, 32, 64},
                                                 {32, 64, 64},
                                                 {16, 64, 128, 1},
                                                 {16, 128, 256, 1}});
  const auto cube = [](int extent) { return Three{extent, extent, extent}; };
  std::vector<NamedConv> shapes;
  for (const int batch : {1, 4, 8, 16}) {
    for (const Layer& layer : kLayers) {
      shapes.push_back({{batch, layer.channels, cube(layer.extent), layer.filters, cube(layer.window), kOne,
                         cube(layer.window / 2)}});
    }
  }
  return shapes;
}

std::vector<ConvSet> list_sets() {
  const Three clip{16, 32, 32};
  const Three latent{21, 60, 106};
  std::vector<ConvSet> sets{
      {"small", "one that a CPU finishes at once", {named("small", {1, 16, {8, 8, 8}, 32}, "_3x3x3")}},
      {"medium",
       "layers of a few GFLOP",
       {named("med", {1, 64, clip, 128}, "_3x3x3"), named("med", {1, 128, {8, 16, 16}, 256}, "_3x3x3"),
        named("med", {1, 128, clip, 128, {1, 3, 3}, kOne, kInPlane}, "_1x3x3")}},
      {"wan22",
       "the size of a Wan 2.2 latent",
       {named("wan22", {1, 128, latent, 512}), named("wan22", {1, 512, latent, 512, kOne, kOne, {}}),
        named("wan22", {1, 512, latent, 128})}},
      {"stride",
       "with a stride of 2",
       {named("stride2", {1, 64, clip, 128, kCube, kTwo}),
        named("stride2", {1, 128, clip, 256, kCube, kTwo})}}};
  std::vector<NamedConv> all;
  for (const ConvSet& set : sets) all.insert(all.end(), set.shapes.begin(), set.shapes.end());
  sets.push_back({"all", "those four sets, which are Model-Optimizer's", all});
  sets.push_back(
      {"wan_decoder", "what Wan's decoders run: four wide layers and three narrow ones", wan_decoder()});
  sets.push_back({"default", "MSLK's", mslk_default()});
  return sets;
}

}  // namespace

std::span<const ConvSet> conv_sets() {
  static const std::vector<ConvSet> kSets = list_sets();
  return kSets;
}

}  // namespace lowmm::bench
