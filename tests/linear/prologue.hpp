// The norm and the quantization that linear() and rms_norm() share: their inputs, and their right result.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "lowmm/norm.hpp"
#include "support/owned_operand.hpp"

namespace lowmm::test {

enum class Values : uint8_t {
  normal,
  zero_rows,  // every third row, from the first
  outliers    // of 10^4, under gains of 7 to 9: their product passes FP16's range
};

struct PrologueCase {
  DType x_type = DType::none;     // none: x has its final format already
  DType gain_type = DType::none;  // none: there is no norm
  float gain_offset = 0;
  float eps = 1e-6F;
  bool input_scale = false;
  Values values = Values::normal;
  Layout gain{};
};

std::string text(const PrologueCase& problem);

// Rows of different magnitudes, so that another row's statistics give a wrong result.
Pattern token_values(Values values, int64_t k, uint64_t seed);

bool takes_input_scale(const Format& format);

// The rows after the prologue. A cast to an unscaled format is left out of them.
struct Tokens {
  std::vector<float> values;
  // How far a quantized value moves if the norm's FP32 result is off in its last bits. That is a whole step
  // near a tie, and next to nothing elsewhere.
  std::vector<float> leeway;
};

class PrologueRig {
 public:
  PrologueRig(const PrologueCase& problem, Device device, const Format& format, int64_t k);

  RmsNorm norm() const;
  View input_scale() const { return problem_.input_scale ? View(scale_.view()) : View{}; }

  Tokens tokens_of(std::vector<float> x) const;

 private:
  void normalize(std::vector<float>& x) const;
  std::vector<float> quantized(const std::vector<float>& rows, float nudge) const;

  PrologueCase problem_;
  Format format_;
  int64_t k_;
  Tensor gain_;
  Tensor scale_;
};

}  // namespace lowmm::test
