#include "support/draw.hpp"

#include <rapidcheck.h>

namespace lowmm::test {

Draw Draw::shrinking() {
  return {
      [](int low, int high) { return *rc::gen::resize(rc::kNominalSize, rc::gen::inRange(low, high + 1)); }};
}

Draw Draw::from(Random& random) {
  return {[&random](int low, int high) { return low + static_cast<int>(random.below(high - low + 1)); }};
}

}  // namespace lowmm::test
