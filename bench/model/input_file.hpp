// Reading files that users name. Everything here throws BadInput, with the file's name and the cause.
#pragma once

#include <cstddef>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>

namespace lowmm::bench {

inline constexpr size_t kMaxJsonBytes = 100'000'000;
inline constexpr size_t kMaxJsonValues = 4'000'000;
inline constexpr int kMaxJsonDepth = 64;

// A file mapped into memory, so that a model of any size costs only the pages that are read.
struct MappedFile {
  std::shared_ptr<const char> memory;
  std::string_view bytes;

  static MappedFile open(const std::string& path);  // also refuses a Git LFS pointer

  void forget() const;  // lets go of the pages of `bytes` that have been read
};

// Whether MappedFile has opened it, under any name. For the thread that reads the command line.
bool is_input(const std::string& path);

// A JSON object in UTF-8. `what` names it in errors. Only if `limited` is it held to kMaxJsonValues.
nlohmann::json parse_json_object(std::string_view text, const std::string& what, bool limited = true);

// The same for a file that people edit, of at most kMaxJsonBytes and in any encoding that to_utf8() reads.
nlohmann::json parse_json_file(std::string_view bytes, const std::string& what);

}  // namespace lowmm::bench
