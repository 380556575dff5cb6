// cuBLASLt is column-major, so it computes out^T = w x a^T: our weights are its A, and our activations its B.
#include <fmt/core.h>

#include <bit>

#include "cases/selection.hpp"
#include "peers/cublas_api.hpp"
#include "peers/cublas_scales.hpp"
#include "peers/peer.hpp"
#include "peers/tiled_scales.hpp"

namespace lowmm::bench {
namespace {

// Headers before CUDA 12.8 lack these two.
constexpr int kWeightScaleMode = 31;
constexpr int kActivationScaleMode = 32;

cudaDataType_t cuda_type(DType type) {
  switch (type) {
    case DType::f32: return CUDA_R_32F;
    case DType::f16: return CUDA_R_16F;
    case DType::bf16: return CUDA_R_16BF;
    case DType::e4m3: return CUDA_R_8F_E4M3;
    case DType::e5m2: return CUDA_R_8F_E5M2;
    case DType::e2m1: return CUDA_R_4F_E2M1;
    case DType::i8: return CUDA_R_8I;
    default: throw Unsupported(fmt::format("cuBLASLt has no {} operands", name(type)));
  }
}

// An operand's scales in cuBLASLt's layout, once for each copy.
class PeerScales {
 public:
  PeerScales(Machine& machine, const Operand& operand, const ScaleLayout& layout, int64_t batch, int copies)
      : layout_(layout), copies_(machine, {DType::f32}, {batch, layout.matrix_stride}, copies) {
    std::vector<float> scales(dense_bytes(DType::f32, operand.scales.shape) / sizeof(float));
    machine.copy(scales.data(), operand.scales.data, scales.size() * sizeof(float));
    machine.synchronize();
    const std::vector<float> arranged = layout.arrange(scales, operand.format, batch);
    machine.copy(at(0, 0), arranged.data(), arranged.size() * sizeof(float));
    copies_.replicate();
  }

  const ScaleLayout& layout() const { return layout_; }
  float* at(int copy, int64_t batch) const {
    return static_cast<float*>(copies_[copy].data.data) + batch * layout_.matrix_stride;
  }

  // The operand with these scales in place of its own, for a quantizer to write.
  MutableOperand in(MutableOperand operand, int copy) const {
    operand.scales.data = at(copy, 0);
    operand.scales.strides = operand.scales.shape.size() == 2
                                 ? Dims{layout_.row_stride, layout_.k_stride}
                                 : Dims{layout_.matrix_stride, layout_.row_stride, layout_.k_stride};
    return operand;
  }

 private:
  ScaleLayout layout_;
  Copies copies_;
};

// One fixture's GEMM, as cuBLASLt describes it.
class Matmul {
 public:
  using Description = CublasApi::Owned<cublasLtMatmulDesc_t>;

  Matmul(const CublasApi& api, cublasLtHandle_t handle, Machine& machine, const GemmFixture& fixture)
      : api_(api), handle_(handle), context_(machine.context()), fixture_(fixture) {
    const Format& a = fixture.setup().kernel.a;
    const Format& w = fixture.setup().kernel.w;
    const auto [m, n, k, batch] = fixture.shape();
    if (is_native_from_blackwell(fixture.setup().kernel)) {
      if (k % 32 != 0) throw Unsupported("cuBLASLt's MXFP8 and NVFP4 need K to be a multiple of 32");
      tiled_.emplace_back(machine, fixture.plain_weights(0), fixture.rotation.copies);
      tiled_.emplace_back(machine, fixture.activations(0), fixture.rotation.copies);
    } else if (!has_cublas_peer(fixture.setup().kernel)) {
      throw Unsupported("the benchmark has no cuBLASLt kernel for this pair");
    } else if (a.scaled && !integer()) {
      const ScaleLayout a_layout = ScaleLayout::of(a, w, false, m, k);
      if (a_layout.blocks.block_k != 0 && (m % 4 != 0 || n % 4 != 0)) {
        throw Unsupported("cuBLASLt's block scales need M and N to be multiples of 4");
      }
      if (fixture.setup().with_quantize && a_layout.blocks != a) {
        throw Unsupported("cuBLASLt cannot read these scales as the quantizer writes them");
      }
      const int copies = fixture.rotation.copies;
      scales_.emplace_back(machine, fixture.plain_weights(0), ScaleLayout::of(w, a, true, n, k), batch,
                           copies);
      scales_.emplace_back(machine, fixture.activations(0), a_layout, batch, copies);
    }
    w_ = matrix(cuda_type(w.element), n, k);
    a_ = matrix(cuda_type(a.element), m, k);
    out_ = matrix(integer() ? CUDA_R_32I : cuda_type(fixture.output(0).type), m, n);
  }

