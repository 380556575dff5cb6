#include "plan/general_route.hpp"

#include <algorithm>
#include <cmath>
#include <functional>
#include <iterator>
#include <optional>
#include <set>
#include <span>
#include <utility>

#include "core/group_table.hpp"
#include "plan/conv_schedules.hpp"
#include "plan/cost_terms.hpp"
#include "plan/hopper_support.hpp"
#include "plan/portable_layout.hpp"
#include "plan/portable_typed.hpp"
#include "plan/rewrite_choices.hpp"
#include "plan/rewrite_layout.hpp"
#include "plan/sort_steps.hpp"

namespace lowmm::planning {
namespace {

constexpr int64_t kLeastRoom = kMaxWorkspaceBytes - kWorkspaceAlignment;
constexpr int64_t kMostRoom = int64_t{512} << 20;  // larger chunks save no time
constexpr int64_t kChunkRows = 128;                // no block of scales is taller
constexpr int64_t kMostRewrittenK = int64_t{1} << 26;

constexpr int64_t kPartStep = 128;  // no block of scales is longer
constexpr int64_t kLeastPartK = 512;
constexpr int64_t kLongK = 16384;
constexpr int64_t kMostParts = 256;
constexpr int64_t kMostPartialBytes = int64_t{20} << 20;
constexpr int64_t kMostExactK = int64_t{1} << 17;  // past it, no kernel's INT8 sums are exact

constexpr int64_t kLeastSortedRows = 256;
// Ids may come in any order, which only the device sees. Being ready to sort them costs a few idle launches,
// and is worth this share of the GEMM's time.
constexpr double kSortUs = 10;
constexpr double kSortWorth = 0.2;

// As kPortableShortfall, where the general loop has to apply scales, and 16-bit MMAs cannot hide that.
constexpr double kGeneralShortfall = 3.3;

constexpr double kStepUs = 2.5;           // of a small kernel, beside moving its bytes
constexpr double kStepEfficiency = 0.75;  // of the peak bandwidth

double step_us(double bytes, const DeviceModel& device) {
  return kStepUs + bytes / (kStepEfficiency * 1e3 * device.memory_gbps);
}

bool may_route(const GemmTraits& traits) {
  return traits.taps == 0 && !(traits.groups && traits.groups->list) && !traits.fusion.has_prologue() &&
         std::min({traits.batch, traits.m, traits.n, traits.k}) > 0;
}

bool has_large_members(const GemmTraits& traits) { return traits.groups && traits.groups->large_members > 0; }

bool divides_k(const GemmTraits& traits) { return traits.groups && traits.groups->axis == Groups::k; }

// Whether Hopper may have only kernels with large tiles and no split-K.
bool has_few_kernels(const GemmTraits& traits) {
  const Format& w = traits.w.format;
  return traits.w.transposed || (core::is_fp8(traits.a.format.element) && w.block_rows == 1 &&
                                 w.block_k == 128 && core::is_fp8(w.element));
}

bool may_sort(const GemmTraits& traits) {
  return traits.groups && traits.groups->kind == Groups::ids && !traits.groups->scatter && traits.a.shared &&
         traits.m >= kLeastSortedRows && traits.m <= core::kMaxChoices && traits.batch <= kMaxHopperGroups;
}

int64_t matrix_bytes(const GemmTraits& traits, const OperandTraits& operand, int64_t rows, int64_t each) {
  return core::capped_product(core::capped_product(operand.shared ? 1 : traits.batch, rows), each * traits.k);
}

// Groups of rows cannot divide their tokens into chunks.
int64_t workspace_limit(const GemmTraits& traits) {
  if (traits.groups) {
    return core::capped_sum(kMostRoom + (may_sort(traits) ? sort_traits_of(traits).bytes : 0),
                            matrix_bytes(traits, traits.a, traits.m, 4));
  }
  if (traits.m <= kSmallM) return kLeastRoom;
  const int64_t both =
      matrix_bytes(traits, traits.a, traits.m, 2) + matrix_bytes(traits, traits.w, traits.n, 2);
  return std::min(kLeastRoom + both, kMostRoom);
}

int64_t partial_bytes(const GemmTraits& traits, int64_t parts) {
  return core::capped_product(core::capped_product(traits.m, traits.n), parts * int64_t{sizeof(float)});
}

// The parts that K may have, whatever the M.
int64_t most_parts(const GemmTraits& traits) {
  if (traits.batch != 1 || traits.groups || traits.fusion.has_epilogue() ||
      (sums_integers(traits) && traits.k < kMostExactK) || (traits.k < kLongK && !has_few_kernels(traits)))
    return 0;
  return traits.k < 4 * kLeastPartK ? 0 : std::min(kMostParts, traits.k / kLeastPartK);
}

// Adds a GEMM's launches to those of a step, and returns their count. All a step's GEMMs use the same
// workspace.
int append_gemm(Schedule& schedule, WorkspaceLayout own, const Schedule& gemm, double times) {
  schedule.append(gemm, own.take(gemm.workspace.bytes()));
  if (own.bytes() > schedule.workspace.bytes()) schedule.workspace = own;
  schedule.estimate_us += times * gemm.estimate_us;
  return static_cast<int>(gemm.launches.size());
}

class Router {
 public:
  Router(BackendId backend, const DeviceModel& device, const Search& search)
      : backend_(backend), device_(device), search_(search) {}

