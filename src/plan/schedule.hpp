// The plan of any call: a short list of launches, each plain data with no address in it.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "core/filter.hpp"
#include "plan/convert_launch.hpp"
#include "plan/expert_launch.hpp"
#include "plan/fp4_launch.hpp"
#include "plan/hopper_launch.hpp"
#include "plan/overhead.hpp"
#include "plan/portable_launch.hpp"
#include "plan/route_launches.hpp"
#include "plan/skinny_launch.hpp"
#include "plan/workspace.hpp"

namespace lowmm::planning {

struct CpuLaunch {
  enum Kind : uint8_t { blocked, dot, reference } kind = blocked;
  std::optional<int> dot_rows{};  // under `blocked`, groups of at most this many rows take `dot`
  core::FilterOrder order = core::FilterOrder::taps;  // of a convolution's K

  friend bool operator==(const CpuLaunch&, const CpuLaunch&) = default;
};

struct NaiveLaunch {
  friend bool operator==(const NaiveLaunch&, const NaiveLaunch&) = default;
};

// Writes the core::GroupTable that the next GEMM kernel reads.
struct GroupTableLaunch {
  int block_m = 1;

  friend bool operator==(const GroupTableLaunch&, const GroupTableLaunch&) = default;
};

// Copies an operand of a convolution. The launches after it read the copy.
struct CopyLaunch {
  enum Kind : uint8_t {
    input,         // to core::ConvProblem::input_copy()
    planar_input,  // to dense NCDHW, in the type that it has
    filter         // to core::Filter::reordered()
  } kind = input;
  core::FilterOrder order = core::FilterOrder::taps;

  friend bool operator==(const CopyLaunch&, const CopyLaunch&) = default;
};

// A window of one pixel makes x itself the A of the GEMM that follows.
struct PointwiseLaunch {
  friend bool operator==(const PointwiseLaunch&, const PointwiseLaunch&) = default;
};

// Writes a chunk of the windows as a matrix, runs a GEMM on it, and goes on to the next chunk. A chunk is
// `rows` rows of each of `batches` matrices of the output: either whole matrices, or a part of one.
// The next `full_launches` launches are the GEMM of a full chunk, and the rest that of one cut short.
struct Im2colLaunch {
  core::FilterOrder order = core::FilterOrder::taps;
  bool planes = false;  // the GEMMs run as convolutions of one tap, whose kernels store NCDHW faster
  int chunk = 1;        // the rows that a chunk may have, in units of 128
  int full_launches = 0;
  int64_t batches = 1;
  int64_t rows = 0;
  int64_t pitch = 0;  // elements from one row to the next

  friend bool operator==(const Im2colLaunch&, const Im2colLaunch&) = default;
};

// Which of an expert layer's steps lie inside its GEMMs.
struct MoeRoute {
  enum Kind : uint8_t {
    separate,
    activated,       // the first GEMM's epilogue applies the activation
    gathered,        // and its loader gathers the tokens
    skinny,          // the GEMMs do all but the combine
    skinny_combined  // and that too
  } kind = separate;
  bool routes = false;  // the skinny kernels read the logits

  bool is_skinny() const { return kind >= skinny; }
  bool activates() const { return kind != separate; }
  bool gathers() const { return kind == gathered; }

  friend bool operator==(const MoeRoute&, const MoeRoute&) = default;
};

// One of MoeSteps. `gate_up` and `down` say which GEMM the launches after them compute.
struct MoeLaunch {
  enum Step : uint8_t {
    route_tokens,
    quantize_tokens,
    gather,
    gate_up,
    activate,
    quantize_rows,
    down,
    combine
  } step = gather;
  MoeRoute route{};
  int part = 0;  // of the columns

  friend bool operator==(const MoeLaunch&, const MoeLaunch&) = default;
};

// Which ends of a linear layer have launches of their own.
struct LinearRoute {
  bool separate_prologue = false;
  bool separate_epilogue = false;

  friend bool operator==(const LinearRoute&, const LinearRoute&) = default;
};

// One of LinearSteps. The launches after `gemm` compute the GEMM, with all that is not separate.
struct LinearLaunch {
  enum Step : uint8_t { normalize, quantize, gemm, epilogue } step = gemm;
  LinearRoute route{};

  friend bool operator==(const LinearLaunch&, const LinearLaunch&) = default;
};

struct Launch {
  std::variant<CpuLaunch, NaiveLaunch, PortableLaunch, ReduceLaunch, PortableListLaunch, HopperLaunch,
               SkinnyLaunch, ExpertLaunch, ConvertLaunch, GroupTableLaunch, CopyLaunch, PointwiseLaunch,
               Fp4Launch, Im2colLaunch, MoeLaunch, LinearLaunch, RewriteLaunch, PartsLaunch, SortLaunch,
               MembersLaunch, ThinLaunch>
      kind;
  int64_t offset = 0;  // of its part of the workspace

  friend bool operator==(const Launch&, const Launch&) = default;
};

struct Schedule {
  std::vector<Launch> launches;
  WorkspaceLayout workspace{};
  double estimate_us = 0;
  Overhead overhead{};  // a part of that

  size_t workspace_bytes() const { return workspace.bytes(); }  // from an aligned start

  void add(const Overhead& more, const DeviceModel& device) {
    overhead += more;
    estimate_us += more.us(device);
  }

  // Appends the launches of `part`, whose workspace starts at `offset`.
  void append(const Schedule& part, int64_t offset) {
    for (const Launch& launch : part.launches) launches.push_back({launch.kind, offset + launch.offset});
  }

  // The first launch of a kind, or null.
  template <class Kind>
  const Kind* find() const {
    for (const Launch& launch : launches) {
      if (const auto* found = std::get_if<Kind>(&launch.kind)) return found;
    }
    return nullptr;
  }

  friend bool operator==(const Schedule& x, const Schedule& y) { return x.launches == y.launches; }
};

// "<back end> key=value ...", for people. docs/internals.md explains the words.
std::string describe(const Schedule& schedule);

}  // namespace lowmm::planning
