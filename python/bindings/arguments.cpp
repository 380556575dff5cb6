#include "arguments.hpp"

#include <algorithm>
#include <functional>
#include <numeric>

namespace lowmm::bindings {
namespace {

constexpr size_t kPackedAlignment = 16;  // see lowmm/pack.hpp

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
  if (view.shape.empty()) fail(Error::value, name, "has no dimensions");
  const size_t last = view.shape.size() - 1;
  if (view.shape[last] > 1 && view.strides[last] != 1)
    fail(Error::value, name, "holds four-bit elements, whose rows must be contiguous");
  for (size_t axis = 0; axis < last; ++axis) view.strides[axis] *= 2;
  view.strides[last] = 1;
  view.shape[last] = 2 * view.shape[last] - (odd ? 1 : 0);
}

Device device_of(const Tensor& tensor, std::string_view name) {
  if (tensor.is_cuda()) return {Device::cuda, tensor.get_device_index()};
  if (!tensor.is_cpu()) fail(Error::value, name, "is neither on the CPU nor on a CUDA device");
  return {};
}

// A uint8 tensor is taken to hold `in_bytes`, if that is a type of at most 8 bits.
MutableView view_of(const Tensor& tensor, std::string_view name, DType in_bytes = DType::none) {
  if (tensor.layout() != torch::headeronly::Layout::Strided) fail(Error::type, name, "is not a dense tensor");
  const auto sizes = tensor.sizes();
  if (sizes.size() > Dims::kMaxRank)
    fail(Error::value, name, text("has ", sizes.size(), " dimensions, but may have ", Dims::kMaxRank));
  const DType type = type_of(tensor, name, in_bytes);
  const Device device = device_of(tensor, name);
  return {tensor.data_ptr(), type, dims_of(sizes), dims_of(tensor.strides()), device};
}

MutableView rows_of(const Tensor& tensor, std::string_view name) {
  const auto sizes = tensor.sizes();
  if (tensor.layout() != torch::headeronly::Layout::Strided || !tensor.is_contiguous() || sizes.empty())
    return view_of(tensor, name);
  const int64_t rows = std::accumulate(sizes.begin(), sizes.end() - 1, int64_t{1}, std::multiplies());
  const DType type = type_of(tensor, name, DType::none);
  const Device device = device_of(tensor, name);
  return {tensor.data_ptr(), type, {rows, sizes.back()}, {sizes.back(), 1}, device};
}

}  // namespace

View Arguments::input(const Tensor& tensor, std::string_view name) {
  return aligned(view_of(tensor, name), Access::read, name);
}

View Arguments::input(const OptionalTensor& tensor, std::string_view name) {
  return tensor ? input(*tensor, name) : View{};
}

MutableView Arguments::output(const Tensor& tensor, std::string_view name) {
  return aligned(view_of(tensor, name), Access::write, name);
}

View Arguments::input_rows(const Tensor& tensor, std::string_view name) {
  return aligned(rows_of(tensor, name), Access::read, name);
}

View Arguments::input_rows(const OptionalTensor& tensor, std::string_view name) {
  return tensor ? input_rows(*tensor, name) : View{};
}

MutableView Arguments::output_rows(const Tensor& tensor, std::string_view name) {
  return aligned(rows_of(tensor, name), Access::write, name);
}

Operand Arguments::input(std::span<const Tensor> parts, const std::string& layout, std::string_view name) {
  const Layout& parsed = Layout::parse(layout);
  return parsed.packed ? packed_operand(parts, parsed, name)
                       : Operand(plain_operand(parts, parsed, Access::read, name));
}

MutableOperand Arguments::output(std::span<const Tensor> parts, const std::string& layout,
                                 std::string_view name) {
  return plain_operand(parts, Layout::parse(layout), Access::write, name);
}

void Arguments::copy_back() const {
  for (const AlignedCopy& copy : copies_) {
    if (copy.access == Access::read) continue;
    MutableView written = copy.original;
    written.data = copy.storage.data_ptr();
    copy_bytewise(written, copy.original.data);
  }
}

MutableView Arguments::aligned(MutableView view, size_t alignment, Access access, std::string_view name) {
  if ((reinterpret_cast<uintptr_t>(view.data) & (alignment - 1)) == 0) return view;
  if (std::ranges::count(view.shape, 0) > 0) {
    view.data = nullptr;
    return view;
  }
  // An output is copied in too, since a call may accumulate into it or leave rows unwritten.
  copies_.push_back({allocate(span_bytes(view), view.device, name), view, access});
  void* data = copies_.back().storage.data_ptr();
  copy_bytewise(view, data);
  view.data = data;
  return view;
}

MutableView Arguments::aligned(const MutableView& view, Access access, std::string_view name) {
  return aligned(view, std::max(bit_width(view.type) / 8, 1), access, name);
}

MutableOperand Arguments::plain_operand(std::span<const Tensor> parts, const Layout& layout, Access access,
                                        std::string_view name) {
  const Format& format = layout.format;
  if (layout.packed) fail(Error::value, name, "is packed, which only weights may be");
  const size_t needed = 1 + int{format.scaled} + int{format.offset} + int{format.global};
  if (parts.size() != needed)
    fail(Error::value, name, text("has ", parts.size(), " parts, but ", format.name(), " has ", needed));

  auto part = parts.begin();
  const auto next = [&](DType in_bytes) { return aligned(view_of(*part++, name, in_bytes), access, name); };
  MutableOperand operand{next(format.element), format};
  if (bit_width(operand.data.type) == 4) count_nibbles(operand.data, layout.odd, name);
  if (format.scaled) operand.scales = next(format.narrow_scale);
  if (format.offset) operand.offsets = next(DType::none);
  if (format.global) operand.global_scale = next(DType::none);
  return operand;
}

Operand Arguments::packed_operand(std::span<const Tensor> parts, const Layout& layout,
                                  std::string_view name) {
  if (parts.size() != 1) fail(Error::value, name, "is packed, and so must be one tensor");
  const Device device = device_of(parts[0], name);
  if (device.kind != layout.unpacked.data.device.kind)
    fail(Error::value, name, "was packed for another kind of device; move it with its own to()");
  if (!parts[0].is_contiguous()) fail(Error::value, name, "holds packed bytes, which must be contiguous");
  const size_t size = parts[0].numel() * parts[0].element_size();
  const MutableView given{parts[0].data_ptr(), DType::i8, {static_cast<int64_t>(size)}, {1}, device};
  const void* data = aligned(given, kPackedAlignment, Access::read, name).data;
  return layout.packed_in({static_cast<const std::byte*>(data), size}, device);
}

}  // namespace lowmm::bindings
