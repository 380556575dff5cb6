#pragma once

#include <sstream>
#include <string>

namespace lowmm::bindings {

// Concatenates its arguments. fmt cannot serve: torch's include folder shadows it with a copy that the stable
// ABI forbids.
template <class... Pieces>
std::string text(const Pieces&... pieces) {
  std::ostringstream stream;
  (stream << ... << pieces);
  return stream.str();
}

}  // namespace lowmm::bindings
