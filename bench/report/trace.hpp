#pragma once

#include <span>
#include <string>

#include "report/result.hpp"

namespace lowmm::bench {

// The rows' samples and kernels, in the Trace Event Format that Perfetto and Chrome open.
std::string to_trace(const Environment& environment, std::span<const Result> results);

}  // namespace lowmm::bench
