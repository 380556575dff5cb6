// The flags that every `lowmm bench` command has, as typed.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cli/flags.hpp"
#include "timing/options.hpp"

namespace lowmm::bench {

struct BenchOptions {
  std::vector<std::string> arguments{};  // the whole command line

  std::optional<std::string> device{};
  int threads = 0;
  int seed = 0;
  std::vector<std::string> kernels{};
  std::vector<std::string> plans{};
  bool with_quantize = false;
  bool disable_fast_accum = false;

  TimingOptions timing{};  // its clock follows from the next two, and the device
  bool cuda_graph = true;
  bool kernel_time = false;

  bool dry_run = false;
  std::optional<std::string> json{};
  bool export_csv = false;
  bool plot = false;
  std::optional<std::string> output_dir{};
};

void add_device_flags(Flags& flags, BenchOptions& options);
void add_gemm_flags(Flags& flags, BenchOptions& options);
void add_timing_flags(Flags& flags, BenchOptions& options);
void add_record_flags(Flags& flags, BenchOptions& options);
void add_export_flags(Flags& flags, BenchOptions& options);

}  // namespace lowmm::bench
