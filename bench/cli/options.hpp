// The command line, as typed.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "cases/shapes.hpp"

namespace lowmm::bench {

struct Options {
  enum Command : uint8_t { help, list, bench_gemm, bench_quantize } command = help;
  std::vector<std::string> arguments{};
  std::string help_text{};

  std::string device = "auto";
  int threads = 0;
  std::vector<std::string> kernels{};
  std::vector<std::string> plans{};
  ShapeFlags shapes{};
  std::optional<std::string> model{};
  bool with_quantize = false;
  bool disable_fast_accum = false;
  bool given_global_scale = false;
  int samples = 0;
  bool dry_run = false;
  std::optional<std::string> json{};
};

// `arguments` leaves out the program's name. Throws BadInput.
Options parse_options(const std::vector<std::string>& arguments);

}  // namespace lowmm::bench
