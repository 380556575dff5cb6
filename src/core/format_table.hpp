// Look-ups in formats() whose errors name the caller's argument.
#pragma once

#include <string>
#include <string_view>

#include "lowmm/format.hpp"

namespace lowmm::core {

// Null if the table has no such row.
const NamedFormat* find_format(const Format& format);

// Each throws, listing the known names.
Format parse_format(std::string_view name, std::string_view argument);
[[noreturn]] void throw_unknown_format(const Format& format, const std::string& argument);

}  // namespace lowmm::core
