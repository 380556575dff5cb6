#include "report/output_file.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <system_error>

#include "errors.hpp"
#include "model/input_file.hpp"

namespace lowmm::bench {
namespace {

bool write_all(const std::string& path, std::string_view text, const char* mode) {
  std::FILE* file = std::fopen(path.c_str(), mode);
  if (file == nullptr) return false;
  const bool written = std::fwrite(text.data(), 1, text.size(), file) == text.size();
  return std::fclose(file) == 0 && written;
}

std::string cannot_write(const std::string& path, int error = errno) {
  return fmt::format("cannot write {}: {}", path, std::generic_category().message(error));
}

}  // namespace

OutputFile::OutputFile(const std::string& path) : given_(path), path_(path) {
  namespace fs = std::filesystem;
  std::error_code ignored;
  const fs::file_status status = fs::status(path, ignored);
  if (fs::is_directory(status)) throw BadInput(cannot_write(path, EISDIR));
  if (is_input(path)) throw BadInput(fmt::format("cannot write {}: it is an input, and would be lost", path));
  if (fs::exists(status)) {
    if (access(path.c_str(), W_OK) != 0) throw BadInput(cannot_write(path));
    // /dev/stdout may lead to a regular file, which holds the table too.
    if (!fs::is_regular_file(status) || path == "/dev/stdout") return;
    path_ = fs::canonical(path);  // a link stays a link
  }
  temporary_ = fmt::format("{}.{}.tmp", path_, getpid());
  if (!write_all(temporary_, "", "w")) throw BadInput(cannot_write(path));
  fs::remove(temporary_, ignored);
}

void OutputFile::write(std::string_view text) const {
  if (!replaceable()) {
    if (!write_all(path_, text, "a")) throw std::runtime_error(cannot_write(path_));
  } else if (!write_all(temporary_, text, "w") || std::rename(temporary_.c_str(), path_.c_str()) != 0) {
    const std::string message = cannot_write(path_);
    unlink(temporary_.c_str());
    throw std::runtime_error(message);
  }
}

}  // namespace lowmm::bench
