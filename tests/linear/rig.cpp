#include "linear/rig.hpp"

#include <cmath>
#include <utility>

#include "support/call.hpp"
#include "support/suite.hpp"

namespace lowmm::test {
namespace {

uint64_t seed_of(const GemmCase& gemm) { return (gemm.m * 1000003 + gemm.n) * 1000003 + gemm.k; }

OwnedOperand x_of(const LinearCase& problem, Device device) {
  const GemmCase& gemm = problem.gemm;
  const DType type = problem.prologue.x_type;
  const Format format = type == DType::none ? Kernel::parse(gemm.kernel).a : Format{type};
  OwnedOperand x(device, format, {gemm.m, gemm.k}, {gemm.a, gemm.factors, false, gemm.scale_types});
  x.fill(format.scaled ? random_contents(format, seed_of(gemm))
                       : Contents{token_values(problem.prologue.values, gemm.k, seed_of(gemm))});
  return x;
}

// The GEMM's results are near 1 whatever K is, which is where the activations bend.
Contents weights_of(const Format& format, const GemmCase& gemm) {
  const float factor = 0.75F / std::sqrt(static_cast<float>(gemm.k + 1));
  const auto shrink = [factor](Pattern& pattern) {
    pattern = [factor, pattern](int64_t row, int64_t column) { return factor * pattern(row, column); };
  };
  Contents contents = random_contents(format, seed_of(gemm) + 1);
  shrink(format.global ? contents.global_scale : format.scaled ? contents.scales : contents.elements);
  shrink(contents.offsets);
  return contents;
}

}  // namespace

LinearRig::LinearRig(const LinearCase& problem, Device device)
    : LinearRig(
          problem, x_of(problem, device),
          Tensor(device, problem.gemm.out_type, {problem.gemm.m, problem.outputs()}, problem.gemm.out)) {
  if (problem.residual != Residual::out) return;
  out_.fill(normal(seed_of(problem.gemm) + 3));
  initial_out_ = out_.image();
}

LinearRig::LinearRig(const LinearCase& problem, OwnedOperand x, Tensor out)
    : problem_(problem),
      device_(out.view().device),
      kernel_(Kernel::parse(problem.gemm.kernel)),
      x_(std::move(x)),
      w_(device_, kernel_.w, {problem.gemm.n, problem.gemm.k},
         {problem.gemm.w, problem.gemm.factors, false, problem.gemm.scale_types}),
      prologue_(problem.prologue, device_, kernel_.a, problem.gemm.k),
      bias_(device_, problem.gemm.bias_type, {problem.gemm.bias_type == DType::none ? 0 : problem.gemm.n},
            problem.gemm.factors),
      own_residual_(device_,
                    problem.residual_type == DType::none ? problem.gemm.out_type : problem.residual_type,
                    {problem.residual == Residual::own ? problem.gemm.m : 0, problem.outputs()},
                    problem.residual_layout),
      out_(std::move(out)) {
  w_.fill(weights_of(kernel_.w, problem.gemm));
  bias_.fill(normal(seed_of(problem.gemm) + 2, 0.5F));
  own_residual_.fill(normal(seed_of(problem.gemm) + 3));
  if (problem.gemm.packed) packed_.emplace(w_.operand(), kernel_.a);
}

const Tensor& LinearRig::residual() const {
  if (problem_.residual == Residual::x) return x_.elements();
  return problem_.residual == Residual::out ? out_ : own_residual_;
}

Linear LinearRig::linear() const {
  return {x_.operand(),
          packed_ ? packed_->operand : Operand(w_.operand()),
          out_.view(),
          {.norm = prologue_.norm(),
           // Packed weights name a scaled format by themselves.
           .activations = packed_ && kernel_.a.scaled ? Format{} : kernel_.a,
           .input_scale = prologue_.input_scale(),
           .bias = problem_.gemm.bias_type == DType::none ? View{} : View(bias_.view()),
           .act = problem_.act,
           .residual = problem_.residual == Residual::none ? View{} : View(residual().view()),
           .fast_accum = problem_.gemm.fast_accum,
           .math = kernel_.math}};
}

Context LinearRig::context() const { return context_for(device_, problem_.gemm.cap); }

void LinearRig::reset_out() const {
  if (initial_out_.empty()) {
    out_.poison();
  } else {
    out_.restore(initial_out_);
  }
}

void LinearRig::call(const Plan* plan) const {
  const Linear layer = linear();
  const size_t bytes = (plan != nullptr ? *plan : linear_plan(layer, {}, context())).workspace_bytes();
  with_workspace(device_, context(), bytes, [&](const Context& with) { lowmm::linear(layer, with, plan); });
}

Bytes LinearRig::run(const Plan* plan) const {
  reset_out();
  call(plan);
  return out_.image();
}

}  // namespace lowmm::test
