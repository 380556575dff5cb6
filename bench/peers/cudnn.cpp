// cuDNN's convolution, as a graph: the convolution alone or, for FP8, followed by a multiply for each scale.
// FP32 operands run as TF32, as they do in PyTorch.
#include <fmt/core.h>

#include <algorithm>
#include <optional>

#include "peers/conv_peer.hpp"
#include "peers/cudnn_api.hpp"

// Later releases prefer a device's properties to the handle, which is all that earlier ones take.
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

namespace lowmm::bench {
namespace {

using Descriptor = CudnnDescriptor;

constexpr size_t kMostConfigurations = 32;  // asked of each heuristic
constexpr size_t kMostPlans = 10;           // as many as PyTorch's benchmark mode tries
constexpr size_t kMostCompiledPlans = 4;    // FP8's are compiled on the spot
constexpr int64_t kMostWorkspaceBytes = int64_t{8} << 30;

enum TensorId : int64_t { kX = 1, kFilter, kOut, kXScale, kFilterScales, kAcc, kScaledAcc };

cudnnDataType_t cudnn_type(DType type) {
  switch (type) {
    case DType::f32: return CUDNN_DATA_FLOAT;
    case DType::f16: return CUDNN_DATA_HALF;
    case DType::bf16: return CUDNN_DATA_BFLOAT16;
    default: return CUDNN_DATA_FP8_E4M3;
  }
}

// FP8 kernels need NVRTC, which cuDNN finds only if the loader does or it is loaded already.
void preload_compiler() {
  const std::string file = fmt::format("libnvrtc.so.{}", CUDART_VERSION / 1000);
  try {
    const SharedLibrary library{file, LOWMM_BENCH_CUDNN "/" + file, "/usr/local/cuda/lib64/" + file};
  } catch (const Unsupported&) {  // NOLINT(bugprone-empty-catch): cuDNN then says why it refuses FP8
  }
}

class Cudnn final : public ConvPeer {
 public:
  explicit Cudnn(Machine& machine) : machine_(machine) {
    preload_compiler();
    cudnnHandle_t made = nullptr;
    api_.check(api_.Create(&made), "to start");
    handle_ = {made, api_.Destroy};
    api_.check(api_.SetStream(made, machine.context().stream), "the stream");
  }

  std::string version() const override {
    const size_t number = api_.GetVersion();
    return fmt::format("{}.{}.{}", number / 10000, number / 100 % 100, number % 100);
  }

  std::vector<Variant> variants(ConvFixture& fixture) override {
    const Conv3d first = fixture.plain_problem(0);
    const std::vector<Plan> plans =
        plans_for(graph_of(first), first.x.format.scaled ? kMostCompiledPlans : kMostPlans);
    void* workspace =
        fixture.add_workspace(std::ranges::max(plans, {}, &Plan::workspace_bytes).workspace_bytes).data();
    const auto packs = std::make_shared<std::vector<Descriptor>>();
    for (int copy = 0; copy < fixture.rotation.copies; ++copy)
      packs->push_back(pointers_of(fixture.plain_problem(copy), workspace));

    std::vector<Variant> variants;
    std::string refusal;
    for (const Plan& plan : plans) {
      const auto call = [this, &fixture, packs, description = plan.description](int copy) {
        fixture.prepare_input(copy);
        api_.check(api_.BackendExecute(handle_.get(), description.get(), (*packs)[copy].get()), "to run");
      };
      try {
        call(0);  // it loads its kernels, which it may not do while a graph is captured
        variants.push_back(
            {fmt::format("{}engine {}, choice {}", first.x.data.type == DType::f32 ? "TF32 allowed, " : "",
                         plan.engine, variants.size() + 1),
             call});
      } catch (const Unsupported& error) {
        refusal = error.what();
      }
    }
    machine_.synchronize();
    if (variants.empty()) throw Unsupported(refusal);
    return variants;
  }

 private:
  struct Plan {
    Descriptor description;
    int64_t engine;
    int64_t workspace_bytes;
  };

  Descriptor tensor(TensorId id, DType type, const Dims& shape, const Dims& strides) const {
    return Descriptor(api_, CUDNN_BACKEND_TENSOR_DESCRIPTOR, "a tensor")
        .set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, cudnn_type(type))
        .set_sizes(CUDNN_ATTR_TENSOR_DIMENSIONS, shape)
        .set_sizes(CUDNN_ATTR_TENSOR_STRIDES, strides)
        .set(CUDNN_ATTR_TENSOR_UNIQUE_ID, CUDNN_TYPE_INT64, id)
        .set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, CUDNN_TYPE_INT64, int64_t{32})
        .set(CUDNN_ATTR_TENSOR_IS_VIRTUAL, CUDNN_TYPE_BOOLEAN, id >= kAcc)
        .finalize();
  }

  Descriptor tensor(TensorId id, const View& view) const {
    return tensor(id, view.type, view.shape, view.strides);
  }

