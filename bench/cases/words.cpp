#include "cases/words.hpp"

#include <unicode/ucnv.h>
#include <unicode/unistr.h>
#include <unicode/utf8.h>

#include <cstdint>

// An empty stand-in for ICU's 31 MB of data, as ICU's own stubdata library is. Its Unicode converters use
// none.
extern "C" {
alignas(16) extern const char U_ICUDATA_ENTRY_POINT[64] = {};
}

namespace lowmm::bench {

std::string to_utf8(std::string_view bytes) {
  const auto size = static_cast<int32_t>(bytes.size());
  int32_t mark = 0;
  UErrorCode status = U_ZERO_ERROR;
  // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): the size is passed
  const char* encoding = ucnv_detectUnicodeSignature(bytes.data(), size, &mark, &status);
  std::string text;
  icu::UnicodeString(bytes.data() + mark, size - mark, encoding).toUTF8String(text);
  return text;
}

std::string printable(std::string_view text) {
  std::string safe(text);
  const auto* bytes = reinterpret_cast<const uint8_t*>(text.data());
  for (size_t end = 0; end < text.size();) {
    const size_t start = end;
    UChar32 code = 0;
    U8_NEXT(bytes, end, text.size(), code);  // NOLINT(bugprone-*): ICU's macro; a negative code if malformed
    const bool is_control = code < ' ' || (code >= 0x7F && code < 0xA0);
    if (is_control || U_IS_UNICODE_NONCHAR(code)) safe.replace(start, end - start, end - start, '?');
  }
  return safe;
}

}  // namespace lowmm::bench
