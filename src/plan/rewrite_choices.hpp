// Which forms a GEMM's operands may take on the general route, within the accuracy of docs/formats.md.
#pragma once

#include <optional>
#include <vector>

#include "plan/device_model.hpp"
#include "plan/route_launches.hpp"
#include "plan/traits.hpp"

namespace lowmm::planning {

struct RewriteChoice {
  Rewrite a;
  Rewrite w;
  bool transposes_out = false;

  friend bool operator==(const RewriteChoice&, const RewriteChoice&) = default;
};

// The GEMM that the back end then sees.
GemmTraits rewritten(GemmTraits traits, const RewriteChoice& choice);

// The back end may lack a kernel for some of them. None leaves all as it is.
std::vector<RewriteChoice> rewrite_choices(BackendId backend, const GemmTraits& traits);

struct ThinChoice {
  RewriteChoice rewrites;  // of the operand with the few rows
  bool exact;              // as ThinLaunch's
};

// Nothing if the pair may not go to the thin kernel. `backend` is the one for many rows.
std::optional<ThinChoice> thin_choice(BackendId backend, const GemmTraits& traits, bool swap_ab);

// Whether the accumulator is promised to be an exact integer.
inline bool sums_integers(const GemmTraits& traits) {
  const auto by_rows = [](const Format& format) {
    return format.element == DType::i8 && format.block_k == 0;
  };
  return by_rows(traits.a.format) && by_rows(traits.w.format);
}

}  // namespace lowmm::planning