  // One for each choice and size of chunk, or under a forced search, for each kernel too.
  Schedules rewrites(const GemmTraits& traits, int64_t room, double rival_us) const {
    Schedules all;
    if (traits.k > kMostRewrittenK) return all;
    for (const RewriteChoice& choice : rewrite_choices(backend_, traits)) {
      const RewriteLaunch whole{choice.a, choice.w, choice.transposes_out, traits.batch, traits.m, traits.n};
      if (!search_.is_exhaustive() && rewrite_us(whole, traits) > rival_us) continue;
      std::set<int64_t, std::greater<>> rooms{room};
      if (search_.is_exhaustive()) {
        rooms.insert(std::min(room, kLeastRoom));
        if (const int64_t bytes = layout_of(whole, traits).workspace.bytes(); bytes < room)
          rooms.insert(bytes * 3 / 4);
      }
      std::set<int64_t> counts;
      for (const int64_t each : rooms) {
        const std::optional<RewriteLaunch> launch = chunked(whole, traits, each);
        if (launch && counts.insert(chunks_of(*launch, traits)).second)
          add_rewrites(*launch, traits, each < kLeastRoom ? room : each, all);
      }
    }
    return all;
  }

  // Enough parts to give each SM a large tile. `needed` says that nothing else takes so long a K.
  Schedules in_parts(const GemmTraits& traits, int64_t room, bool needed) const {
    const int64_t filling =
        device_.processors / core::capped_product(ceil_div(traits.m, 128), ceil_div(traits.n, 256));
    if (!needed && !has_few_kernels(traits) && filling < 16) return {};
    const int64_t most = std::min({most_parts(traits), kMostPartialBytes / partial_bytes(traits, 1) - 1,
                                   std::max(filling, needed ? ceil_div(traits.k, kLongK) : 0)});
    if (most < 2) return {};
    const int64_t k = part_k(traits.k, most);
    PartsLaunch launch{static_cast<int>(ceil_div(traits.k, k)), k};
    WorkspaceLayout own;
    own.take(partial_bytes(traits, launch.parts));
    const int64_t rest = room - round_up(own.bytes(), kWorkspaceAlignment);
    const Schedules lasts = traits.k % k == 0 ? Schedules(1) : any_of(part_of(traits, 1, traits.k % k), rest);
    if (lasts.empty() || traits.k / k < 2) return {};

    Schedules all;
    for (const Schedule& batch : any_of(part_of(traits, traits.k / k, k), rest)) {
      Schedule& schedule = all.emplace_back(Schedule{{{}}, own, step_us(real(own.bytes()), device_)});
      launch.launches = {append_gemm(schedule, own, batch, 1), append_gemm(schedule, own, lasts.front(), 1)};
      schedule.launches.front() = {launch};
      schedule.launches.push_back({ReduceLaunch{launch.parts}});
    }
    return all;
  }

