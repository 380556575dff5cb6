// What a run records. docs/benchmark.md describes the stored form of each field.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "cases/shapes.hpp"
#include "device/info.hpp"
#include "timing/options.hpp"

namespace lowmm::bench {

enum class Op : uint8_t { gemm, quantize, conv, moe, layer };
enum class Status : uint8_t { ok, unsupported, out_of_memory, wrong };
enum class Role : uint8_t { ours, peer, baseline };  // a baseline is a peer too

std::string_view name(Op op);
std::string_view name(Status status);

// What one call has to do.
struct Work {
  double flops = 0;
  double bytes = 0;        // operands as stored, read or written once
  double peak_tflops = 0;  // of the unit that does the arithmetic; 0 if unknown
};

struct Accuracy {
  std::optional<double> kernel_error{};  // relative L2, against the FP64 result for the same operands
  double sqnr_db = 0;                    // this and the next against the result for unquantized ones
  double mean_squared_error = 0;
};

struct Timing {
  double us = 0;  // the median
  double us_p10 = 0;
  double us_p90 = 0;
  int samples = 0;
  int calls_per_sample = 0;
  int copies = 0;
  Clocks clocks{};
  int64_t calls = 0;  // in all samples
};

// A named value that only some operations record.
struct Field {
  std::string name;
  std::variant<bool, int64_t, double, std::string> value;

  std::string text() const;
};
using Fields = std::vector<Field>;

struct Result {
  Op op = Op::gemm;
  Shape shape{};         // for a convolution or a layer, the equivalent GEMM
  std::string tensor{};  // the model's weight, or the name that a list gives the shape
  std::string provider{};
  std::string kernel{};
  Role role = Role::ours;
  bool fast_accum = false;
  bool with_quantize = false;
  std::string plan{};
  bool forced_plan = false;
  Status status = Status::ok;
  std::string reason{};
  Work work{};
  std::optional<Accuracy> accuracy{};
  std::optional<Timing> timing{};
  std::optional<double> speedup_over_peer{};
  std::optional<double> speedup_over_baseline{};
  std::optional<double> foreign_us{};  // of a layer's foreign kernel by itself
  int64_t order = 0;                   // rows finish out of turn, and are sorted by this

  std::string label{};  // of the shape, where shape.label() does not say it
  Fields sizes{};       // the first columns of the CSV file, where those are not B, M, N and K
  // More for the record. `report` and `compare` tell rows apart by group_layout, uneven, layout,
  // fp4_block_size, fused, unfused and foreign.
  Fields details{};
  std::vector<std::string> aliases{};  // other names under which --kernels asked for this row
  size_t case_index = 0;               // the journal sets it
  std::vector<Span> traced_samples{};
  std::vector<Span> traced_kernels{};

  std::string shape_label() const { return label.empty() ? shape.label() : label; }
  Fields size_fields() const;

  // These are empty without a timing, or without the other figure that they need.
  std::optional<double> tflops() const;
  std::optional<double> gbps() const;
  std::optional<double> beyond_us() const;                          // the time less foreign_us
  std::optional<double> percent_of_peak(const Peaks& peaks) const;  // of the nearer limit
};

struct Environment {
  Op op = Op::gemm;
  DeviceInfo device{};
  std::string peer{};  // its provider name; empty if none runs
  std::string peer_version{};
  std::string model{};
  std::vector<std::string> command{};
  std::string started{};  // UTC, ISO 8601
  TimingOptions timing{};
  int seed = 0;
  std::string baseline{};  // what the table calls it, if not BF16 on a GPU and FP32 on a CPU
};

struct Ending {
  enum Outcome : uint8_t { running, complete, interrupted, failed } outcome = running;
  std::string message{};
  std::string conclusion{};  // printed after the table
  std::string advice{};      // a JSON object for the record
};

// Fills in the speed-ups of the rows of one shape. Where `baseline_is_peer`, it is the peer of every kernel.
void compare_with_peers(std::span<Result> rows, bool baseline_is_peer);

// The commit that the program was built from, or "unknown".
std::string_view build_commit();

}  // namespace lowmm::bench
