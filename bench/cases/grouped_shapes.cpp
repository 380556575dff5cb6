#include "cases/grouped_shapes.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <numeric>
#include <set>

#include "cases/shape_sets.hpp"
#include "cases/words.hpp"
#include "device/random.hpp"
#include "errors.hpp"

namespace lowmm::bench {
namespace {

constexpr int64_t kMostGroups = 65536;
constexpr int64_t kMostRows = 1 << 30;

Sizes sizes_in(const std::vector<std::string>& lists, std::string_view flag, int64_t least, int64_t most) {
  Sizes sizes;
  for (const std::string& word : comma_separated(lists)) {
    sizes.push_back(parse_size(word, flag, least));
    if (sizes.back() > most)
      throw BadInput(fmt::format("{}: {} is more than the limit of {}", flag, word, most));
  }
  return sizes;
}

// Group sizes are uniform from 0 to twice the mean. Rounding their running sum keeps the total exact.
Sizes drawn_sizes(int64_t groups, int64_t total, uint64_t seed) {
  Sizes shares(groups);
  for (int64_t group = 0; group < groups; ++group)
    shares[group] = 1 + static_cast<int64_t>(random_bits(seed, group) % 4096);
  std::partial_sum(shares.begin(), shares.end(), shares.begin());
  for (const int64_t whole = shares.back(); int64_t& end : shares) end = end * total / whole;
  std::adjacent_difference(shares.begin(), shares.end(), shares.begin());
  return shares;
}

// The length of the "16g_" that starts a grouped label, or 0.
size_t group_prefix(std::string_view word) {
  const size_t digits = std::min(word.find_first_not_of("0123456789"), word.size());
  return digits > 0 && word.substr(digits).starts_with("g_") ? digits + 2 : 0;
}

bool names_groups(const std::string& word) { return word == kGroupedSetName || group_prefix(word) > 0; }

std::vector<GroupedShape> named_shapes(const std::vector<std::string>& words, Device::Kind device) {
  std::vector<GroupedShape> shapes;
  for (const std::string& word : words) {
    if (word == kGroupedSetName) {
      std::ranges::move(grouped_set(), std::back_inserter(shapes));
      continue;
    }
    const size_t prefix = group_prefix(word);
    if (prefix == 0) {
      throw BadInput(
          fmt::format("--shapes: '{}' has no groups. Give --groups to repeat its shapes, and run "
                      "grouped sets and labels apart from others",
                      word));
    }
    const int64_t groups = sizes_in({word.substr(0, prefix - 2)}, "--shapes", 1, kMostGroups).front();
    for (const Shape& shape : gemm_shapes({.sets = {word.substr(prefix)}}, device))
      shapes.push_back({groups, {{shape.m * shape.batch, shape.n, shape.k}}});
  }
  return shapes;
}

// --M, --N and --K list the groups of one call. A list of one serves them all.
GroupedShape listed_groups(const ShapeFlags& flags) {
  if (flags.m.empty() || flags.n.empty() || flags.k.empty())
    throw BadInput("--grouped: needs --M, --N and --K, which list the groups of one call, or else --groups");
  const std::array lists{sizes_in(flags.m, "--M", 0, kMostRows), sizes_in(flags.n, "--N", 1, kMostRows),
                         sizes_in(flags.k, "--K", 1, kMostRows),
                         flags.batch.empty() ? Sizes{1} : sizes_in(flags.batch, "--B", 1, kMostRows)};
  GroupedShape shape{std::ssize(*std::ranges::max_element(lists, {}, &Sizes::size)), {}};
  if (shape.groups > kMostGroups)
    throw BadInput(fmt::format("--grouped: takes at most {} groups", kMostGroups));
  if (std::ranges::any_of(
          lists, [&](const Sizes& list) { return list.size() > 1 && std::ssize(list) != shape.groups; })) {
    throw BadInput(
        fmt::format("--grouped: --M, --N, --K and --B must each list one value or one for every group, "
                    "but have {}, {}, {} and {}",
                    lists[0].size(), lists[1].size(), lists[2].size(), lists[3].size()));
  }
  for (int64_t group = 0; group < shape.groups; ++group) {
    const auto of = [&](size_t list) { return lists[list][group % lists[list].size()]; };
    shape.listed.push_back({of(0) * of(3), of(1), of(2)});
  }
  return shape;
}

std::vector<GroupedShape> even_shapes(const GroupFlags& flags, const ShapeFlags& sizes, Device::Kind device) {
  const std::vector<std::string> words = comma_separated(sizes.sets);
  if (!flags.groups.empty()) {
    if (std::ranges::any_of(words, names_groups))
      throw BadInput("--groups: cannot repeat --shapes that have groups already");
    const Sizes counts = sizes_in(flags.groups, "--groups", 1, kMostGroups);
    const std::vector<NamedShape> members = gemm_shapes(sizes, device);
    require_few_cases(static_cast<double>(counts.size()) * static_cast<double>(members.size()));
    std::vector<GroupedShape> shapes;
    for (const int64_t groups : counts) {
      for (const NamedShape& one : members)
        shapes.push_back({.groups = groups, .listed = {{one.m * one.batch, one.n, one.k}}, .name = one.name});
    }
    return shapes;
  }
  if (sizes.gives_sizes()) {
    if (!words.empty()) throw BadInput("--shapes: cannot be combined with --B, --M, --N, --K or --pair-NK");
    return {listed_groups(sizes)};
  }
  if (!words.empty()) return named_shapes(words, device);
  return device == Device::cuda ? grouped_set()
                                : std::vector<GroupedShape>{{8, {{2, 1024, 1024}}}, {8, {{64, 1024, 1024}}}};
}

void require_sensible(const GroupedShape& shape, std::optional<GroupLayout> layout) {
  const Shape mean = shape.mean();
  for (Shape member : shape.listed) {
    member.m = std::max(member.m, shape.total_m);
    member.k = std::max(member.k, shape.total_k);
    member.batch = shape.groups;
    require_countable(member);
  }
  if (mean.m == 0) throw BadInput("--M: every group is empty, so there is nothing to time");
  const GroupLayout used = layout.value_or(shape.implied_layout());
  if (const std::string why = shape.why_unfit(used); !why.empty())
    throw BadInput(fmt::format("shape {}: {}", shape.label(), why));
}

}  // namespace

std::optional<GroupLayout> layout_named(std::string_view text) {
  const auto* found = std::ranges::find(kGroupLayoutNames, text);
  if (found == kGroupLayoutNames.end()) return std::nullopt;
  return static_cast<GroupLayout>(found - kGroupLayoutNames.begin());
}

std::vector<Shape> GroupedShape::members(uint64_t seed) const {
  std::vector<Shape> all = listed.size() == 1 ? std::vector(groups, listed.front()) : listed;
  if (total_m + total_k == 0) return all;
  const Sizes sizes = drawn_sizes(groups, total_m + total_k, seed);
  for (int64_t group = 0; group < groups; ++group) (total_m > 0 ? all[group].m : all[group].k) = sizes[group];
  return all;
}

Shape GroupedShape::mean() const {
  Shape result{.batch = groups};
  for (const auto dim : {&Shape::m, &Shape::n, &Shape::k}) {
    for (const Shape& member : listed) result.*dim += std::min(member.*dim, int64_t{1} << 40);
    result.*dim = ceil_div(result.*dim, listed.size());
  }
  if (total_m > 0) result.m = ceil_div(total_m, groups);
  if (total_k > 0) result.k = ceil_div(total_k, groups);
  return result;
}

std::string GroupedShape::dim_label(int64_t Shape::* dim) const {
  if (dim == &Shape::m && total_m > 0) return fmt::format("sum{}", total_m);
  if (dim == &Shape::k && total_k > 0) return fmt::format("sum{}", total_k);
  if (!varies(dim)) return std::to_string(listed.front().*dim);
  constexpr size_t kMostShown = 8;
  std::string text;
  for (size_t i = 0; i < std::min(listed.size(), kMostShown); ++i)
    text += fmt::format("{}{}", i == 0 ? "" : "+", listed[i].*dim);
  if (listed.size() <= kMostShown) return text;
  uint64_t digest = 0;  // keeps long labels distinct, since `compare` pairs rows by label
  for (const Shape& member : listed) digest = random_bits(digest, member.*dim);
  return fmt::format("{}+...{:08x}", text, digest >> 32);
}

std::string GroupedShape::label() const {
  return fmt::format("{}g_{}x{}x{}", groups, dim_label(&Shape::m), dim_label(&Shape::n),
                     dim_label(&Shape::k));
}

bool GroupedShape::varies(int64_t Shape::* dim) const {
  if ((dim == &Shape::m && total_m > 0) || (dim == &Shape::k && total_k > 0)) return true;
  return std::ranges::any_of(listed, [&](const Shape& member) { return member.*dim != listed.front().*dim; });
}

GroupLayout GroupedShape::implied_layout() const {
  if (total_k > 0 && !varies(&Shape::m) && !varies(&Shape::n)) return GroupLayout::split_k;
  return varies(&Shape::n) || varies(&Shape::k) ? GroupLayout::list : GroupLayout::stacked;
}

std::string GroupedShape::why_unfit(GroupLayout layout) const {
  if (layout == GroupLayout::list) return {};
  const bool along_k = divides_k(layout);
  if (varies(&Shape::n) || varies(along_k ? &Shape::m : &Shape::k))
    return fmt::format("the groups of the layout {} may differ only in {}", bench::name(layout),
                       along_k ? "K" : "M");
  if ((along_k ? mean().k : mean().m) > INT32_MAX / groups)
    return fmt::format("the groups' {} must sum to less than 2^31", along_k ? "K" : "M");
  return {};
}

bool GroupFlags::ask_for_groups(const ShapeFlags& shapes) const {
  return grouped || !groups.empty() || !total_m.empty() || !total_k.empty() || !layout.empty() ||
         std::ranges::any_of(comma_separated(shapes.sets), names_groups);
}

std::vector<GroupedShape> grouped_set() {
  return {{16, {{16, 2048, 5120}}},
          {128, {{4, 2048, 5120}}},
          {32, {{256, 4096, 7168}}},
          {8, {{4096, 4096, 7168}}}};
}

std::vector<GroupedShape> grouped_shapes(const GroupFlags& flags, const ShapeFlags& shapes,
                                         Device::Kind device) {
  if (!flags.total_m.empty() && !flags.total_k.empty())
    throw BadInput("--total-M: cannot be combined with --total-K");
  const bool along_k = !flags.total_k.empty();
  Sizes totals =
      sizes_in(along_k ? flags.total_k : flags.total_m, along_k ? "--total-K" : "--total-M", 1, kMostRows);
  if (totals.empty()) totals = {0};
  const std::vector<GroupedShape> even = even_shapes(flags, shapes, device);
  require_few_cases(static_cast<double>(even.size()) * static_cast<double>(totals.size()));

  std::vector<GroupedShape> result;
  std::set<std::string> seen;
  for (GroupedShape shape : even) {
    for (const int64_t total : totals) {
      (along_k ? shape.total_k : shape.total_m) = total;
      require_sensible(shape, layout_named(flags.layout));
      if (seen.insert(shape.label()).second) result.push_back(shape);
    }
  }
  return result;
}

}  // namespace lowmm::bench
