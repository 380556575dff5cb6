#include "ops/moe_fixture.hpp"

#include "ops/gemm_fixture.hpp"

namespace lowmm::bench {

MoeFixture::MoeFixture(Machine& machine, const MoeRouting& routing, const GemmSetup& setup)
    : Fixture(cold_cache_copies(routing.work(setup.kernel, {}).bytes, machine.info(), 0)),
      machine_(machine),
      context_(machine.context()),
      x_(machine, token_format(setup.kernel), {routing.shape.tokens, routing.shape.hidden}, rotation.copies),
      out_(machine, token_format(setup.kernel), x_[0].data.shape, rotation.copies),
      experts_(machine, routing, setup, rotation.copies) {
  x_.fill_normal(kActivationSeed);
  x_.replicate();
  if (routing.shape.residual) {
    residual_.emplace(machine, token_format(setup.kernel), x_[0].data.shape, rotation.copies);
    residual_->fill_normal(kResidualSeed);
    residual_->replicate();
  }
  context_.workspace = machine.arena().allocate(moe_workspace_bytes(layer(0)));
  out_.poison_all();
}

ProjectionValues MoeFixture::values(int copy) const {
  return {x_[copy].data, {}, residual_ ? View((*residual_)[copy].data) : View{}, out_[copy].data};
}

void MoeFixture::poison() {
  out_.poison_last();
  machine_.poison(context_.workspace.data(), context_.workspace.size());
}

}  // namespace lowmm::bench
