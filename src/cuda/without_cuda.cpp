// The CUDA back end of a build that has none.
#include "cuda/conv/conv.hpp"
#include "cuda/conv/fusion.hpp"
#include "cuda/cuda.hpp"
#include "cuda/quantize/lookup.hpp"
#include "cuda/quantize/transposed.hpp"
#include "cuda/quantize/transposed_source.hpp"
#include "lowmm/error.hpp"

namespace lowmm::cuda {
namespace {

[[noreturn]] void refuse() { throw Error(Error::device, "device", why_unavailable(0)); }

}  // namespace

std::string why_unavailable(int /*device_index*/) { return "this build of lowmm has no CUDA support"; }

planning::DeviceModel device_model(int /*device_index*/, int /*max_sms*/) { refuse(); }

std::vector<std::string> launched_kernels() { return {}; }

uint64_t capture_id(int /*device_index*/, CUstream_st* /*stream*/) { refuse(); }

size_t quantize_workspace_bytes(const Format& /*format*/) { refuse(); }
void quantize(const core::QuantizeProblem& /*problem*/, const Context& /*context*/) { refuse(); }
size_t transposing_bytes(const core::Array& /*source*/, const Format& /*format*/, int64_t /*batch*/,
                         int64_t /*rows*/, int64_t /*k*/) {
  refuse();
}
void quantize_mn_major(const core::QuantizeProblem& /*problem*/, const Context& /*context*/) { refuse(); }
void dequantize(const core::DequantizeProblem& /*problem*/, const Context& /*context*/) { refuse(); }
void dequantize_rows(const core::LookupProblem& /*problem*/, const Context& /*context*/) { refuse(); }
void reorder(const core::ReorderProblem& /*problem*/, const Context& /*context*/) { refuse(); }
void convert_scale_tiles(const core::ScaleTilesProblem& /*problem*/, const Context& /*context*/) { refuse(); }

size_t quantize_transposed_workspace_bytes(const core::TransposedProblem& /*problem*/) { refuse(); }
void quantize_transposed(const core::TransposedProblem& /*problem*/, const Context& /*context*/) { refuse(); }

void reorder_filter(const core::FilterReorderProblem& /*problem*/, const Context& /*context*/) { refuse(); }
size_t quantize_volume_workspace_bytes(int64_t /*scales*/) { refuse(); }
void quantize_volume(const core::VolumeQuantizeProblem& /*problem*/, const Context& /*context*/) { refuse(); }
size_t prepare_workspace_bytes(const core::PrepareProblem& /*problem*/) { refuse(); }
void prepare(const core::PrepareProblem& /*problem*/, const Context& /*context*/) { refuse(); }
void phase_filter(const core::PhaseFilterProblem& /*problem*/, const Context& /*context*/) { refuse(); }
void interleave(const core::InterleaveProblem& /*problem*/, const Context& /*context*/) { refuse(); }

}  // namespace lowmm::cuda
