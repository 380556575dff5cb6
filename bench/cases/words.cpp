#include "cases/words.hpp"

#include <cstdint>

#include "errors.hpp"

namespace lowmm::bench {
namespace {

// The bytes of the character that starts `text`, or 0 if it is malformed or no XML file may hold it.
size_t printable_bytes(std::string_view text) {
  const auto first = static_cast<uint8_t>(text[0]);
  if (first < 0x80) return first < ' ' || first == 0x7F ? 0 : 1;
  const size_t bytes = 2 + (first >= 0xE0 ? 1 : 0) + (first >= 0xF0 ? 1 : 0);
  if (first < 0xC2 || first > 0xF4 || text.size() < bytes) return 0;
  uint32_t code = first & (0x7FU >> bytes);
  for (const char next : text.substr(1, bytes - 1)) {
    if ((next & 0xC0) != 0x80) return 0;
    code = code << 6 | (next & 0x3F);
  }
  const bool fits = bytes == 2 ? code >= 0xA0 : code >= (bytes == 3 ? 0x800U : 0x10000U) && code <= 0x10FFFF;
  return fits && (code < 0xD800 || code > 0xDFFF) && code != 0xFFFE && code != 0xFFFF ? bytes : 0;
}

}  // namespace

std::string printable(std::string_view text) {
  std::string safe(text);
  for (size_t i = 0; i < text.size();) {
    const size_t bytes = printable_bytes(text.substr(i));
    if (bytes == 0) safe[i] = '?';
    i += std::max<size_t>(bytes, 1);
  }
  return safe;
}

void require_utf8(std::string_view text, const std::string& what) {
  const bool unmarked =
      text.size() >= 4 && (text[0] == 0) != (text[1] == 0) && (text[2] == 0) != (text[3] == 0);
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF") || unmarked) {
    throw BadInput(what + ": is UTF-16; save it as UTF-8");
  }
}

}  // namespace lowmm::bench
