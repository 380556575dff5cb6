// Which grouped GEMMs a run measures.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "cases/shapes.hpp"

namespace lowmm::bench {

enum class GroupLayout : uint8_t {
  stacked,
  offsets,
  masked,
  indexed,
  list,
  scatter_add,
  dgrad,
  wgrad,
  split_k
};

inline constexpr std::array<std::string_view, 9> kGroupLayoutNames{
    "stacked", "offsets", "masked", "indexed", "list", "scatter_add", "dgrad", "wgrad", "split_k"};

constexpr std::string_view name(GroupLayout layout) { return kGroupLayoutNames[static_cast<size_t>(layout)]; }
std::optional<GroupLayout> layout_named(std::string_view text);  // empty for an empty text

constexpr bool divides_k(GroupLayout layout) { return layout >= GroupLayout::wgrad; }

// In every layout, M, N and K are those of each group's own GEMM, and K is the reduction dimension.
struct GroupedShape {
  int64_t groups = 1;
  std::vector<Shape> listed;  // one for each group, or one for all
  int64_t total_m = 0;        // if not 0, the groups' M are random and add up to this
  int64_t total_k = 0;
  std::string name{};

  std::vector<Shape> members(uint64_t seed) const;
  Shape mean() const;  // as a batch of equal groups

  std::string label() const;  // "16g_4x2048x5120", "16g_sum4096x2048x5120" or "3g_64+0+200x256x512"
  std::string dim_label(int64_t Shape::* dim) const;

  bool varies(int64_t Shape::* dim) const;
  bool uneven() const { return varies(&Shape::m) || varies(&Shape::n) || varies(&Shape::k); }

  GroupLayout implied_layout() const;
  std::string why_unfit(GroupLayout layout) const;  // empty if the layout can hold these groups
};

// The command line's words.
struct GroupFlags {
  bool grouped = false;
  std::vector<std::string> groups{};
  std::vector<std::string> total_m{};
  std::vector<std::string> total_k{};
  std::string layout{};

  bool ask_for_groups(const ShapeFlags& shapes) const;
};

inline constexpr std::string_view kGroupedSetName = "moe";
std::vector<GroupedShape> grouped_set();

// Throws BadInput, and gives each shape once.
std::vector<GroupedShape> grouped_shapes(const GroupFlags& flags, const ShapeFlags& shapes,
                                         Device::Kind device);

}  // namespace lowmm::bench
