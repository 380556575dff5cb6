// SVG to PNG, by the program rsvg-convert.
#pragma once

#include <optional>
#include <string>

namespace lowmm::bench {

std::optional<std::string> find_svg_converter();  // on the PATH

// The PNG's bytes, or none if the converter fails.
std::string png_of(const std::string& converter, const std::string& svg);

}  // namespace lowmm::bench
