// The CUDA back end of a build that has none.
#include "cuda/cuda.hpp"
#include "cuda/grouped.hpp"
#include "lowmm/error.hpp"

namespace lowmm::cuda {
namespace {

[[noreturn]] void refuse() { throw Error(Error::device, "device", why_unavailable(0)); }

}  // namespace

std::string why_unavailable(int /*device_index*/) { return "this build of lowmm has no CUDA support"; }

planning::DeviceModel device_model(int /*device_index*/, int /*max_sms*/) { refuse(); }

void gemm(const core::GemmProblem& /*problem*/, const planning::Schedule& /*schedule*/,
          const Context& /*context*/) {
  refuse();
}

void grouped_gemm(const core::GroupedProblem& /*problem*/, const planning::GroupedSchedule& /*schedule*/,
                  const Context& /*context*/) {
  refuse();
}

void grouped_gemm(std::span<const core::GemmProblem> /*list*/, const planning::GroupedSchedule& /*schedule*/,
                  const Context& /*context*/) {
  refuse();
}

void gather(const core::GatherProblem& /*problem*/, Device /*device*/, const Context& /*context*/) {
  refuse();
}
void swiglu(const core::SwigluProblem& /*problem*/, Device /*device*/, const Context& /*context*/) {
  refuse();
}
void combine(const core::CombineProblem& /*problem*/, Device /*device*/, const Context& /*context*/) {
  refuse();
}

size_t quantize_workspace_bytes(const Format& /*format*/, int64_t /*batch*/, int64_t /*rows*/,
                                int64_t /*k*/) {
  refuse();
}

void quantize(const core::QuantizeProblem& /*problem*/, const Context& /*context*/) { refuse(); }
void dequantize(const core::DequantizeProblem& /*problem*/, const Context& /*context*/) { refuse(); }
void reorder(const core::ReorderProblem& /*problem*/, const Context& /*context*/) { refuse(); }
void convert_scale_tiles(const core::ScaleTilesProblem& /*problem*/, const Context& /*context*/) { refuse(); }

}  // namespace lowmm::cuda
