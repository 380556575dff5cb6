// The files of --export-csv, --plot and --trace.
#pragma once

#include <vector>

#include "cli/bench_options.hpp"
#include "report/journal.hpp"

namespace lowmm::bench {

// Creates their folder. Throws BadInput if it, or one of them, cannot be written.
std::vector<Export> requested_exports(const BenchOptions& options, Op op);

}  // namespace lowmm::bench
