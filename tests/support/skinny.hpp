// The skinny back end takes only one matrix of up to 8 tokens, in some formats. Tests that expect every back
// end to take their cases treat it apart.
#pragma once

#include <vector>

#include "support/suite.hpp"

namespace lowmm::test {

inline bool is_skinny(const Backend& backend) { return backend.name == "skinny"; }

// Those that take many tokens, batches and groups.
inline std::vector<Backend> general_gpu_backends() {
  std::vector<Backend> result = gpu_backends();
  std::erase_if(result, is_skinny);
  return result;
}

}  // namespace lowmm::test
