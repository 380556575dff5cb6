// `lowmm bench conv`.
#include "cli/sweep.hpp"
#include "cli/vendor.hpp"
#include "ops/conv_bench.hpp"

namespace lowmm::bench {
namespace {

struct ConvFlags {
  ConvShapeFlags shapes;
  std::string layout;
  std::string fp4_block_size = "128";
  std::string fused;
};

std::unique_ptr<ConvPeer> open_conv_peer(Machine& machine) {
  if (machine.device().kind == Device::cpu) return open_onednn_conv(machine);
#ifdef LOWMM_BENCH_CUDNN
  return open_cudnn(machine);
#else
  throw Unsupported("cuDNN 9's headers were not found when this program was built");
#endif
}

class ConvSweep final : public Sweep {
 public:
  ConvSweep(const ConvFlags& flags, const BenchOptions& options, Device::Kind device)
      : settings_{flags.layout, std::stoi(flags.fp4_block_size), !options.disable_fast_accum,
                  options.with_quantize, flags.fused},
        plans_(options.plans, conv3d_backends()),
        selection_(select_conv_kernels(options.kernels, device)),
        shapes_(conv_shapes(flags.shapes, device)) {
    require_runnable(selection_, plans_, shapes_.size());
    if (!flags.shapes.sets.empty() && flags.shapes.gives_sizes())
      notice("sizes have no effect beside --shapes");  // as in MSLK's tool
    if (!flags.fused.empty())
      notice("only our rows include the norm, SiLU and residual; the peer's are its convolution alone");
  }

  SweepSpec spec() const override {
    SweepSpec spec{
        .op = Op::conv,
        .columns = {{"layout", "layout"}, {"M", "implicit_m"}, {"K", "implicit_k"}, {"N", "implicit_n"}},
        .brief = plans_.is_sweep()};
    for (const NamedConv& shape : shapes_) spec.cases.push_back({shape.label(), shape.gemm_shape().flops()});
    for (const SelectedKernel& kernel : selection_.kernels) spec.kernels.push_back(kernel.name);
    return spec;
  }

  void open(Machine& machine, Environment& environment) override {
    peer_ =
        open_vendor(machine, selection_, environment, conv_vendor_of(machine.device().kind), open_conv_peer);
  }

  void measure(size_t index, Machine& machine, Runner& runner) override {
    ConvBench{machine, runner, peer_.get(), selection_.kernels, plans_, settings_}.run(shapes_[index]);
  }

  void require_sensible() const override { plans_.require_each_legal_somewhere(); }

 private:
  ConvSettings settings_;
  PlanRequests plans_;
  Selection selection_;
  std::vector<NamedConv> shapes_;
  std::unique_ptr<ConvPeer> peer_;
};

void add_conv_flags(Flags& flags, ConvFlags& own) {
  constexpr std::array kSizeHelp{"Batch",          "The input's depth", "Its height",         "Its width",
                                 "Input channels", "Output channels",   "The filter's depth", "Its height",
                                 "Its width"};
  flags.group("Shapes");
  for (size_t i = 0; i < kSizeHelp.size(); ++i)
    flags.list(std::string("--") + ConvShapeFlags::kSizeNames[i], own.shapes.sizes[i], "N,...", kSizeHelp[i]);
  flags.list("--pad", own.shapes.pad, "N,...",
             "One value or DxHxW, each of them N or front:back, as 2:0x1x1");
  flags.list("--stride", own.shapes.stride, "N,...", "One value or DxHxW");
  flags.list("--dilation", own.shapes.dilation, "N,...", "One value or DxHxW");
  flags.list("--shapes", own.shapes.sets, "SET,...",
             "Sets from `lowmm list`, their shapes' names, or CSV files");
  flags.choice("--layout", own.layout, {"ndhwc", "ncdhw"}, "By default ncdhw for FP32 input, or else ndhwc");
  flags.choice("--fp4-block-size", own.fp4_block_size, {"16", "32", "64", "128", "256"}, "128 by default");
  flags.choice("--fused", own.fused, {"rms", "group"}, "Include this norm, SiLU and a residual in our time");
}

}  // namespace

Command conv_command() {
  const auto own = std::make_shared<ConvFlags>();
  Flags flags;
  add_conv_flags(flags, *own);
  const auto make = [own](const BenchOptions& options, Device::Kind device) -> std::unique_ptr<Sweep> {
    return std::make_unique<ConvSweep>(*own, options, device);
  };
  return bench_command("conv", "Time 3D convolutions beside the vendor's",
                       {"bench conv --shapes wan22 --warmup 20 --iters 100 --fp4-block-size 256",
                        "bench conv --kernels torch_baseline,f8f8bf16_conv --bench-quantize --shapes default",
                        "bench conv --kernels bf16 --N 1 --D 4 --H 60 --W 104 --C 96 --K 96 --pad 2:0x1x1"},
                       flags, make);
}

}  // namespace lowmm::bench
