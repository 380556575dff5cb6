// The program's commands.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "cli/flags.hpp"
#include "device/machine.hpp"
#include "errors.hpp"

namespace lowmm::bench {

struct Command {
  std::string name;  // its words, as in "bench gemm"
  std::string summary;
  std::vector<std::string> examples;  // each without the program's name
  Flags flags;
  // Owns the variables that the flags fill. `arguments` is the whole command line, for the record.
  std::function<ExitStatus(const std::vector<std::string>& arguments)> run;
};

Command gemm_command();
Command quantize_command();
Command layer_command();
Command conv_command();
Command train_command();
Command advise_command();
Command report_command();
Command compare_command();
Command list_command();

// Runs the command that `arguments` names, or prints the help or the version. Throws BadInput.
ExitStatus dispatch(const std::vector<Command>& commands, const std::vector<std::string>& arguments);

// The device must be available.
inline std::unique_ptr<Machine> open_machine([[maybe_unused]] Device device, int threads) {
#ifdef LOWMM_BENCH_CUDA
  if (device.kind == Device::cuda) return open_cuda(device.index);
#endif
  return open_cpu(threads);
}

}  // namespace lowmm::bench
