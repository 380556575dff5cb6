// The split-K reduction, over a cluster's CTAs and their K slices. The tile's units are dealt round the CTAs.
// Each sends its partial of a unit to the owner's shared memory, and the owner adds the partials in rank
// order, so the result is deterministic. There is one buffer, so such a cluster takes one tile.
//
// Under PDL the next kernel waits for all of this, and a lone warp takes some 20 cycles for a branch and 30
// for a load. So the usual path has few branches, and its loads are independent.
#pragma once

#include <algorithm>
#include <array>

#include "cuda/hopper/fused_endings.cuh"
#include "cuda/hopper/masked_store.cuh"

namespace lowmm::cuda::hopper {

template <class T>
class SplitKReduce {
  static_assert(T::kMmaTiles == 1 && T::kUnits <= 32);

 public:
  // Lane i works out where this warp's unit i goes, while there is nothing else to do.
  __device__ SplitKReduce(const Params& params, const CtaCoord& cta, const Consumer& self)
      : params_(params), self_(self), part_(cta.part) {
    const Scheduler& scheduler = params.scheduler;
    const int unit = self.lane % T::kUnits;
    int owner = unit % kDealtUnits * kDealtWarps + self.index() % kDealtWarps;
    const int slot =
        scheduler.split_k.divide(owner) * kPair + unit / kDealtUnits + self.index() / kDealtWarps;
    const int place = (slot * split_k() + part_) * T::kKSlices + self.k_slice;
    route_ = (params.shared.epilogue + place * planning::kUnitBytes) << 8 |
             (owner == part_ ? kHere : scheduler.rank(cta.m, cta.n, owner));
    if (split_k() > 1 && threadIdx.x == 0)
      ptx::barrier_expect(arrived().full(),
                          owned() * kPair * (split_k() - 1) * T::kKSlices * planning::kUnitBytes);
  }

  template <class Wait>
  __device__ __forceinline__ void send(const typename T::MmaAcc& acc, Wait wait_for_buffers) const {
    int routes[T::kUnits];
#pragma unroll
    for (int unit = 0; unit < T::kUnits; ++unit)
      routes[unit] = __shfl_sync(~0U, route_, unit) + (Unit<T>::write_offset(self_.lane) << 8);
    wait_for_buffers();
#pragma unroll
    for (int unit = 0; unit < T::kUnits; ++unit) {
      const int rank = routes[unit] & 0xFF;
      ptx::store_or_send(shared_address(routes[unit] >> 8), unit_of(acc, unit), rank == kHere, rank,
                         arrived().full());
    }
    ptx::barrier_arrive(arrived().full());
  }

  __device__ __forceinline__ void add_up(const Work& work) const {
    if constexpr (T::kGated) {
      add_up_gated(work);
    } else {
      add_up_ungated(work);
    }
  }

 private:
  static constexpr int kHere = planning::kMaxClusterCtas;  // no CTA has this rank

  // A gate unit is dealt together with its up unit, and they take adjacent slots.
  static constexpr int kPair = T::kGated ? 2 : 1;
  static constexpr int kDealtWarps = T::kSliceWarps / (T::kSwapAB ? kPair : 1);
  static constexpr int kDealtUnits = T::kUnits / (T::kSwapAB ? 1 : kPair);
  static constexpr int kAllUnits = kDealtUnits * kDealtWarps;

  __device__ __forceinline__ void add_up_ungated(const Work& work) const {
    if (!params_.plain_store) return add_up_any(work);
    if ((T::kKSlices > 1 || T::kColumns <= planning::kFewColumns) && split_k() == 1)
      return add_up_plain<1>(work);
    if (split_k() <= 2) return add_up_plain<2>(work);
    if (split_k() <= 4) return add_up_plain<4>(work);
    add_up_plain<planning::kMaxClusterCtas>(work);
  }

  __device__ int split_k() const { return params_.scheduler.split_k.value(); }
  __device__ int owned() const {
    return params_.scheduler.split_k.quotient(kAllUnits + split_k() - 1 - part_);
  }
  __device__ Ring arrived() const { return {params_, kEpiloguePair, 1}; }

  __device__ __forceinline__ Place place_at(int slot) const {
    const auto unit = static_cast<uint32_t>(slot * split_k() + part_);
    return place_of<T>(static_cast<int>(unit % kDealtWarps * 16), static_cast<int>(unit / kDealtWarps),
                       self_.lane);
  }

  __device__ __forceinline__ float4 read_part(int slot, int part) const {
    return read_unit<T>(
        params_.shared.epilogue + (slot * split_k() * T::kKSlices + part) * planning::kUnitBytes, self_.lane);
  }

