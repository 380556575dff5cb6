// A validated linear layer, and its steps around the GEMM. None has a batch.
#pragma once

#include <cmath>
#include <cstdint>

#include "core/activation_rule.hpp"
#include "core/problem.hpp"

namespace lowmm::core {

// RMSNorm. Its result is (x x gain(weight)) x inverse_rms(), in that order.
struct Norm {
  Array weight;  // [1, 1, K]
  float eps = 0;
  float offset = 0;

  LOWMM_HD bool present() const { return weight.present(); }
  LOWMM_HD float gain(float stored) const { return stored + offset; }
  LOWMM_HD float inverse_rms(float squares, int64_t k) const {
#ifdef __CUDA_ARCH__
    return rsqrtf(__fdividef(squares, static_cast<float>(k)) + eps);
#else
    return 1.0F / std::sqrt(squares / static_cast<float>(k) + eps);
#endif
  }
};

// Adds the residual to the quantizer's source, normalizes that sum, and quantizes the result.
struct NormProblem {
  QuantizeProblem quantize;
  Norm norm;
  Array residual{};
  MutableArray sum{};  // of the residual's type
};

// What comes before a GEMM. All of it may be absent.
struct Prologue {
  Norm norm;
  Format format;      // to which A is cast or quantized
  Array input_scale;  // one FP32 value

  LOWMM_HD bool converts() const { return format.element != DType::none; }
};

// What follows a GEMM's bias. A residual that Output::accumulate can add is not here.
struct Epilogue {
  ActivationRule act;
  Array residual;
};

struct LinearProblem {
  GemmProblem gemm;  // n counts the rows of W; its output has outputs() columns
  Prologue prologue{};
  Epilogue epilogue{};

  int64_t outputs() const { return epilogue.act.gated ? gemm.n / 2 : gemm.n; }
};

// An epilogue by itself.
struct EpilogueProblem {
  Array accumulators;  // FP32, with contiguous rows that start on 16 bytes
  Epilogue epilogue;
  MutableArray out;
  int64_t rows;
  int64_t columns;  // of `out`
};

}  // namespace lowmm::core
