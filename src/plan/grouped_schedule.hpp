// The plan of a grouped call: a short list of launches, however many groups there are.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "core/group_table.hpp"
#include "plan/grouped_traits.hpp"
#include "plan/schedule.hpp"

namespace lowmm::planning {

struct CpuGroupsLaunch {
  int64_t dot_rows = 0;  // groups of at most this many rows take `dot`, and the others `blocked`
  bool reference = false;
};

// Writes a core::GroupTable at the start of the workspace.
struct GroupTableLaunch {
  int tile_rows = 1;
};

// The portable kernels, on groups of rows that a table describes.
struct PortableRowsLaunch {
  int tile = 0;  // in kPortableTiles
  int ctas = 1;
};

// The portable kernels that read their problems from the workspace, behind any table: the members of a list,
// or one problem whose K is grouped.
struct PortableListLaunch {
  static constexpr int kTile = 1;  // in kPortableTiles
  static constexpr size_t kEntryBytes = 1024;

  size_t offset = 0;  // of the entries in the workspace
};

// A conversion has the workspace behind the table.
using GroupedLaunch = std::variant<CpuGroupsLaunch, GroupTableLaunch, NaiveLaunch, PortableRowsLaunch,
                                   PortableListLaunch, ConvertLaunch, HopperLaunch>;

// As Schedule.
struct GroupedSchedule {
  std::string text;
  std::vector<GroupedLaunch> launches;
  size_t workspace_bytes = 0;
  double estimate_us = 0;
  GroupedTraits traits;
  DeviceModel device;
};

inline size_t group_table_bytes(const GroupedTraits& traits) {
  return traits.list ? 0
                     : round_up((traits.num_groups() + 1) * sizeof(core::GroupEntry), kWorkspaceAlignment);
}

}  // namespace lowmm::planning
