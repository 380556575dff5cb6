// Adds up the parts of K that the CTAs of a cluster have summed. The tile's units are dealt round
// those CTAs. Each sends its part of a unit to the owner's shared memory, and the owner adds the parts
// in rank order, so the bits never vary. There is one buffer, so such a cluster takes one tile.
#pragma once

#include "cuda/hopper/masked_store.cuh"

namespace lowmm::cuda::hopper {

template <class T>
class ClusterSum {
  static_assert(T::kSlabs == 1 && T::kUnits <= 32);

 public:
  // Lane i works out where this warp's unit i goes, while there is nothing else to do.
  __device__ ClusterSum(const Params& params, const Seat& seat, const Consumer& self)
      : params_(params), self_(self), part_(seat.part) {
    const Scheduler& scheduler = params.scheduler;
    int owner = self.lane % T::kUnits * T::kWarps + self.index();
    const int slot = scheduler.split.divide(owner);
    route_ = (params.shared.epilogue + (slot * scheduler.split.value() + part_) * planning::kUnitBytes) << 8 |
             (owner == part_ ? kHere : scheduler.rank(seat.m, seat.n, owner));
  }

  __device__ __forceinline__ void run(const typename T::Slab& sums, const Work& work) const {
    const int parts = params_.scheduler.split.value();
    const int owned = params_.scheduler.split.quotient(T::kUnits * T::kWarps + parts - 1 - part_);
    const Ring arrived(params_, kEpiloguePair, 1);
#pragma unroll
    for (int unit = 0; unit < T::kUnits; ++unit) {
      const int route = __shfl_sync(~0U, route_, unit);
      const int offset = (route >> 8) + Unit<T>::write_offset(self_.lane);
      const int rank = route & 0xFF;
      if (rank == kHere) shared_at<float4>(offset) = unit_of(sums, unit);
      ptx::send(ptx::in_cta(shared_address(offset), rank % kHere), unit_of(sums, unit),
                ptx::in_cta(arrived.full(), rank % kHere), rank != kHere);
    }
    __syncwarp();
    const int awaited = self_.index() == 0 ? owned * (parts - 1) * planning::kUnitBytes : 0;
    if (self_.lane == 0) ptx::barrier_arrive_expecting(arrived.full(), awaited);
    arrived.wait_full();

#pragma unroll 1
    for (int slot = self_.index(); slot < owned; slot += T::kWarps) {
      const int first = params_.shared.epilogue + slot * parts * planning::kUnitBytes;
      float4 quad =
          add_parts(read_unit<T>(first, self_.lane), read_unit<T>(first + planning::kUnitBytes, self_.lane));
#pragma unroll
      for (int part = 2; part < planning::kMaxClusterCtas; ++part) {
        if (part % 2 == 0 && part >= parts) break;
        if (part < parts)
          quad = add_parts(quad, read_unit<T>(first + part * planning::kUnitBytes, self_.lane));
      }
      const auto unit = static_cast<uint32_t>(slot * parts + part_);
      const Place place = place_of<T>(static_cast<int>(unit % T::kWarps * 16),
                                      static_cast<int>(unit / T::kWarps), self_.lane);
      store_quad(params_, work, work.token + place.token, work.weight + place.weight, scaled(quad, place));
    }
  }

 private:
  static constexpr int kHere = planning::kMaxClusterCtas;  // no CTA has this rank

  __device__ __forceinline__ float4 add_parts(float4 a, float4 b) const {
    if (!sums_are_integers<T>(params_)) return add(a, b);
    const auto exact = [](float x, float y) { return __int_as_float(__float_as_int(x) + __float_as_int(y)); };
    return {exact(a.x, b.x), exact(a.y, b.y), exact(a.z, b.z), exact(a.w, b.w)};
  }

  __device__ __forceinline__ float4 scaled(float4 quad, Place place) const {
    const Vectors<T> vectors(params_);
    const float token = shared_at<float>(vectors.token_scales + 4 * place.token);
    const float4 weight = shared_at<float4>(vectors.weight_scales + 4 * place.weight);
    const float4 bias = shared_at<float4>(vectors.bias + 4 * place.weight);
    const auto value = [&](float sum) {
      return token * (sums_are_integers<T>(params_) ? static_cast<float>(__float_as_int(sum)) : sum);
    };
    return {fmaf(value(quad.x), weight.x, bias.x), fmaf(value(quad.y), weight.y, bias.y),
            fmaf(value(quad.z), weight.z, bias.z), fmaf(value(quad.w), weight.w, bias.w)};
  }

  const Params& params_;
  Consumer self_;
  int part_;
  int route_;  // a byte offset, and below it the owner's rank
};

}  // namespace lowmm::cuda::hopper
