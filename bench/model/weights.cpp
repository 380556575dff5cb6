#include "model/weights.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <set>

#include "cases/words.hpp"
#include "core/codec.hpp"
#include "errors.hpp"
#include "lowmm/quantize.hpp"

namespace lowmm::bench {
namespace {

using Words = std::initializer_list<std::string_view>;

bool mentions(std::string_view name, Words words) {
  return std::ranges::any_of(words, [&](std::string_view word) { return name.find(word) != name.npos; });
}

bool is_one_of(std::string_view name, Words words) { return std::ranges::find(words, name) != words.end(); }

// The last two parts of a dotted name: "c_attn" and "weight".
std::pair<std::string, std::string> module_and_leaf(const std::string& name) {
  const std::vector<std::string> parts = split(name, '.');
  return {parts.size() > 1 ? parts[parts.size() - 2] : "", parts.back()};
}

DType float_type(const std::string& stored) {
  constexpr std::array<std::pair<std::string_view, DType>, 5> kTypes{{{"F32", DType::f32},
                                                                      {"F16", DType::f16},
                                                                      {"BF16", DType::bf16},
                                                                      {"F8_E4M3", DType::e4m3},
                                                                      {"F8_E5M2", DType::e5m2}}};
  for (const auto& [name, type] : kTypes) {
    if (name == stored) return type;
  }
  return DType::none;
}

[[noreturn]] void refuse(const std::string& name, const std::string& cause) {
  throw BadInput(
      fmt::format("--model: tensor {} {}. Weights must be FP32, BF16, FP16, or FP8 with scales for "
                  "the tensor, each row or each 128x128 block",
                  name, cause));
}

// The layout that a tensor of this name has, or nothing if it is not a packed weight.
std::string packed_layout(const std::string& leaf) {
  if (leaf == "qweight") return "in the layout of GPTQ or AWQ";
  if (leaf == "weight_packed") return "in a packed layout of compressed-tensors";
  return leaf == "blocks" || leaf.ends_with("_blocks") ? "to MXFP4" : "";
}

bool is_token_embedding(const std::string& module) {
  return is_one_of(module,
                   {"embed_tokens", "wte", "word_embeddings", "tok_embeddings", "embed_in", "shared"});
}

// Tables that are looked up, not multiplied by.
bool is_lookup_table(const std::string& module, const std::string& leaf) {
  if (mentions(module, {"proj", "linear", "mapping"}) || module == "embed_out") return false;
  return is_token_embedding(module) || module == "wpe" ||
         mentions(leaf == "weight" ? module : leaf, {"embed", "relative_attention_bias"});
}

// Transformers ties the output head to the token embedding unless the config says otherwise, and then
// saves only the embedding.
bool embedding_is_head(const Checkpoint& checkpoint) {
  if (checkpoint.tied_embeddings) return *checkpoint.tied_embeddings;
  const bool encoder_only = mentions(checkpoint.model_type, {"bert", "mpnet", "electra", "clip"});
  return std::ranges::none_of(checkpoint.tensors,
                              [&](const auto& entry) {
                                return is_one_of(module_and_leaf(entry.first).first,
                                                 {"lm_head", "embed_out", "output"});
                              }) &&
         !encoder_only;
}

// GPT-2's Conv1D layers store [K, N]. Later models reuse their names for ordinary layers, so the fused
// attention weight, which always has more outputs than inputs, decides.
bool uses_conv1d(const Checkpoint& checkpoint) {
  return std::ranges::any_of(checkpoint.tensors, [](const auto& entry) {
    const std::vector<int64_t>& shape = entry.second.shape;
    return entry.first.ends_with("c_attn.weight") && shape.size() == 2 && shape[1] > shape[0];
  });
}

void attach_scales(ModelWeight& weight, const Checkpoint& checkpoint) {
  // Despite its name, "_scale_inv" holds multipliers too.
  auto found = checkpoint.tensors.find(weight.name + "_scale_inv");
  if (found == checkpoint.tensors.end()) found = checkpoint.tensors.find(weight.name + "_scale");
  if (found == checkpoint.tensors.end())
    refuse(weight.name, "is FP8 with no weight_scale or weight_scale_inv");
  const StoredTensor& scales = found->second;
  const DType type = float_type(scales.type);
  if (bit_width(type) < 16) refuse(weight.name, "has scales of type " + scales.type);
  const auto count = static_cast<int64_t>(scales.contents.bytes.size() * 8 / bit_width(type));
  for (const NamedFormat& named : formats()) {
    if (named.format.element != weight.format.element || !named.format.scaled || weight.transposed) continue;
    if (named.format.narrow_scale != DType::none) continue;
    const Dims wanted = named.format.scale_shape({weight.n, weight.k});
    const bool fits = scales.shape.size() == 2 ? scales.shape[0] == wanted[0] && scales.shape[1] == wanted[1]
                                               : wanted[1] == 1 && count == wanted[0];
    if (!fits) continue;
    weight.format = named.format;
    weight.scales = scales;
    return;
  }
  refuse(weight.name, fmt::format("has {} scales, in blocks of an unknown shape", count));
}

// Copied, because a tensor in a file may be unaligned.
std::vector<std::byte> aligned_bytes(const StoredTensor& tensor) {
  const auto bytes = std::as_bytes(std::span(tensor.contents.bytes));
  return {bytes.begin(), bytes.end()};
}

}  // namespace

std::vector<std::byte> ModelWeight::stored_rows(int64_t first, int64_t count) const {
  const size_t element_bytes = dense_bytes(format.element, {1});
  const char* stored = elements.contents.bytes.data();
  std::vector<std::byte> bytes(count * k * element_bytes);
  if (!transposed) std::memcpy(bytes.data(), stored + first * k * element_bytes, bytes.size());
  for (int64_t column = 0; transposed && column < k; ++column) {
    for (int64_t row = 0; row < count; ++row) {
      std::memcpy(&bytes[(row * k + column) * element_bytes],
                  stored + (column * n + first + row) * element_bytes, element_bytes);
    }
  }
  elements.contents.forget();
  return bytes;
}

std::vector<std::byte> ModelWeight::read() const {
  std::vector<std::byte> stored = stored_rows(0, n);
  if (!scales) return stored;
  const Dims shape = format.scale_shape({n, k});
  const std::vector<std::byte> stored_scales = aligned_bytes(*scales);
  const DType scale_type = float_type(scales->type);
  std::vector<float> multipliers(shape[0] * shape[1]);
  for (int64_t i = 0; i < std::ssize(multipliers); ++i) {
    multipliers[i] = core::load(stored_scales.data(), scale_type, i);
  }
  std::vector<std::byte> values(dense_bytes(DType::f32, {n, k}));
  dequantize({{stored.data(), format.element, {n, k}}, format, {multipliers.data(), DType::f32, shape}},
             {values.data(), DType::f32, {n, k}});
  return values;
}

std::optional<std::string> first_quantized(const Checkpoint& checkpoint) {
  for (const auto& [name, tensor] : checkpoint.tensors) {
    const std::string leaf = module_and_leaf(name).second;
    const bool narrow = tensor.shape.size() == 2 && bit_width(float_type(tensor.type)) < 16;
    if (!packed_layout(leaf).empty() || (narrow && (leaf == "weight" || tensor.type.starts_with("F8"))))
      return name;
  }
  return std::nullopt;
}

std::vector<ModelWeight> all_weights(const Checkpoint& checkpoint) {
  const bool conv1d = uses_conv1d(checkpoint);
  const bool tied = embedding_is_head(checkpoint);
  std::vector<ModelWeight> weights;
  for (const auto& [name, tensor] : checkpoint.tensors) {
    const auto [module, leaf] = module_and_leaf(name);
    if (const std::string layout = packed_layout(leaf); !layout.empty())
      refuse(name, "is quantized " + layout);
    if (tensor.shape.size() != 2 || tensor.contents.bytes.empty()) continue;
    if (is_lookup_table(module, leaf) && !(tied && is_token_embedding(module))) continue;
    if (mentions(leaf, {"scale", "zero", "bias", "mask", "A_log"}) || mentions(module, {"norm"})) continue;

    const DType type = float_type(tensor.type);
    if (type == DType::none && leaf == "weight") refuse(name, "is stored as " + tensor.type);
    if (type == DType::none) continue;  // a buffer of indices
    const bool transposed = conv1d && is_one_of(module, {"c_attn", "q_attn", "c_proj", "c_fc"});
    ModelWeight weight{
        name, tensor.shape[transposed ? 1 : 0], tensor.shape[transposed ? 0 : 1], tensor, transposed, {type}};
    if (bit_width(type) == 8) attach_scales(weight, checkpoint);
    weight.is_head_or_router =
        is_token_embedding(module) || is_one_of(module, {"lm_head", "embed_out", "gate", "router"});
    weights.push_back(std::move(weight));
  }
  return weights;
}

std::vector<ModelWeight> distinct_weights(const Checkpoint& checkpoint) {
  std::vector<ModelWeight> weights = all_weights(checkpoint);
  std::set<std::pair<int64_t, int64_t>> seen;
  std::erase_if(weights, [&](const ModelWeight& weight) { return !seen.emplace(weight.n, weight.k).second; });
  if (weights.empty()) throw BadInput("--model: holds no weight matrix");
  return weights;
}

}  // namespace lowmm::bench