  // Adds a sort to each of the back end's own schedules.
  Schedules sorts(const GemmTraits& traits, int64_t room, bool best_only = false) const {
    if (!may_sort(traits)) return {};
    const SortTraits sort = sort_traits_of(traits);
    WorkspaceLayout own;
    own.take(sort.bytes);
    const int64_t rest = room - round_up(sort.bytes, kWorkspaceAlignment);
    const Schedules sorted = tuned(sort.sorted, rest, /*best_only=*/true);
    if (sorted.empty()) return {};
    Schedules all;
    for (const Schedule& in_place : tuned(traits, rest, best_only)) {
      Schedule& schedule = all.emplace_back(Schedule{{{}}, own, kSortUs});
      const SortLaunch launch{{append_gemm(schedule, own, in_place, 1 - kSortWorth),
                               append_gemm(schedule, own, sorted.front(), 0)}};
      schedule.launches.front() = {launch};
    }
    return all;
  }

 private:
  // The back end's own that fit, the fastest first. The skinny kernels take some weights that it does not.
  Schedules tuned(const GemmTraits& traits, int64_t room, bool best_only) const {
    const Search search = search_.is_forced() && !best_only ? search_ : Search();
    Schedules all = backend_ == BackendId::hopper ? hopper_schedules(traits, device_, search) : Schedules{};
    // Hopper's estimates give each group all of K.
    for (Schedule& each : all) each.estimate_us /= divides_k(traits) ? real(traits.batch) : 1;
    // A chunk has no residual of its own to give them.
    if (all.empty() && device_.has(BackendId::skinny) && !traits.fusion.has_epilogue()) {
      all = skinny_schedules(traits, device_);
      for (Schedule& each : all)
        each.estimate_us =
            std::max(each.estimate_us,
                     step_us(real(traits.n * core::bytes_of(traits.w.format.element, traits.k)), device_));
    }
    // The portable loop for atoms applies no scales to its tokens.
    const bool portable = backend_ == BackendId::portable && !traits.fusion.has_epilogue() &&
                          !(multiplies_atoms(traits) && traits.a.format.scaled);
    if (all.empty() && portable) {
      all = portable_schedules(traits, device_);
      calibrate_portable(all, traits, device_);
    }
    std::erase_if(all, [&](const Schedule& each) { return each.workspace.bytes() > room; });
    return fastest_first(std::move(all), search.is_forced());
  }

  Schedules any_of(const GemmTraits& traits, int64_t room) const {
    Schedules all = tuned(traits, room, /*best_only=*/false);
    std::ranges::move(rewrites(traits, room, all.empty() ? HUGE_VAL : all.front().estimate_us),
                      std::back_inserter(all));
    return fastest_first(std::move(all), search_.is_forced());
  }

  static Schedules fastest_first(Schedules all, bool keeps_others) {
    std::ranges::stable_sort(all, {}, &Schedule::estimate_us);
    if (!keeps_others && all.size() > 1) all.resize(1);
    return all;
  }

  // The short last part runs after the others, so its length counts as theirs does.
  static int64_t part_k(int64_t k, int64_t most_parts) {
    const int64_t least = round_up(ceil_div(k, most_parts), kPartStep);
    const auto length = [&](int64_t part) { return part + (k % part == 0 ? 0 : kLeastPartK + k % part); };
    int64_t best = least;
    for (int64_t part = least; part <= std::min({2 * least, least + 64 * kPartStep, k / 2});
         part += kPartStep) {
      if (length(part) < length(best)) best = part;
    }
    return best;
  }

