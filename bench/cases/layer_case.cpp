#include "cases/layer_case.hpp"

#include <utility>

#include "core/portability.hpp"
#include "errors.hpp"

namespace lowmm::bench {

LayerCase::LayerCase(Layer kind, int64_t token_count, LayerMode how)
    : layer(std::move(kind)), tokens(token_count), mode(how) {
  for (size_t index = 0; index < layer.projections.size(); ++index) {
    const Projection& projection = layer.projections[index];
    require_countable({tokens, projection.n(), projection.k});
    if (projection.input > 0 && layer.projections.at(projection.input - 1).outputs() < projection.k)
      throw BadInput(projection.name +
                     " reads more values than the GEMM before it writes, so it cannot be timed");
    if (projection.experts) {
      experts = projection.experts;
      experts->tokens = tokens;
      experts->require_sensible();
      experts_projection = index;
      continue;
    }
    int64_t first_row = 0;
    for (const int64_t rows : mode.unfused ? projection.parts : std::vector{projection.n()}) {
      calls.push_back({index, first_row, {tokens, rows, projection.k}});
      first_row += rows;
    }
  }
}

Shape LayerCase::gemm_shape() const {
  int64_t weights = 0;
  for (const Call& call : calls) weights += call.shape.n * call.shape.k;
  if (experts) weights += experts->top_k * (experts->up_rows() + experts->intermediate) * experts->hidden;
  return {tokens, ceil_div(weights, layer.hidden), layer.hidden};
}

}  // namespace lowmm::bench
