// What a sweep times: random pieces of models.
#pragma once

#include <array>
#include <cstdint>
#include <iosfwd>
#include <optional>
#include <string>
#include <vector>

#include "lowmm/registry.hpp"

namespace lowmm::tune {

struct Case {
  enum Kind : uint8_t {
    layer,   // four calls of linear(); the sizes are hidden, intermediate, Q with K and V, and the heads
    gemms,   // two shapes of gemm(); N and K of each
    chain,   // one shape of gemm() over and over, as `lowmm bench` times it; 1, 1, N and K
    moe,     // experts, top k, hidden and intermediate
    grouped  // groups, 1, N and K
  };

  Kind kind = layer;
  Kernel kernel;
  bool fast_accum = false;
  int64_t tokens = 0;
  std::array<int64_t, 4> sizes{};
  bool skewed = false;  // some experts or groups get more rows than others

  // The GEMMs whose plans are varied in turn.
  int parts() const { return kind == layer ? 4 : kind == chain || kind == grouped ? 1 : 2; }

  std::string_view kind_name() const;
  std::string text() const;

  // Both throw BadInput.
  static Kind kind_named(std::string_view name);
  static Case read(std::istream& words);

  friend bool operator==(const Case&, const Case&) = default;
};

// Of one kind, or else of all that a model runs. Sizes are even in their logarithms. The first cases of a
// seed do not depend on the count.
std::vector<Case> draw_cases(int count, uint64_t seed, std::optional<Case::Kind> kind = {});

}  // namespace lowmm::tune
