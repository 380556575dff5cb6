// The kinds of file that the program writes. A file is replaced only by one of its own kind.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace lowmm::bench {

// A `dated` file has the time in its name, and never replaces another.
enum class FileKind : uint8_t { record, torchao_csv, page, svg, png, dated };

// For messages, with its article: "a lowmm record".
std::string_view name(FileKind kind);

// Judges by the file's first bytes, not by its name. False for a file that cannot be read.
bool file_is(const std::string& path, FileKind kind);

}  // namespace lowmm::bench
