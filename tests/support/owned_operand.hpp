#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "lowmm/operand.hpp"
#include "lowmm/quantize.hpp"
#include "support/tensor.hpp"

namespace lowmm::test {

// An operand from its parts, so that a GEMM's test does not rest on a quantizer.
struct Contents {
  Pattern elements = constant(1);
  Pattern scales = constant(1);
  Pattern offsets = constant(0);
  Pattern global_scale = constant(1);
};

// Values near 1, whose scales all differ: a wrong scale is then a wrong result.
Contents random_contents(const Format& format, uint64_t seed);

// For INT4, the only format with a choice.
struct ScaleTypes {
  DType scales = DType::f32;
  bool fp32_offsets = false;
};

inline constexpr std::array<ScaleTypes, 5> kScaleTypes{
    {{DType::f32}, {DType::bf16}, {DType::f16}, {DType::bf16, true}, {DType::f16, true}}};

std::string text(const Format& format, const ScaleTypes& types);

struct OperandLayout {
  Layout elements{};
  Layout scales{};
  bool shared_scales = false;  // one set for all matrices of a batch
  ScaleTypes types{};
};

class OwnedOperand {
 public:
  OwnedOperand(Device device, const Format& format, const Dims& shape, const OperandLayout& layout = {});

  const Tensor& elements() const { return elements_; }
  const Tensor& scales() const { return scales_; }  // empty for an unscaled format
  std::vector<const Tensor*> parts() const;         // the elements, and what the format has beside them
  MutableOperand operand() const;

  void fill(const Contents& contents) const;

  // The dequantized values, rounded once, in row-major order.
  std::vector<float> values() const;
  std::vector<double> whole_scales() const;  // each times its global scale
  std::vector<float> offsets() const;

  // The index, among scales().values(), of the scale that covers an element.
  int64_t block_of(int64_t row, int64_t column) const;

 private:
  Format format_;
  int64_t matrix_rows_;
  Tensor elements_;
  Tensor scales_;
  int64_t row_blocks_;
  std::optional<Tensor> offsets_;
  std::optional<Tensor> global_scale_;
};

struct PackedOperand {
  PackedOperand(const Operand& weights, const Format& activations);

  Tensor memory;
  Operand operand;
};

// quantize(), with a poisoned, misaligned workspace of the least size. False if it wrote outside that.
bool quantize_guarded(const View& source, const MutableOperand& out, const QuantizeOptions& options = {},
                      int cap = 0);

}  // namespace lowmm::test
