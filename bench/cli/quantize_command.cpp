// `lowmm bench quantize`.
#include "cases/selection.hpp"
#include "cli/sweep.hpp"
#include "ops/quantize_bench.hpp"

namespace lowmm::bench {
namespace {

struct QuantizeFlags {
  ShapeFlags shapes;
  bool given_global_scale = false;
};

class QuantizeSweep final : public Sweep {
 public:
  QuantizeSweep(const QuantizeFlags& flags, const BenchOptions& options, Device::Kind device)
      : formats_(select_formats(options.kernels)),
        shapes_(quantize_shapes(flags.shapes, device)),
        given_global_scale_(flags.given_global_scale) {
    require_few_cases(static_cast<double>(shapes_.size() * formats_.size()));
  }

  SweepSpec spec() const override {
    constexpr double kFlopsPerValue = 1000;  // GEMM FLOPs that take as long as quantizing one value
    SweepSpec spec{.op = Op::quantize};
    for (const Shape& shape : shapes_) {
      spec.cases.push_back({shape.label(), kFlopsPerValue * static_cast<double>(shape.m * shape.k)});
    }
    for (const Format& format : formats_) spec.kernels.emplace_back(format.name());
    return spec;
  }

  void measure(size_t index, Machine& machine, Runner& runner) override {
    run_quantizers(machine, runner, shapes_[index], formats_, given_global_scale_);
  }

 private:
  std::vector<Format> formats_;
  std::vector<Shape> shapes_;
  bool given_global_scale_;
};

}  // namespace

Command quantize_command() {
  const auto own = std::make_shared<QuantizeFlags>();
  Flags flags;
  flags.list("--M", own->shapes.m, "N,...", "Rows of the input: tokens");
  flags.list("--K", own->shapes.k, "N,...", "Its columns: channels");
  flags.toggle("--given-global-scale", own->given_global_scale,
               "Hand nvfp4 its global scale, which saves a pass");
  const auto make = [own](const BenchOptions& options, Device::Kind device) {
    return std::make_unique<QuantizeSweep>(*own, options, device);
  };
  return bench_command("quantize", "Time the quantizers beside a plain copy",
                       {"bench quantize --kernels fp8_row,nvfp4 --M 16,4096 --K 8192"}, flags, make,
                       /*gemm_flags=*/false);
}

}  // namespace lowmm::bench
