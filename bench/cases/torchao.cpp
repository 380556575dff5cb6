#include "cases/torchao.hpp"

#include "cases/shape_sets.hpp"
#include "cases/words.hpp"
#include "errors.hpp"

namespace lowmm::bench {
namespace {

Sizes powers_of_two(int first, int last) {
  Sizes sizes;
  for (int power = first; power <= last; ++power) sizes.push_back(int64_t{1} << power);
  return sizes;
}

// torchao's shapes, in its order and with its names, which count from 0.
std::vector<NamedShape> generated(const std::string& generator) {
  if (generator == "llama") {
    return {{{16384, 1280, 8192}, "attn.wqkv"},
            {{16384, 8192, 1024}, "attn.w0"},
            {{16384, 7168, 8192}, "ffn.w13"},
            {{16384, 8192, 3584}, "ffn.w2"}};
  }
  const Sizes sizes = generator == "pow2" ? powers_of_two(10, 14) : powers_of_two(8, 15);
  std::vector<NamedShape> shapes;
  for (const int64_t m : sizes) {
    for (const auto& [k, n] : generator == "sweep" ? every_pair(sizes, sizes) : Layers{{m, m}}) {
      shapes.push_back({{m, n, k}, std::to_string(shapes.size())});
    }
  }
  return shapes;
}

}  // namespace

bool TorchaoFlags::given() const {
  return !generator.empty() || limit > 0 || file || !granularity.empty() || !block_type.empty();
}

std::vector<NamedShape> TorchaoFlags::shapes(const ShapeFlags& sizes, Device::Kind device) const {
  const bool has_sizes = sizes.gives_sizes() || !sizes.sets.empty();
  if (generator == "custom" && (sizes.m.empty() || sizes.k.empty() || sizes.n.empty())) {
    throw BadInput("--shape_gen_name custom: needs --M, --K and --N");
  }
  if (!has_sizes) return generated(generator.empty() ? "llama" : generator);
  if (!generator.empty() && generator != "custom") {
    throw BadInput("--shape_gen_name " + generator + ": takes no sizes; custom does");
  }
  std::vector<NamedShape> shapes = gemm_shapes(sizes, device);
  for (size_t i = 0; i < shapes.size(); ++i) {
    if (shapes[i].name.empty()) shapes[i].name = std::to_string(i + 1);
  }
  return shapes;
}

std::string TorchaoFlags::kernel(const std::vector<std::string>& typed) const {
  if (granularity == "blockwise" || (granularity.empty() && !block_type.empty())) {
    return block_type == "float4" ? "nvfp4" : "mxfp8";
  }
  if (granularity.empty() && !typed.empty()) return comma_separated(typed).front();
  return granularity == "axiswise" ? "fp8_row" : "fp8_tensor";
}

std::vector<std::string> TorchaoFlags::kernels(std::vector<std::string> typed, Device::Kind device) const {
  typed.push_back(kernel(typed));
  // The vendor of a CPU has no BF16 kernel, so ours is the reference there.
  typed.emplace_back(device == Device::cpu ? "lowmm/bf16" : "bf16_baseline");
  return typed;
}

}  // namespace lowmm::bench