  Descriptor convolution(const Conv3d& conv, const Descriptor& result) const {
    const Descriptor settings =
        Descriptor(api_, CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR, "the convolution's settings")
            .set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE,
                 conv.options.fast_accum ? CUDNN_DATA_FAST_FLOAT_FOR_FP8 : CUDNN_DATA_FLOAT)
            .set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE, CUDNN_CROSS_CORRELATION)
            .set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, CUDNN_TYPE_INT64, int64_t{3})
            .set_sizes(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, conv.pad_before)
            .set_sizes(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, conv.pad_after)
            .set_sizes(CUDNN_ATTR_CONVOLUTION_DILATIONS, conv.dilation)
            .set_sizes(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, conv.stride)
            .finalize();
    return Descriptor(api_, CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR, "the convolution")
        .set_parts(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, {tensor(kX, conv.x.data)})
        .set_parts(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W, {tensor(kFilter, conv.filter.data)})
        .set_parts(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y, {result})
        .set_parts(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC, {settings})
        .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA, CUDNN_TYPE_FLOAT, 1.0F)
        .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA, CUDNN_TYPE_FLOAT, 0.0F)
        .finalize();
  }

  // Multiplies by one scale, or by one for each output channel.
  Descriptor scaling(const Descriptor& values, TensorId id, int64_t count, const Descriptor& result) const {
    const Descriptor multiply =
        Descriptor(api_, CUDNN_BACKEND_POINTWISE_DESCRIPTOR, "a multiply")
            .set(CUDNN_ATTR_POINTWISE_MODE, CUDNN_TYPE_POINTWISE_MODE, CUDNN_POINTWISE_MUL)
            .set(CUDNN_ATTR_POINTWISE_MATH_PREC, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT)
            .finalize();
    const Dims shape{1, count, 1, 1, 1};
    return Descriptor(api_, CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR, "the scaling")
        .set_parts(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, {multiply})
        .set_parts(CUDNN_ATTR_OPERATION_POINTWISE_XDESC, {values})
        .set_parts(CUDNN_ATTR_OPERATION_POINTWISE_BDESC,
                   {tensor(id, DType::f32, shape, ndhwc_strides(shape))})
        .set_parts(CUDNN_ATTR_OPERATION_POINTWISE_YDESC, {result})
        .set(CUDNN_ATTR_OPERATION_POINTWISE_ALPHA1, CUDNN_TYPE_FLOAT, 1.0F)
        .set(CUDNN_ATTR_OPERATION_POINTWISE_ALPHA2, CUDNN_TYPE_FLOAT, 1.0F)
        .finalize();
  }

  Descriptor graph_of(const Conv3d& conv) const {
    const Descriptor out = tensor(kOut, conv.out);
    std::vector<Descriptor> operations;
    if (conv.x.format.scaled) {
      const Descriptor acc = tensor(kAcc, DType::f32, conv.out.shape, conv.out.strides);
      const Descriptor scaled = tensor(kScaledAcc, DType::f32, conv.out.shape, conv.out.strides);
      operations = {convolution(conv, acc), scaling(acc, kXScale, 1, scaled),
                    scaling(scaled, kFilterScales, conv.filter.scales.shape[0], out)};
    } else {
      operations = {convolution(conv, out)};
    }
    return Descriptor(api_, CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR, "the graph")
        .set_parts(CUDNN_ATTR_OPERATIONGRAPH_OPS, operations)
        .set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, handle_.get())
        .finalize();
  }

  Plan plan_of(const Descriptor& configuration) const {
    const Descriptor plan = Descriptor(api_, CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR, "every plan")
                                .set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, handle_.get())
                                .set_parts(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, {configuration})
                                .finalize();
    const Descriptor engine =
        configuration.parts(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_BACKEND_ENGINE_DESCRIPTOR, 1).at(0);
    return {plan, engine.number(CUDNN_ATTR_ENGINE_GLOBAL_INDEX),
            plan.number(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE)};
  }

  // The best `most` of each of its two heuristics; or, if those have none, its plans of last resort.
  std::vector<Plan> plans_for(const Descriptor& graph, size_t most) const {
    std::vector<Plan> plans;
    std::optional<std::string> refusal;
    const auto unless_refused = [&refusal](const auto& step) {
      try {
        step();
      } catch (const Unsupported& error) {
        if (!refusal) refusal = error.what();
      }
    };
    for (const cudnnBackendHeurMode_t mode :
         {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_B, CUDNN_HEUR_MODE_FALLBACK}) {
      // The second heuristic knows no compiled kernels, and would repeat the first.
      if (!plans.empty() && (mode == CUDNN_HEUR_MODE_FALLBACK || most == kMostCompiledPlans)) break;
      const size_t enough = plans.size() + most;
      unless_refused([&] {
        const Descriptor heuristic =
            Descriptor(api_, CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR, "to suggest a plan")
                .set_parts(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, {graph})
                .set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, mode)
                .finalize();
        for (const Descriptor& configuration : heuristic.parts(
                 CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, kMostConfigurations)) {
          if (plans.size() == enough) break;
          unless_refused([&] {
            if (const Plan plan = plan_of(configuration); plan.workspace_bytes <= kMostWorkspaceBytes)
              plans.push_back(plan);
          });
        }
      });
    }
    if (plans.empty()) throw Unsupported(refusal.value_or("cuDNN has no plan for this convolution"));
    return plans;
  }

  Descriptor pointers_of(const Conv3d& conv, void* workspace) const {
    const size_t count = conv.x.format.scaled ? 5 : 3;
    const std::array<int64_t, 5> ids{kX, kFilter, kOut, kXScale, kFilterScales};
    const std::array<const void*, 5> pointers{conv.x.data.data, conv.filter.data.data, conv.out.data,
                                              conv.x.scales.data, conv.filter.scales.data};
    return Descriptor(api_, CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR, "the operands")
        .set(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, count,
             static_cast<const void*>(pointers.data()))
        .set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64, count, ids.data())
        .set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, workspace)
        .finalize();
  }

  Machine& machine_;
  CudnnApi api_;
  std::shared_ptr<std::remove_pointer_t<cudnnHandle_t>> handle_;
};

}  // namespace

std::unique_ptr<ConvPeer> open_cudnn(Machine& machine) { return std::make_unique<Cudnn>(machine); }

}  // namespace lowmm::bench
