#pragma once

#include <map>
#include <mutex>
#include <shared_mutex>

namespace lowmm::cuda {

// Values that are found once and then read from any thread. If `make` throws, nothing is kept.
template <class Key, class Value>
class OnceMap {
 public:
  template <class Make>
  const Value& get(const Key& key, const Make& make) {
    {
      const std::shared_lock lock(mutex_);
      if (const auto found = values_.find(key); found != values_.end()) return found->second;
    }
    // Made outside the lock, since loading a kernel can take long. Threads that race make equal values.
    const Value value = make();
    const std::unique_lock lock(mutex_);
    return values_.try_emplace(key, value).first->second;
  }

  template <class Visit>
  void for_each(const Visit& visit) {
    const std::shared_lock lock(mutex_);
    for (const auto& [key, value] : values_) visit(value);
  }

 private:
  std::shared_mutex mutex_;
  std::map<Key, Value> values_;
};

}  // namespace lowmm::cuda
