#include "operand.hpp"

#include <functional>
#include <numeric>
#include <unordered_map>

namespace lowmm::bindings {
namespace {

[[noreturn]] void fail(Error::Code code, std::string_view name, const std::string& rule) {
  throw Error(code, std::string(name), rule);
}

DType type_of(const Tensor& tensor, std::string_view name, DType in_bytes) {
  int32_t type = 0;
  TORCH_ERROR_CODE_CHECK(aoti_torch_get_dtype(tensor.get(), &type));
  if (type == aoti_torch_dtype_bfloat16()) return DType::bf16;
  if (type == aoti_torch_dtype_float32()) return DType::f32;
  if (type == aoti_torch_dtype_float16()) return DType::f16;
  if (type == aoti_torch_dtype_float8_e4m3fn()) return DType::e4m3;
  if (type == aoti_torch_dtype_float8_e5m2()) return DType::e5m2;
  if (type == aoti_torch_dtype_int32()) return DType::i32;
  if (type == aoti_torch_dtype_int64()) return DType::i64;
  if (type == aoti_torch_dtype_int8()) return DType::i8;
  if (type == aoti_torch_dtype_uint8() && in_bytes != DType::none && bit_width(in_bytes) <= 8)
    return in_bytes;
  fail(Error::type, name, "has a dtype that lowmm does not take there");
}

Dims dims_of(torch::headeronly::IntHeaderOnlyArrayRef values) {
  return Dims(std::span(values.data(), values.size()));
}

// torch counts the bytes of four-bit data, and lowmm its elements.
void count_nibbles(MutableView& view, bool odd, std::string_view name) {
  if (view.shape.empty()) fail(Error::value, name, "has no sides");
  const size_t last = view.shape.size() - 1;
  if (view.shape[last] > 1 && view.strides[last] != 1)
    fail(Error::value, name, "holds four-bit elements, whose rows must be contiguous");
  for (size_t axis = 0; axis < last; ++axis) view.strides[axis] *= 2;
  view.strides[last] = 1;
  view.shape[last] = 2 * view.shape[last] - (odd ? 1 : 0);
}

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
  std::vector<int64_t> sides;
  for (int64_t side = 0; words >> side;) sides.push_back(side);
  const Dims shape(sides);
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

Operand packed_operand_of(const Parts& parts, const Layout& layout, std::string_view name) {
  if (parts.size() != 1) fail(Error::value, name, "is packed, and so must be one tensor");
  Operand unpacked = layout.unpacked;
  const Device device = device_of(parts[0], name);
  if (device.kind != unpacked.data.device.kind)
    fail(Error::value, name, "was packed for another kind of device; move it with its own to()");
  for (View* view : {&unpacked.data, &unpacked.scales, &unpacked.offsets, &unpacked.global_scale}) {
    if (view->type != DType::none) view->device = device;
  }
  const std::span<const std::byte> bytes = bytes_of(parts[0], name);
  return is_volume(unpacked.data) ? as_packed_filter(unpacked, bytes, layout.filter)
                                  : as_packed(unpacked, layout.activations, bytes);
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

Device device_of(const Tensor& tensor, std::string_view name) {
  if (tensor.is_cuda()) return {Device::cuda, tensor.get_device_index()};
  if (!tensor.is_cpu()) fail(Error::value, name, "is neither on the CPU nor on a CUDA device");
  return {};
}

std::span<std::byte> bytes_of(const Tensor& tensor, std::string_view name) {
  if (!tensor.is_contiguous()) fail(Error::value, name, "holds packed bytes, which must be contiguous");
  return {static_cast<std::byte*>(tensor.data_ptr()), tensor.numel() * tensor.element_size()};
}

MutableView view_of(const Tensor& tensor, std::string_view name, DType in_bytes) {
  if (tensor.layout() != torch::headeronly::Layout::Strided) fail(Error::type, name, "is not a dense tensor");
  const auto sizes = tensor.sizes();
  if (sizes.size() > Dims::kMaxRank)
    fail(Error::value, name, text("has ", sizes.size(), " sides, but may have ", Dims::kMaxRank));
  const DType type = type_of(tensor, name, in_bytes);
  const Device device = device_of(tensor, name);
  return {tensor.data_ptr(), type, dims_of(sizes), dims_of(tensor.strides()), device};
}

View view_of(const OptionalTensor& tensor, std::string_view name) {
  return tensor ? View(view_of(*tensor, name)) : View{};
}

MutableView rows_of(const Tensor& tensor, std::string_view name) {
  const auto sizes = tensor.sizes();
  if (sizes.empty() || !tensor.is_contiguous()) fail(Error::value, name, "must be contiguous rows");
  const int64_t rows = std::accumulate(sizes.begin(), sizes.end() - 1, int64_t{1}, std::multiplies());
  const DType type = type_of(tensor, name, DType::none);
  const Device device = device_of(tensor, name);
  return {tensor.data_ptr(), type, {rows, sizes.back()}, {}, device};
}

MutableOperand plain_operand_of(const Parts& parts, const std::string& layout_text, std::string_view name) {
  const Layout& layout = Layout::parse(layout_text);
  const Format& format = layout.format;
  if (layout.packed) fail(Error::value, name, "is packed, which only weights may be");
  const size_t needed = 1 + int{format.scaled} + int{format.offset} + int{format.global};
  if (parts.size() != needed)
    fail(Error::value, name, text("has ", parts.size(), " parts, but ", format.name(), " has ", needed));

  auto part = parts.begin();
  MutableOperand operand{view_of(*part++, name, format.element), format};
  if (bit_width(operand.data.type) == 4) count_nibbles(operand.data, layout.odd, name);
  if (format.scaled) operand.scales = view_of(*part++, name, format.narrow_scale);
  if (format.offset) operand.offsets = view_of(*part++, name);
  if (format.global) operand.global_scale = view_of(*part++, name);
  return operand;
}

Operand operand_of(const Parts& parts, const std::string& layout_text, std::string_view name) {
  const Layout& layout = Layout::parse(layout_text);
  return layout.packed ? packed_operand_of(parts, layout, name)
                       : Operand(plain_operand_of(parts, layout_text, name));
}

}  // namespace lowmm::bindings
