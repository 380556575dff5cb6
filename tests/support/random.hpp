#pragma once

#include <bit>
#include <cstdint>
#include <initializer_list>
#include <iterator>
#include <random>
#include <vector>

namespace lowmm::test {

// The same draws with every standard library, whose distributions differ while its engines do not.
class Random {
 public:
  explicit Random(uint64_t seed) : engine_(seed) {}

  int64_t below(int64_t limit) { return static_cast<int64_t>(engine_() % limit); }
  bool one_in(int64_t count) { return below(count) == 0; }
  float between(float low, float high) {
    return low + (high - low) * static_cast<float>(below(1 << 24)) * 0x1p-24F;
  }

  // Close to a standard normal, from one draw: a binomial, smoothed by a uniform.
  float normal() {
    const uint64_t bits = engine_();
    return (static_cast<float>(std::popcount(bits >> 32) - 16) +
            static_cast<float>(bits & 0xFFFFFFU) * 0x1p-24F - 0.5F) *
           0.35F;
  }

  template <class T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[below(std::ssize(choices))];
  }

  template <class T>
  void shuffle(std::vector<T>& values) {
    for (int64_t i = std::ssize(values) - 1; i > 0; --i) std::swap(values[i], values[below(i + 1)]);
  }

 private:
  std::mt19937_64 engine_;
};

}  // namespace lowmm::test
