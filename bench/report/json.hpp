#pragma once

#include <span>
#include <string>

#include "report/result.hpp"

namespace lowmm::bench {

// The stored record of a run, one result to a line. Within a schema, fields are only ever added.
std::string to_json(const Environment& environment, std::span<const Result> results, const Ending& ending);

// In quotes. What is not UTF-8 is replaced.
std::string json_string(const std::string& text);

}  // namespace lowmm::bench