  // cuBLASLt's batched call has one set of scales for all matrices.
  int64_t calls() const {
    return scales_.empty() && tiled_.empty() && !fixture_.setup().call_for_each ? 1 : fixture_.shape().batch;
  }

  Description describe(bool fast_accum) const {
    const cublasComputeType_t floats =
        fixture_.setup().kernel.math == Math::tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
    Description description =
        api_.create(api_.MatmulDescCreate, api_.MatmulDescDestroy, integer() ? CUBLAS_COMPUTE_32I : floats,
                    integer() ? CUDA_R_32I : CUDA_R_32F);
    set(description, CUBLASLT_MATMUL_DESC_TRANSA, CUBLAS_OP_T);
    if (fast_accum) set(description, CUBLASLT_MATMUL_DESC_FAST_ACCUM, int8_t{1});
    if (!scales_.empty() && scales_[0].layout().mode != ScaleMode::scalar) {
      set(description, kWeightScaleMode, scales_[0].layout().mode);
      set(description, kActivationScaleMode, scales_[1].layout().mode);
    }
    if (!tiled_.empty()) {
      const ScaleMode mode =
          fixture_.setup().kernel.a.block_k == 16 ? ScaleMode::tiles_of_16 : ScaleMode::tiles_of_32;
      for (const int attribute : {kWeightScaleMode, kActivationScaleMode}) set(description, attribute, mode);
    }
    point_to_scales(description, 0, 0);
    return description;
  }

  std::vector<cublasLtMatmulHeuristicResult_t> algorithms(const Description& description, int most) const {
    const auto preference = api_.create(api_.MatmulPreferenceCreate, api_.MatmulPreferenceDestroy);
    api_.set(api_.MatmulPreferenceSetAttribute, preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
             uint64_t{context_.workspace.size()});
    std::vector<cublasLtMatmulHeuristicResult_t> found(most);
    int count = 0;
    api_.check(api_.MatmulAlgoGetHeuristic(handle_, description.get(), w_.get(), a_.get(), out_.get(),
                                           out_.get(), preference.get(), most, found.data(), &count),
               "this shape in these formats");
    found.resize(count);
    std::erase_if(found, [](const auto& result) { return result.state != CUBLAS_STATUS_SUCCESS; });
    return found;
  }

  void run(const Description& description, const cublasLtMatmulAlgo_t& algorithm, int copy) const {
    const MutableOperand a = fixture_.activations(copy);
    fixture_.quantize_activations(copy, scales_.empty() ? a : scales_[1].in(a, copy));
    if (!tiled_.empty() && fixture_.setup().with_quantize) tiled_[1].write(a.scales, copy);
    // cuBLASLt reads alpha and beta as INT32 when the accumulator is INT32.
    float alpha = integer() ? std::bit_cast<float>(int32_t{1}) : 1;
    const float zero = 0;
    for (int64_t batch = 0; batch < calls(); ++batch) {
      point_to_scales(description, copy, batch);
      if (!tiled_.empty()) alpha = tiled_[0].global_scale(batch) * tiled_[1].global_scale(batch);
      void* out = matrix_of(fixture_.output(copy), batch);
      api_.check(
          api_.Matmul(handle_, description.get(), &alpha, matrix_of(fixture_.plain_weights(copy).data, batch),
                      w_.get(), matrix_of(a.data, batch), a_.get(), &zero, out, out_.get(), out, out_.get(),
                      &algorithm, context_.workspace.data(), context_.workspace.size(), context_.stream),
          "the call");
    }
  }

