#include <cstdio>
#include <exception>

#include "cli/commands.hpp"
#include "report/table.hpp"

int main(int argc, char** argv) {
  using namespace lowmm::bench;
  try {
    const Options options = parse_options({argv + 1, argv + argc});
    switch (options.command) {
      case Options::help: (void)std::fputs(options.help_text.c_str(), stdout); return kDone;
      case Options::list: list(); return kDone;
      default: return bench(options);
    }
  } catch (const std::exception& error) {
    (void)std::fprintf(stderr, "lowmm: %s\n", printable(error.what()).c_str());
    return dynamic_cast<const BadInput*>(&error) != nullptr ? kBadInput : kFailed;
  }
}
