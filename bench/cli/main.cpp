#include <fcntl.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <exception>

#include "cli/commands.hpp"
#include "cli/grouped_command.hpp"

namespace lowmm::bench {
namespace {

// In the order of the help.
std::vector<Command> commands() {
  return {gemm_command(),     layer_command(),  conv_command(),   moe_command(),     train_command(),
          quantize_command(), advise_command(), report_command(), compare_command(), list_command()};
}

ExitStatus run(const std::vector<std::string>& arguments) {
  try {
    return dispatch(commands(), arguments);
  } catch (const std::exception& error) {
    notice(error.what());
    return status_for(error);
  }
}

}  // namespace
}  // namespace lowmm::bench

int main(int argc, char** argv) {
  using namespace lowmm::bench;
  (void)std::signal(SIGXFSZ, SIG_IGN);  // a write past `ulimit -f` then fails like any other
  // With standard output closed, the next file that is opened would receive the table.
  const bool is_open = fcntl(STDOUT_FILENO, F_GETFD) != -1;
  const ExitStatus status = is_open ? run({argv + 1, argv + argc}) : kFailed;
  if (is_open && std::fflush(stdout) == 0 && std::ferror(stdout) == 0) return status;
  notice("cannot write standard output");
  return status == kDone ? kFailed : status;
}
