// Number formats, as data. docs/formats.md defines each.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "lowmm/view.hpp"

namespace lowmm {

// value = element x the scale of its block. A block side of 0 spans the whole axis.
struct Format {
  DType element = DType::none;
  int64_t block_rows = 0;
  int64_t block_k = 0;
  bool scaled = false;

  static Format parse(std::string_view name);  // throws, listing the known names
  std::string_view name() const;               // throws for a combination that is not in formats()

  // [row blocks, K blocks] for [rows, K], with the batch in front if there is one. Empty if unscaled.
  Dims scale_shape(const Dims& shape) const;

  friend bool operator==(const Format&, const Format&) = default;
};

struct NamedFormat {
  std::string_view name;
  Format format;
  std::string_view summary;
};

std::span<const NamedFormat> formats();

}  // namespace lowmm
