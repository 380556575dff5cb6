#include "ops/layer_flow.hpp"

#include <map>

namespace lowmm::bench {
namespace {

constexpr uint64_t kFirstSeed = 100;

MutableView columns_of(MutableView matrix, int64_t first, int64_t count) {
  matrix.data = static_cast<std::byte*>(matrix.data) + dense_bytes(matrix.type, {first});
  matrix.strides = {matrix.shape[1], 1};
  matrix.shape[1] = count;
  return matrix;
}

}  // namespace

LayerFlow::LayerFlow(Machine& machine, const LayerCase& one, const Format& format, int layers)
    : machine_(machine), case_(one), layers_(layers) {
  // All start as normal values, since a layer may run without the one before it, or without GEMMs that write
  // them.
  uint64_t seed = kFirstSeed;
  const auto filled = [&](const Dims& shape, int count) {
    Copies copies(machine, format, shape, count);
    copies.fill_normal(seed++);
    copies.replicate();
    return copies;
  };
  const auto rows = [&](int64_t columns) { return filled({one.tokens, columns}, 1)[0].data; };
  values_.push_back(filled({one.tokens, one.layer.hidden}, 1));
  std::map<size_t, size_t> normalizers;  // of each value, the first projection that normalizes it
  for (const Projection& projection : one.layer.projections) {
    values_.push_back(
        filled({one.tokens, projection.outputs()}, values_.size() == one.layer.state ? layers : 1));
    Buffers own;
    const size_t first = projection.norm
                             ? normalizers.emplace(projection.input, buffers_.size()).first->second
                             : buffers_.size();
    if (first < buffers_.size()) {
      own.gain = buffers_[first].gain;
      own.prepared = buffers_[first].prepared;
    } else {
      if (projection.norm) own.gain = filled({projection.k}, layers);
      // moe() has no norm.
      const bool feeds_experts =
          one.experts && one.layer.projections[one.experts_projection].input == projection.input;
      own.prepares = projection.norm ? one.mode.unfused || feeds_experts
                                     : projection.follows_attention && one.mode.foreign;
      if (own.prepares) own.prepared = rows(projection.k);
    }
    if (one.mode.unfused && (projection.residual || projection.act.kind != Activation::none))
      own.sums = rows(projection.n());
    buffers_.push_back(own);
  }
}

MutableView LayerFlow::value(size_t number, int layer) const {
  const size_t state = case_.layer.state;
  if (state == 0) return values_[number][0].data;
  if (number == 0 && layer > 0) return values_[state][layer - 1].data;
  return values_[number][number == state ? layer : 0].data;
}

View LayerFlow::input(size_t projection, int layer) const {
  const Projection& own = case_.layer.projections[projection];
  return columns_of(value(own.input, layer), 0, own.k);
}

ProjectionValues LayerFlow::values(size_t projection, int layer) const {
  const Projection& own = case_.layer.projections[projection];
  ProjectionValues result{value(own.input, layer), {}, {}, value(projection + 1, layer)};
  if (const std::optional<Copies>& gain = buffers_[projection].gain) result.norm.weight = (*gain)[layer].data;
  if (own.residual) result.residual = value(*own.residual, layer);
  return result;
}

ProjectionValues LayerFlow::values(size_t projection) const { return values(projection, layers_ - 1); }

ProjectionValues LayerFlow::operands(size_t projection, int layer) const {
  const Buffers& buffers = buffers_[projection];
  const ProjectionValues own = values(projection, layer);
  const bool prepared = buffers.prepared.data != nullptr;
  const bool finished_apart = buffers.sums.data != nullptr;
  return {prepared ? View(buffers.prepared) : input(projection, layer), prepared ? RmsNorm{} : own.norm,
          finished_apart ? View{} : own.residual, finished_apart ? buffers.sums : own.out};
}

Linear LayerFlow::problem(size_t call, int layer) const {
  const auto& [projection, first_row, shape] = case_.calls[call];
  const ProjectionValues own = operands(projection, layer);
  if (case_.mode.unfused) return {.x = {own.x}, .out = columns_of(own.out, first_row, shape.n)};
  return {.x = {own.x},
          .out = own.out,
          .options = {
              .norm = own.norm, .act = case_.layer.projections[projection].act, .residual = own.residual}};
}

void LayerFlow::prepare(size_t projection, int layer) const {
  if (!buffers_[projection].prepares) return;
  const View x = input(projection, layer);
  const MutableView& out = buffers_[projection].prepared;
  if (case_.layer.projections[projection].norm) {
    rms_norm(x, values(projection, layer).norm, {out}, machine_.context());
  } else {
    machine_.foreign({x.type, x.shape[0], x.shape[1], x.data, x.strides[0], out.data});
  }
}

void LayerFlow::finish(size_t projection, int layer) const {
  const MutableView& sums = buffers_[projection].sums;
  if (sums.data == nullptr) return;
  const MutableView out = value(projection + 1, layer);
  machine_.elementwise({out.type, out.shape[0], out.shape[1], sums.data, sums.shape[1], out.data,
                        values(projection, layer).residual.data,
                        core::ActivationRule::of(case_.layer.projections[projection].act)});
}

void LayerFlow::run(int layer, const std::function<void(size_t call)>& multiply,
                    const std::function<void()>& experts) const {
  size_t call = 0;
  for (size_t projection = 0; projection < buffers_.size(); ++projection) {
    prepare(projection, layer);
    while (call < case_.calls.size() && case_.calls[call].projection == projection) multiply(call++);
    if (case_.layer.projections[projection].experts) experts();
    finish(projection, layer);
  }
}

void LayerFlow::run_foreign() const {
  for (size_t projection = 0; projection < buffers_.size(); ++projection) {
    if (case_.layer.projections[projection].follows_attention) prepare(projection, 0);
  }
}

void LayerFlow::poison() {
  for (size_t number = 1; number < values_.size(); ++number) values_[number].poison_last();
  for (const Buffers& buffers : buffers_) {
    for (const MutableView& view : {buffers.prepared, buffers.sums}) {
      if (view.data != nullptr) machine_.poison(view.data, dense_bytes(view.type, view.shape));
    }
  }
}

}  // namespace lowmm::bench
