#include "peers/tiled_scales.hpp"

#include "lowmm/scale_layout.hpp"

namespace lowmm::bench {

TiledScales::TiledScales(Machine& machine, const Operand& operand, int copies)
    : context_(machine.context()),
      global_scales_(operand.data.shape.size() == 3 ? operand.data.shape[0] : 1, 1) {
  for (int copy = 0; copy < copies; ++copy) {
    copies_.push_back(machine.arena().allocate(scales_128x4_bytes(operand.scales.shape)));
    write(operand.scales, copy);
  }
  if (!operand.format.global) return;
  machine.copy(global_scales_.data(), operand.global_scale.data, global_scales_.size() * sizeof(float));
  machine.synchronize();
}

void TiledScales::write(const View& scales, int copy) const {
  scales_to_128x4(scales, copies_[copy], context_);
}

const std::byte* TiledScales::at(int copy, int64_t batch) const {
  return copies_[copy].data() + copies_[copy].size() / global_scales_.size() * batch;
}

}  // namespace lowmm::bench
