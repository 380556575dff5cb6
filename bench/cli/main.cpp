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
  all.push_back(conv_command());
  all.push_back(moe_command());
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

}  // namespace
}  // namespace lowmm::bench

int main(int argc, char** argv) {
  using namespace lowmm::bench;
  try {
    return dispatch(commands(), {argv + 1, argv + argc});
  } catch (const std::exception& error) {
    notice(error.what());
    return dynamic_cast<const BadInput*>(&error) != nullptr ? kBadInput : kFailed;
  }
}
