#pragma once

#include "cli/commands.hpp"

namespace lowmm::bench {

Command conv_command();

// The part of `lowmm list` about convolutions.
void list_convolutions();

}  // namespace lowmm::bench
