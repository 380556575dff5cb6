// Convolutions on the CUDA back end of a build that has none.
#include "cuda/conv/conv.hpp"
#include "cuda/cuda.hpp"
#include "lowmm/error.hpp"

namespace lowmm::cuda {
namespace {

[[noreturn]] void refuse() { throw Error(Error::device, "device", why_unavailable(0)); }

}  // namespace

void conv3d(const core::ConvProblem& /*problem*/, const planning::ConvSchedule& /*schedule*/,
            const Context& /*context*/) {
  refuse();
}

void reorder_filter(const core::FilterReorderProblem& /*problem*/, const Context& /*context*/) { refuse(); }
size_t quantize_volume_workspace_bytes(int64_t /*scales*/) { refuse(); }
void quantize_volume(const core::VolumeQuantizeProblem& /*problem*/, const Context& /*context*/) { refuse(); }

}  // namespace lowmm::cuda
