#include "layout.hpp"

#include <sstream>
#include <unordered_map>
#include <vector>

namespace lowmm::bindings {
namespace {

DType parse_type(const std::string& word) {
  for (const DType type : {DType::f32, DType::f16, DType::bf16, DType::e4m3, DType::e8m0}) {
    if (name(type) == word) return type;
  }
  return DType::none;
}

Operand parse_unpacked(std::istream& words, const Format& format) {
  std::string kind;
  std::string scales;
  std::string offsets;
  words >> kind >> scales >> offsets;
  std::vector<int64_t> sizes;
  for (int64_t size = 0; words >> size;) sizes.push_back(size);
  const Dims shape(sizes);
  const Device device{kind == "cuda" ? Device::cuda : Device::cpu};
  const auto part = [&](bool present, DType type, const Dims& part_shape) {
    return present ? View{nullptr, type, part_shape, {}, device} : View{};
  };
  const Dims blocks = shape.size() == Dims::kMaxRank ? Dims{format.block_rows == 1 ? shape[0] : 1}
                                                     : format.scale_shape(shape);
  return {.data = part(true, format.element, shape),
          .format = format,
          .scales = part(format.scaled, parse_type(scales), blocks),
          .offsets = part(format.offset, parse_type(offsets), blocks),
          .global_scale = part(format.global, DType::f32, {1})};
}

}  // namespace

const Layout& Layout::parse(const std::string& spelling) {
  thread_local std::unordered_map<std::string, Layout> known;
  if (const auto found = known.find(spelling); found != known.end()) return found->second;

  std::istringstream words(spelling);
  std::string format;
  std::string kind;
  std::string activations;
  words >> format >> kind >> activations;
  Layout layout{Format::parse(format), kind == "odd", kind == "packed", {}, {activations == "fp4"}, {}};
  if (layout.packed) {
    if (!layout.filter.for_fp4) layout.activations = Format::parse(activations);
    layout.unpacked = parse_unpacked(words, layout.format);
  }
  return known.emplace(spelling, layout).first->second;
}

size_t Layout::packed_size() const {
  return is_volume(unpacked.data) ? packed_filter_bytes(unpacked, filter)
                                  : packed_bytes(unpacked, activations);
}

Operand Layout::packed_in(std::span<const std::byte> bytes, Device device) const {
  if (!placed || bytes.size() != placed->bytes.size()) {
    placed = {is_volume(unpacked.data) ? as_packed_filter(unpacked, bytes, filter)
                                       : as_packed(unpacked, activations, bytes),
              bytes};
  }
  Operand operand = placed->operand;
  const auto origin = reinterpret_cast<uintptr_t>(placed->bytes.data());
  for (View* view : {&operand.data, &operand.scales, &operand.offsets, &operand.global_scale}) {
    if (view->type != DType::none) view->device = device;
    if (view->data != nullptr) view->data = bytes.data() + (reinterpret_cast<uintptr_t>(view->data) - origin);
  }
  return operand;
}

}  // namespace lowmm::bindings
