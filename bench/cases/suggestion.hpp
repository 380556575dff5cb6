#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace lowmm::bench {

// " Did you mean 'NAME'?" for the known name that is nearest to a misspelt one, or nothing if none is near.
std::string suggestion(std::string_view typed, const std::vector<std::string>& known);

}  // namespace lowmm::bench
