#include "ops/conv_fixture.hpp"

#include <numeric>

#include "core/scale_rule.hpp"
#include "ops/gemm_fixture.hpp"

namespace lowmm::bench {
namespace {

// As Copies takes them: a filter as a matrix with a row for each output channel, and the others as one row.
Dims as_row(const Dims& shape) { return {1, static_cast<int64_t>(dense_bytes(DType::i8, shape))}; }
Dims as_rows(const Dims& shape) { return {shape[0], as_row(shape)[1] / shape[0]}; }

Dims ncdhw_strides(const Dims& shape) {
  Dims strides{1, 1, 1, 1, 1};
  for (size_t axis = 4; axis > 0; --axis) strides[axis - 1] = strides[axis] * shape[axis];
  return strides;
}

}  // namespace

Work conv_work(const ConvSizes& sizes, const ConvSetup& setup, const Peaks& peaks) {
  const Conv3d conv = sizes.problem();
  const Conv3dKernel& kernel = setup.kernel;
  const Format filter = (kernel.as_bf16 || kernel.fp4) && setup.for_us ? Format{DType::bf16}
                                                                       : kernel.filter;  // once it is packed
  const size_t bytes =
      stored_bytes(setup.with_quantize ? Format{DType::bf16} : kernel.x, as_row(conv.x.data.shape)) +
      stored_bytes(filter, as_rows(conv.filter.data.shape)) +
      (setup.fused() ? 2 : 1) * dense_bytes(setup.out_type(), conv.out.shape);
  return {sizes.gemm_shape().flops(), static_cast<double>(bytes),
          peak_for({filter, filter, Math::tf32}, peaks)};
}

ConvFixture::ConvFixture(Machine& machine, const ConvSizes& sizes, const ConvSetup& setup)
    : Fixture(cold_cache_copies(conv_work(sizes, setup, {}).bytes, machine.info(),
                                machine.arena().capacity() - machine.arena().used())),
      machine_(machine),
      shapes_(sizes.problem()),
      setup_(setup),
      x_(machine, setup.kernel.x, as_row(shapes_.x.data.shape), rotation.copies),
      filter_(machine, setup.kernel.filter, as_rows(shapes_.filter.data.shape),
              setup.for_peer ? rotation.copies : 1),
      out_(machine, {setup.out_type()}, as_row(shapes_.out.shape), rotation.copies),
      act_amax_(machine, {DType::f32}, {1}, 1),
      check_(machine, shapes_) {
  Conv3d unquantized = plain_problem(0);
  const Dims& x_shape = shapes_.x.data.shape;
  if (setup.kernel.x.scaled || setup.fused()) {
    source_.emplace(machine, Format{setup.out_type()}, x_[0].data.shape,
                    setup.with_quantize || setup.fused() ? rotation.copies : 1);
    source_->fill_normal(kActivationSeed);
    source_->replicate();
    unquantized.x = as_5d((*source_)[0], x_shape);
  }
  if (setup.fused()) {
    residual_.emplace(machine, Format{setup.out_type()}, out_[0].data.shape, rotation.copies);
    residual_->fill_normal(kResidualSeed);
    residual_->replicate();
    prepare_workspace_ =
        add_workspace(conv3d_prepare_workspace_bytes(unquantized.x.data, setup.kernel.x, prepare_options()));
    const Copies normalized(machine, Format{setup.out_type()}, x_[0].data.shape, 1);
    prepare(0, normalized[0]);
    prepare(0, x_[0]);
    unquantized = plain_problem(0);
    unquantized.x = as_5d(normalized[0], x_shape);
  } else if (source_) {
    x_.convert((*source_)[0]);
  } else {
    x_.fill_normal(kActivationSeed);
  }
  if (setup.kernel.x.scaled) {
    Copies filter(machine, Format{DType::bf16}, filter_[0].data.shape, 1);
    filter.fill_normal(kWeightSeed);
    filter_.convert(filter[0]);
    unquantized.filter = as_5d(filter[0], shapes_.filter.data.shape);
  } else {
    filter_.fill_normal(kWeightSeed);
  }
  if (setup.fp4_block_size != 0) measure_amax();
  x_.replicate();
  filter_.replicate();
  out_.poison_all();  // on a CPU this also takes the page faults out of the time

  const Conv3d plain = plain_problem(0);
  const FilterPackOptions options{.for_fp4 = setup.fp4_block_size != 0, .as_bf16 = setup.kernel.as_bf16};
  for (int copy = 0; setup.for_us && copy < rotation.copies; ++copy) {
    const std::span<std::byte> memory = machine.arena().allocate(packed_filter_bytes(plain.filter, options));
    packed_.push_back(pack_filter(plain.filter, memory, machine.context(), options));
  }
  unquantized_ = check_.convolve(unquantized, /*as_ours=*/false);
  const bool exact = bit_width(setup.kernel.x.element) == 16 || (!setup.for_us && !setup.kernel.x.scaled);
  expected_ = exact ? unquantized_ : check_.convolve(plain, /*as_ours=*/true);
}

// The FP8 quantizer's scale is amax / 448.
void ConvFixture::measure_amax() {
  const Arena::Scope scratch(machine_.arena());
  Copies quantized(machine_, Format::parse("fp8_tensor"), x_[0].data.shape, 1);
  quantized.convert(x_[0]);
  float amax = 0;
  machine_.copy(&amax, quantized[0].scales.data, sizeof(amax));
  machine_.synchronize();
  amax *= core::element_max(DType::e4m3);
  machine_.copy(act_amax_[0].data.data, &amax, sizeof(amax));
}

MutableOperand ConvFixture::as_5d(MutableOperand matrix, const Dims& shape) const {
  matrix.data.shape = shape;
  matrix.data.strides = setup_.channels_last ? ndhwc_strides(shape) : ncdhw_strides(shape);
  return matrix;
}

Conv3d ConvFixture::plain_problem(int copy) const {
  Conv3d conv = shapes_;
  conv.x = as_5d(x_[copy], conv.x.data.shape);
  conv.filter = as_5d(filter_[setup_.for_peer ? copy : 0], conv.filter.data.shape);
  conv.out = as_5d(out_[copy], conv.out.shape).data;
  conv.options = {.fast_accum = setup_.fast_accum,
                  .fp4_block_size = setup_.fp4_block_size,
                  .as_bf16 = setup_.kernel.as_bf16};
  if (setup_.fp4_block_size != 0) conv.options.act_amax = act_amax_[0].data;
  if (residual_) conv.options.residual = as_5d((*residual_)[copy], conv.out.shape).data;
  return conv;
}

Conv3d ConvFixture::packed_problem(int copy) const {
  Conv3d conv = plain_problem(copy);
  conv.filter = packed_[copy];
  return conv;
}

Conv3dPrepareOptions ConvFixture::prepare_options() const {
  const auto groups = static_cast<int>(std::gcd(shapes_.x.data.shape[1], 32));
  return {.norm = {.kind = setup_.norm, .groups = groups}, .act = {Activation::silu}};
}

void ConvFixture::prepare(int copy, const MutableOperand& out) const {
  if (!source_) return;
  const Dims& shape = shapes_.x.data.shape;
  const View source = as_5d((*source_)[copy], shape).data;
  Context context = machine_.context();
  if (!setup_.fused()) return conv3d_quantize(source, as_5d(out, shape), context);
  context.workspace = prepare_workspace_;
  conv3d_prepare(source, as_5d(out, shape), context, prepare_options());
}

void ConvFixture::prepare_input(int copy) const {
  if (setup_.with_quantize || setup_.fused()) prepare(copy, x_[copy]);
}

std::span<std::byte> ConvFixture::add_workspace(size_t bytes) {
  return bytes == 0 ? std::span<std::byte>() : workspaces_.emplace_back(machine_.arena().allocate(bytes));
}

void ConvFixture::poison() {
  out_.poison_last();
  if (setup_.with_quantize || setup_.fused()) x_.poison_last();
  for (const std::span<std::byte> workspace : workspaces_)
    machine_.poison(workspace.data(), workspace.size());
}

Verdict ConvFixture::check() {
  const Conv3d conv = plain_problem(rotation.copies - 1);
  // Only oneDNN keeps all of FP32.
  const bool rounds = setup_.for_us || machine_.device().kind == Device::cuda;
  const GemmOptions arithmetic{.fast_accum = setup_.fast_accum, .math = rounds ? Math::tf32 : Math::full};
  return check_.judge(conv.out, expected_, unquantized_,
                      error_limit(conv.out.type, as_rows(conv.filter.data.shape)[1], arithmetic));
}

}  // namespace lowmm::bench
