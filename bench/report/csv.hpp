// The CSV files that other tools' notebooks read.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "report/result.hpp"

namespace lowmm::bench {

// FBGEMM's and MSLK's: a row for each case, with its sizes and then four columns for each kernel.
// `typed` holds the words of --kernels, which name those columns.
std::string wide_csv(std::span<const Result> results, const std::vector<std::string>& typed);

// torchao's: `kernel` against BF16. `fast_accum` has each case's setting.
std::string torchao_csv(std::span<const Result> results, const std::string& kernel,
                        const std::vector<bool>& fast_accum);

}  // namespace lowmm::bench
