#include "plan/rewrite_chunks.hpp"

#include <algorithm>

#include "plan/cost_terms.hpp"
#include "plan/rewrite_choices.hpp"
#include "plan/rewrite_layout.hpp"
#include "plan/route_workspace.hpp"

namespace lowmm::planning {
namespace {

constexpr int64_t kChunkRows = 128;  // no block of scales is taller

}  // namespace

int64_t chunks_of(const RewriteLaunch& launch, const GemmTraits& traits) {
  return ceil_div(traits.batch, launch.batch) * ceil_div(traits.m, launch.m) * ceil_div(traits.n, launch.n);
}

std::optional<RewriteLaunch> chunked(RewriteLaunch launch, const GemmTraits& traits, int64_t room) {
  const auto shrink = [](int64_t& size, int64_t whole, int64_t step) {
    const int64_t smaller = std::max((size - 1 - size / 16) / step * step, step);
    size = round_up(ceil_div(whole, ceil_div(whole, smaller)), step);
  };
  const auto bytes = [&](bool a, bool w) {
    RewriteLaunch part = launch;
    if (!a) part.a = {};
    if (!w) part.w = {};
    return layout_of(part, traits).workspace.bytes();
  };
  if (bytes(true, true) < room) return launch;
  // Some room is left for the GEMM's own small needs.
  while (bytes(true, true) > room - (room < kLeastRoom ? 0 : room / 256)) {
    const int64_t a = launch.m > kChunkRows && !traits.groups_divide_m() ? bytes(true, false) : 0;
    const int64_t w = launch.n > kChunkRows && !traits.fusion.gated ? bytes(false, true) : 0;
    if (launch.batch > 1 && !traits.groups) {
      shrink(launch.batch, traits.batch, 1);
    } else if (a > w || (a == w && a > 0 && launch.m > launch.n)) {
      shrink(launch.m, traits.m, kChunkRows);
    } else if (w > 0) {
      shrink(launch.n, traits.n, kChunkRows);
    } else {
      return {};
    }
  }
  return launch;
}

std::pair<GemmTraits, double> chunk_of(const RewriteLaunch& launch, const GemmTraits& traits, int shape) {
  GemmTraits chunk = rewritten(traits, {launch.a, launch.w, launch.transposes_out});
  double count = 1;
  const auto cut = [&](int64_t& size, int64_t full, bool is_short) {
    count *= is_short ? when(size % full != 0) : real(size / full);
    size = is_short ? size % full : full;
  };
  const bool by_rows = launch.m < traits.m;
  cut(chunk.batch, launch.batch, shape % 2 == 1 && !by_rows);
  cut(chunk.m, launch.m, shape % 2 == 1 && by_rows);
  cut(chunk.n, launch.n, shape / 2 == 1);
  return {chunk, count};
}

}  // namespace lowmm::planning
