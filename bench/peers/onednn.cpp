// oneDNN's FP32 GEMM. It has no FP8 kernels for most CPUs, and FP32 is what their users run.
#include <fmt/core.h>

#include "peers/peer.hpp"
#include "peers/shared_library.hpp"

namespace lowmm::bench {
namespace {

// These two are the same in versions 2 and 3, and spare the build oneDNN's headers.
struct Version {
  int major;
  int minor;
  int patch;
};
using Sgemm = int(char transpose_a, char transpose_b, int64_t m, int64_t n, int64_t k, float alpha,
                  const float* a, int64_t a_pitch, const float* b, int64_t b_pitch, float beta, float* c,
                  int64_t c_pitch);

class OneDnn final : public Peer {
 public:
  explicit OneDnn(int threads) : threads_(threads) {}

  std::string version() const override {
    const Version* found = library_.get<const Version*()>("dnnl_version")();
    return fmt::format("{}.{}.{}", found->major, found->minor, found->patch);
  }

  std::vector<Variant> variants(const GemmFixture& fixture) override {
    const auto call = [this, &fixture](int copy) {
      if (set_threads_ != nullptr) set_threads_(threads_);
      const auto [m, n, k, batches] = fixture.shape();
      const auto* a = static_cast<const float*>(fixture.activations(copy).data.data);
      const auto* w = static_cast<const float*>(fixture.plain_weights(copy).data.data);
      auto* out = static_cast<float*>(fixture.output(copy).data);
      for (int64_t b = 0; b < batches; ++b) {
        if (const int status =
                sgemm_('N', 'T', m, n, k, 1, a + b * m * k, k, w + b * n * k, k, 0, out + b * m * n, n)) {
          throw Unsupported(fmt::format("dnnl_sgemm returned status {}", status));
        }
      }
    };
    return {{set_threads_ != nullptr ? "dnnl_sgemm" : "dnnl_sgemm, on threads of its own choosing", call}};
  }

 private:
  SharedLibrary library_{"libdnnl.so.3", "libdnnl.so.2", "libdnnl.so"};
  Sgemm* sgemm_ = library_.get<Sgemm>("dnnl_sgemm");
  // The thread count is set through oneDNN's own OpenMP runtime, if it has one.
  void (*set_threads_)(int) = library_.find<void(int)>("omp_set_num_threads");
  int threads_;
};

}  // namespace

std::unique_ptr<Peer> open_onednn(Machine& machine) {
  return std::make_unique<OneDnn>(machine.context().threads);
}

}  // namespace lowmm::bench
