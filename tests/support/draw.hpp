// The choices of a random case, from either of two sources: RapidCheck, which shrinks a failure towards the
// first value of each, or a Random.
#pragma once

#include <functional>
#include <initializer_list>

#include "support/random.hpp"

namespace lowmm::test {

struct Draw {
  static Draw shrinking();  // only inside rc::check()
  static Draw from(Random& random);

  std::function<int(int low, int high)> between;  // both included

  bool flag() const { return between(0, 1) == 1; }

  template <class List>
  auto from_list(const List& choices) const {
    return std::begin(choices)[between(0, static_cast<int>(std::size(choices)) - 1)];
  }

  template <class T>
  T one_of(std::initializer_list<T> choices) const {
    return from_list(choices);
  }
};

}  // namespace lowmm::test
