#include <fcntl.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <exception>

#include "cli/commands.hpp"
#include "cli/conv_command.hpp"
#include "cli/grouped_command.hpp"

namespace lowmm::bench {
namespace {

// In the order of the help.
std::vector<Command> commands() {
  std::vector<Command> all;
  all.push_back(gemm_command());
  all.push_back(layer_command());
  all.push_back(conv_command());
  all.push_back(moe_command());
  all.push_back(train_command());
  all.push_back(quantize_command());
  all.push_back(advise_command());
  all.push_back(report_command());
  all.push_back(compare_command());
  all.push_back({"list",
                 "Show the kernels, back ends and shape sets, and what runs here",
                 {"list"},
                 {},
                 [](const std::vector<std::string>&) {
                   list();
                   list_convolutions();
                   return kDone;
                 }});
  return all;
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
