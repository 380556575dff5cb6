// The operator names of FBGEMM's benchmark. docs/other-tools.md lists them.
#pragma once

#include <span>
#include <string_view>

namespace lowmm::bench {

struct Alias {
  std::string_view name;
  std::string_view kernel;
  bool vendor = false;              // it names the vendor's kernel, not ours
  std::string_view group_layout{};  // of a grouped operator, as --group-layout spells it
};

std::span<const Alias> gemm_aliases();

}  // namespace lowmm::bench