  static GemmTraits part_of(GemmTraits traits, int64_t parts, int64_t k) {
    traits.batch = parts;
    traits.k = k;
    traits.out_type = DType::f32;
    traits.tma_store = traits.tma_accumulates = traits.out_transposed = traits.in_layer = false;
    return traits;
  }

  static int64_t chunks_of(const RewriteLaunch& launch, const GemmTraits& traits) {
    return ceil_div(traits.batch, launch.batch) * ceil_div(traits.m, launch.m) * ceil_div(traits.n, launch.n);
  }

  // Divides the batch, and then whichever operand takes more, until a chunk fits.
  static std::optional<RewriteLaunch> chunked(RewriteLaunch launch, const GemmTraits& traits, int64_t room) {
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

  double rewrite_us(const RewriteLaunch& launch, const GemmTraits& traits) const {
    const double batches = real(ceil_div(traits.batch, launch.batch));
    const bool skips = traits.groups_divide_m() && traits.groups && traits.groups->kind != Groups::ids;
    const auto operand_us = [&](const OperandTraits& from, const Rewrite& how, int64_t rows,
                                int64_t chunk_rows) {
      if (how.kind == Rewrite::keep) return 0.0;
      const double matrices = how.shared ? 1 : real(skips ? traits.expected().batch : traits.batch);
      const double launches = (how.shared ? 1 : batches) * real(ceil_div(rows, chunk_rows));
      const double elements = matrices * real(rows) * real(traits.k) / launches;
      const double read = elements * core::element_bits(from.format.element) / 8;
      const double written = elements * core::element_bits(rewritten(from, how).format.element) / 8;
      return launches *
             (step_us(read + written, device_) +
              when(how.kind == Rewrite::fp16_rows, step_us(from.format.scaled ? 0 : read, device_)));
    };
    const double chunks = real(chunks_of(launch, traits));
    const double out_bytes =
        real(traits.batch) * real(traits.m) * real(core::bytes_of(traits.out_type, traits.n));
    const double out_us = launch.transposes_out ? chunks * step_us(2 * out_bytes / chunks, device_)
                                                : strided_stores_us(traits, device_);
    const double passes = launch.m < traits.m ? real(ceil_div(traits.n, launch.n)) : 1;
    return out_us + passes * operand_us(traits.a, launch.a, traits.m, launch.m) +
           operand_us(traits.w, launch.w, traits.n, launch.n);
  }

  // The GEMM of one of RewriteLaunch's four shapes, and how many chunks have it.
  static std::pair<GemmTraits, double> chunk_of(const RewriteLaunch& launch, const GemmTraits& traits,
                                                int shape) {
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

  void add_rewrites(RewriteLaunch launch, const GemmTraits& traits, int64_t room, Schedules& all) const {
    const WorkspaceLayout own = layout_of(launch, traits).workspace;
    std::array<Schedules, 4> gemms;
    std::array<double, 4> counts{};
    for (int shape = 0; shape < 4; ++shape) {
      const auto [chunk, count] = chunk_of(launch, traits, shape);
      counts.at(shape) = count;
      Schedules& found = gemms.at(shape);
      found.resize(1);
      if (count == 0) continue;
      const int64_t rest = room - round_up(own.bytes(), kWorkspaceAlignment);
      found = tuned(chunk, rest, shape > 0);
      std::ranges::move(sorts(chunk, rest, shape > 0), std::back_inserter(found));
      found = fastest_first(std::move(found), shape == 0 && search_.is_exhaustive());
      if (found.empty()) return;
    }
    for (const Schedule& full : gemms.front()) {
      Schedule& schedule = all.emplace_back(Schedule{{{}}, own, rewrite_us(launch, traits)});
      for (int shape = 0; shape < 4; ++shape)
        launch.launches.at(shape) =
            append_gemm(schedule, own, shape == 0 ? full : gemms.at(shape).front(), counts.at(shape));
      schedule.launches.front() = {launch};
    }
  }

  BackendId backend_;
  const DeviceModel& device_;
  const Search& search_;
};

}  // namespace

Schedules routed_schedules(BackendId backend, const GemmTraits& traits, const DeviceModel& device,
                           const Search& search, double rival_us) {
  const int64_t room = routed_workspace_bound(backend, traits, device);
  if (has_large_members(traits)) {
    const Schedule others = portable_schedules(traits, device).front();
    Schedule schedule{{{MembersLaunch{}}}};
    schedule.append(others, schedule.workspace.take(room));
    return {schedule};
  }
  if (room == 0) return {};
  const Router router(backend, device, search);
  Schedules all = router.rewrites(traits, room, rival_us);
  std::ranges::move(router.in_parts(traits, room, all.empty() && rival_us == HUGE_VAL),
                    std::back_inserter(all));
  std::ranges::move(router.sorts(traits, room), std::back_inserter(all));
  return all;
}

void calibrate_portable(Schedules& schedules, const GemmTraits& traits, const DeviceModel& device) {
  // The kernel for groups of K has no estimate of its own.
  if (divides_k(traits)) {
    const Schedules dense = portable_schedules(traits.expected(), device);
    for (Schedule& each : schedules)
      each.estimate_us = std::ranges::min(dense, {}, &Schedule::estimate_us).estimate_us;
  }
  if (typed_loop_takes(traits, device) && !device.has(BackendId::hopper)) return;
  const Format& a = traits.a.format;
  const Format& w = traits.w.format;
  // Packed 4-bit weights have a loop of their own, and row scales apply once, at the end.
  const bool scales_are_cheap =
      !device.has(BackendId::hopper) &&
      (multiplies_atoms(traits) || (a.block_k == 0 && w.block_k == 0 && !core::is_4bit(w.element)));
  const bool simple =
      (!a.scaled && !w.scaled) || a.element == DType::f32 || w.element == DType::f32 || scales_are_cheap;
  for (Schedule& each : schedules) each.estimate_us *= simple ? kPortableShortfall : kGeneralShortfall;
}

double strided_stores_us(const GemmTraits& traits, const DeviceModel& device) {
  constexpr double kStoresPerClock = 1;  // of one SM
  if (!traits.out_transposed || traits.groups) return 0;
  return real(traits.batch) * real(traits.m) * real(traits.n) /
         (kStoresPerClock * device.processors * device.clock_ghz * 1e3);
}

int64_t member_room(const GemmTraits& list, const DeviceModel& device) {
  GemmTraits largest = list;
  largest.groups.reset();
  largest.batch = 1;
  return std::max(workspace_bound(largest, device), kLeastRoom);
}

int64_t routed_workspace_bound(BackendId backend, const GemmTraits& traits, const DeviceModel& device) {
  if (has_large_members(traits))
    return std::max(member_room(traits, device), portable_workspace_bound(traits));
  if (!may_route(traits) || !device.has(backend)) return 0;
  const int64_t parts = most_parts(traits);
  const auto gemm_bound = [&](const GemmTraits& gemm) {
    return 4 * int64_t{kWorkspaceAlignment} + (may_sort(gemm) ? sort_traits_of(gemm).bytes : 0) +
           (traits.batch + parts + 1) * int64_t{sizeof(core::GroupEntry)} +
           (backend == BackendId::hopper ? conversion_bound(gemm) : portable_workspace_bound(gemm));
  };
  int64_t most = parts > 0 || may_sort(traits) ? gemm_bound(traits) : 0;
  for (const RewriteChoice& choice : rewrite_choices(backend, traits)) {
    const int64_t bytes =
        layout_of({choice.a, choice.w, choice.transposes_out, traits.batch, traits.m, traits.n}, traits)
            .workspace.bytes();
    most = std::max(most, core::capped_sum(bytes, gemm_bound(rewritten(traits, choice))));
  }
  // Each part has padding and row scales of its own.
  if (parts > 0) most += most / 4 + std::min(partial_bytes(traits, parts + 1), kMostPartialBytes);
  return std::min(most, workspace_limit(traits));
}

}  // namespace lowmm::planning