  // The reduction under Params::plain_store, for kMost / 2 < split_k <= kMost.
  template <int kMost>
  __device__ __forceinline__ void add_up_plain(const Work& work) const {
    constexpr int kLeast = kMost / 2 + 1;
    constexpr int kAtOnce =
        std::clamp(8 / (kMost * T::kKSlices), 1, ceil_div(ceil_div(kAllUnits, kLeast), T::kWarps));
    const int parts = (kMost <= 2 ? kMost : split_k()) * T::kKSlices;
    const int slots = owned();
    const PlainStore store(params_, work);
    // Addends are loaded a turn ahead, the first of them while the partials are on their way.
    std::array<uint2, kAtOnce> addends{};
    const auto load_addends = [&](int first) {
      if (!params_.out.accumulate || first >= slots) return;
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        const Place place = place_at(min(first + i * T::kWarps, slots - 1));
        addends[i] = store.addend(params_.out, place.token, place.weight);
      }
    };
    load_addends(self_.number<T>());
    arrived().wait_full_in_cluster();
#pragma unroll 1
    for (int first = self_.number<T>(); first < slots; first += kAtOnce * T::kWarps) {
      const std::array<uint2, kAtOnce> own = addends;
      load_addends(first + kAtOnce * T::kWarps);
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        const int slot = i == 0 ? first : min(first + i * T::kWarps, slots - 1);
        float4 quad = read_part(slot, 0);
#pragma unroll
        for (int part = 1; part < kMost * T::kKSlices; ++part) {
          // NOLINTNEXTLINE(misc-redundant-expression): the first test spares the second at compile time
          const bool exists = part < kLeast * T::kKSlices || part < parts;
          const float4 sum = add_parts(quad, read_part(slot, exists ? part : 0));
          if (exists) quad = sum;
        }
        const Place place = place_at(slot);
        quad = scaled(quad, place);
        if (params_.out.accumulate) quad = add(quad, upcast(own[i], params_.out.values.type));
        store(place.token, place.weight, quad, slot == first + i * T::kWarps);
      }
    }
  }

  __device__ __forceinline__ void add_up_any(const Work& work) const {
    arrived().wait_full_in_cluster();
#pragma unroll 1
    for (int slot = self_.number<T>(); slot < owned(); slot += T::kWarps) {
      const Place place = place_at(slot);
      store_quad(params_, work, work.token + place.token, work.weight + place.weight,
                 scaled(sum_of(slot), place));
    }
  }

  __device__ __forceinline__ void add_up_gated(Work work) const {
    work.weight = work.weight < params_.n ? work.weight / 2 : params_.n;
    const PlainStore store(params_, work);
    arrived().wait_full_in_cluster();
#pragma unroll 1
    for (int pair = self_.number<T>(); pair < owned(); pair += T::kWarps) {
      const Place place = place_at(pair);
      const float4 gate = scaled(sum_of(2 * pair), place);
      const float4 up = scaled(sum_of(2 * pair + 1), {place.token, place.weight + T::kWeightRun});
      with_function<T>(params_.act, [&](const auto& activate) {
        store(place.token, place.weight, activate(gate, up), true);
      });
    }
  }

  __device__ __forceinline__ float4 sum_of(int slot) const {
    float4 quad = read_part(slot, 0);
#pragma unroll 1
    for (int part = 1; part < split_k() * T::kKSlices; ++part) quad = add_parts(quad, read_part(slot, part));
    return quad;
  }

  __device__ __forceinline__ float4 add_parts(float4 a, float4 b) const {
    if (!acc_is_integer<T>(params_)) return add(a, b);
    const auto exact = [](float x, float y) { return __int_as_float(__float_as_int(x) + __float_as_int(y)); };
    return {exact(a.x, b.x), exact(a.y, b.y), exact(a.z, b.z), exact(a.w, b.w)};
  }

  __device__ __forceinline__ float4 scaled(float4 quad, Place place) const {
    const EpilogueScales<T> epilogue_scales(params_);
    const float token = shared_at<float>(epilogue_scales.token_scales + 4 * place.token);
    if (has_token_bias<T>(params_)) return add(quad, {token, token, token, token});
    const float4 weight = shared_at<float4>(epilogue_scales.weight_scales + 4 * place.weight);
    const float4 bias = shared_at<float4>(epilogue_scales.bias + 4 * place.weight);
    const auto value = [&](float sum) {
      return token * (acc_is_integer<T>(params_) ? static_cast<float>(__float_as_int(sum)) : sum);
    };
    return {fmaf(value(quad.x), weight.x, bias.x), fmaf(value(quad.y), weight.y, bias.y),
            fmaf(value(quad.z), weight.z, bias.z), fmaf(value(quad.w), weight.w, bias.w)};
  }

  const Params& params_;
  Consumer self_;
  int part_;
  int route_;  // the destination's byte offset << 8 | the owner's rank
};

}  // namespace lowmm::cuda::hopper
