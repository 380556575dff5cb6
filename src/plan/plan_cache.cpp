// A model repeats its shapes, and a look-up takes a hundredth of the time of planning.
#include <cstdint>
#include <mutex>
#include <random>
#include <shared_mutex>
#include <unordered_map>

#include "plan/planner.hpp"

namespace lowmm::planning {
namespace {

constexpr size_t kMostPlans = 16384;  // about 20 MB

const GemmTraits* main_gemm(const GemmTraits& traits) { return &traits; }
const GemmTraits* main_gemm(const ConvTraits& traits) { return &traits.filters[0].gemm; }
const GemmTraits* main_gemm(const MoeTraits& traits) { return &traits.gate_up; }
const GemmTraits* main_gemm(const LinearTraits& traits) { return &traits.whole; }

size_t hash_of(const Request& request) {
  const GemmTraits& gemm = *std::visit([](const auto& traits) { return main_gemm(traits); }, request.traits);
  uint64_t hash = request.room;
  for (const int64_t part :
       {gemm.batch, gemm.m, gemm.n, gemm.k, static_cast<int64_t>(gemm.w.format.element),
        gemm.groups ? gemm.groups->expected_size : 0, int64_t{request.device.processors}})
    hash = (hash ^ hash >> 29 ^ part) * 0x9E3779B97F4A7C15U;
  return hash;
}

class PlanCache {
 public:
  std::shared_ptr<const Planned> get(const Request& request) {
    const size_t hash = hash_of(request);
    {
      const std::shared_lock lock(mutex_);
      for (auto [entry, end] = plans_.equal_range(hash); entry != end; ++entry) {
        if (entry->second->request == request) return entry->second;
      }
    }
    // Threads that race here make equal plans.
    auto plan = std::make_shared<const Planned>(Planned{request, choose(request)});
    const std::unique_lock lock(mutex_);
    if (plans_.size() >= kMostPlans) evict();
    return plans_.emplace(hash, std::move(plan))->second;
  }

 private:
  // Evicts at random, so that a cycle through more shapes than fit still finds most of them.
  void evict() {
    size_t bucket = random_() % plans_.bucket_count();
    while (plans_.bucket_size(bucket) == 0) bucket = (bucket + 1) % plans_.bucket_count();
    plans_.erase(plans_.find(plans_.begin(bucket)->first));
  }

  std::shared_mutex mutex_;
  std::unordered_multimap<size_t, std::shared_ptr<const Planned>> plans_;
  std::minstd_rand random_;
};

}  // namespace

std::shared_ptr<const Planned> cached_choice(const Request& request) {
  static auto* const kCache =
      new PlanCache;  // never destroyed: other threads may call while the process exits
  return kCache->get(request);
}

}  // namespace lowmm::planning