 private:
  using Layout = CublasApi::Owned<cublasLtMatrixLayout_t>;

  bool integer() const { return fixture_.setup().int32_acc; }

  template <class Void>
  static Void* matrix_of(const BasicView<Void>& view, int64_t batch) {
    using Byte = std::conditional_t<std::is_const_v<Void>, const std::byte, std::byte>;
    if (batch == 0) return view.data;
    return static_cast<Byte*>(view.data) + dense_bytes(view.type, {batch, view.shape[1], view.shape[2]});
  }

  template <class Value>
  void set(const Description& description, int attribute, const Value& value) const {
    api_.set(api_.MatmulDescSetAttribute, description, static_cast<cublasLtMatmulDescAttributes_t>(attribute),
             value);
  }

  void point_to_scales(const Description& description, int copy, int64_t batch) const {
    const auto point_to = [&](const auto& scales) {
      if (scales.empty()) return;
      set(description, CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, scales[0].at(copy, batch));
      set(description, CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, scales[1].at(copy, batch));
    };
    point_to(scales_);
    point_to(tiled_);
  }

  // The transpose of a row-major [rows, columns].
  Layout matrix(cudaDataType_t type, int64_t rows, int64_t columns) const {
    Layout layout =
        api_.create(api_.MatrixLayoutCreate, api_.MatrixLayoutDestroy, type, columns, rows, columns);
    if (const int64_t batch = fixture_.shape().batch / calls(); batch > 1) {
      const auto setter = api_.MatrixLayoutSetAttribute;
      api_.set(setter, layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, static_cast<int32_t>(batch));
      api_.set(setter, layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, rows * columns);
    }
    return layout;
  }

  const CublasApi& api_;
  cublasLtHandle_t handle_;
  Context context_;
  const GemmFixture& fixture_;
  std::vector<PeerScales> scales_;  // none, or the weights' and the activations'
  std::vector<TiledScales> tiled_;  // the same, in their place for MXFP8 and NVFP4
  Layout w_;
  Layout a_;
  Layout out_;
};

class Cublas final : public Peer {
 public:
  explicit Cublas(Machine& machine) : machine_(machine) {}

  std::string version() const override {
    const size_t number = api_.GetVersion();
    return fmt::format("{}.{}.{}", number / 10000, number / 100 % 100, number % 100);
  }

  bool has_microscaling() const override { return std::stoi(machine_.info().compute_capability) >= 10; }

  std::vector<Variant> variants(const GemmFixture& fixture) override {
    const auto matmul = std::make_shared<const Matmul>(api_, handle_.get(), machine_, fixture);
    std::vector<Variant> found;
    std::string refusal = "cuBLASLt has no algorithm for this shape in these formats";
    const auto unless_refused = [&refusal](const auto& step) {
      try {
        step();
      } catch (const Unsupported& error) {
        refusal = error.what();
      }
    };
    // Fast accumulation is a permission: some scale modes refuse it, and some shapes are faster without.
    for (const bool fast_accum : {true, false}) {
      if (fast_accum && !fixture.setup().fast_accum) continue;
      unless_refused([&] {
        const Matmul::Description description = matmul->describe(fast_accum);
        int rank = 0;
        for (const auto& result : matmul->algorithms(description, found.empty() ? 8 : 3)) {
          Variant variant{fmt::format("heuristic={}{}{}", rank++, fast_accum ? " fast_accum" : "",
                                      matmul->calls() > 1 ? " looped" : ""),
                          [=](int copy) { matmul->run(description, result.algo, copy); }};
          unless_refused([&] {
            variant.call(0);  // lets the library set itself up outside a capture
            found.push_back(std::move(variant));
          });
        }
      });
    }
    if (found.empty()) throw Unsupported(refusal);
    return found;
  }

 private:
  Machine& machine_;
  CublasApi api_;
  CublasApi::Owned<cublasLtHandle_t> handle_ = api_.create(api_.Create, api_.Destroy);
};

}  // namespace

std::unique_ptr<Peer> open_cublas(Machine& machine) { return std::make_unique<Cublas>(machine); }

}  // namespace lowmm::bench
