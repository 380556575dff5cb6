// Every file that the program writes goes through this class.
#pragma once

#include <sys/types.h>

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "report/file_kind.hpp"

namespace lowmm::bench {

// A file appears in one step, so it is never seen half written. A file that is replaced keeps its mode and
// owner, and a symbolic link to it stays a link.
class OutputFile {
 public:
  // Writes nothing. Throws BadInput if the path cannot be written, is an input, or holds another kind of
  // file.
  OutputFile(const std::string& path, FileKind kind);

  // A pipe, a device or an open descriptor. It is appended to, so write it only once.
  bool is_stream() const { return is_stream_; }
  bool holds_older_file() const { return !is_stream_ && !is_free(target_); }

  // Throws BadInput if both would write one file.
  void require_distinct(const OutputFile& other) const;

  // Both return the path that was written, and throw std::runtime_error.
  // Final contents. They replace an older file of their kind, and whatever write_partial() wrote.
  std::string write(std::string_view text);
  // The contents of an unfinished or failed run. An older file stays, and they go to NAME.partial.EXT.
  std::string write_partial(std::string_view text);

 private:
  struct Written {
    std::filesystem::path path;
    ino_t inode = 0;
  };

  bool is_free(const std::filesystem::path& path) const;
  std::filesystem::path free_path(std::string_view tag) const;
  std::string write_to(const std::filesystem::path& path, std::string_view text);

  std::string given_;
  FileKind kind_;
  bool is_stream_ = false;
  std::filesystem::path target_;  // `given_` with its links followed
  std::optional<Written> written_;
};

}  // namespace lowmm::bench
