#pragma once

#include <string>
#include <string_view>

namespace lowmm::bench {

// A file that is replaced in one step, so that it is never seen half written.
class OutputFile {
 public:
  // Throws BadInput now if the file could not be written later, or was read. What it holds is left alone.
  explicit OutputFile(const std::string& path);

  const std::string& path() const { return given_; }

  // A pipe or a device cannot be replaced, and is written only once.
  bool replaceable() const { return !temporary_.empty(); }
  void write(std::string_view text) const;

 private:
  std::string given_;
  std::string path_;
  std::string temporary_;
};

}  // namespace lowmm::bench
