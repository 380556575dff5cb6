#include "model/input_file.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <set>
#include <system_error>

#include "cases/words.hpp"
#include "errors.hpp"

namespace lowmm::bench {
namespace {

// Python writes these where JSON has no number, and real configs hold them. Returns the one that starts
// `text`.
std::string_view non_number_at(std::string_view text) {
  if (text[0] != 'N' && text[0] != 'I' && text[0] != '-') return {};
  for (const std::string_view word : {"NaN", "Infinity", "-Infinity"}) {
    if (text.starts_with(word)) return word;
  }
  return {};
}

// The text with each non-number as null. Depth and values are counted here, because the parser takes tens
// of bytes of memory for each bracket or comma.
std::string screened(std::string_view text, const std::string& what, size_t most_values) {
  std::string result;
  result.reserve(text.size());
  int depth = 0;
  size_t values = 0;
  bool in_string = false;
  bool escaped = false;
  for (size_t i = 0; i < text.size(); ++i) {
    const char letter = text[i];
    if (in_string) {
      in_string = escaped || letter != '"';
      escaped = !escaped && letter == '\\';
    } else if (letter == '"') {
      in_string = true;
    } else if (letter == ',') {
      ++values;
    } else if (letter == ']' || letter == '}') {
      --depth;
    } else if (letter == '[' || letter == '{') {
      ++values;
      if (++depth > kMaxJsonDepth)
        throw BadInput(fmt::format("{}: is nested past {} levels", what, kMaxJsonDepth));
    } else if (const std::string_view word = non_number_at(text.substr(i)); !word.empty()) {
      result += "null";
      i += word.size() - 1;
      continue;
    }
    if (values > most_values) {
      throw BadInput(
          fmt::format("{}: is past the limit of {} million values", what, most_values / 1'000'000));
    }
    result += letter;
  }
  return result;
}

// With every link followed, or empty if there is no such file.
std::filesystem::path real_path(const std::string& path) {
  std::error_code ignored;
  return std::filesystem::canonical(path, ignored);
}

std::set<std::filesystem::path>& opened_files() {
  static std::set<std::filesystem::path> files;
  return files;
}

}  // namespace

bool is_input(const std::string& path) { return opened_files().contains(real_path(path)); }

MappedFile MappedFile::open(const std::string& path) {
  const auto fail = [&](int error) { return BadInput(path + ": " + std::generic_category().message(error)); };
  struct stat status{};
  if (stat(path.c_str(), &status) != 0) throw fail(errno);
  if (!S_ISREG(status.st_mode)) throw BadInput(path + ": is not a regular file");
  const auto size = static_cast<size_t>(status.st_size);
  if (size == 0) throw BadInput(path + ": is empty");

  if (const auto real = real_path(path); !real.empty()) opened_files().insert(real);
  const int descriptor = ::open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) throw fail(errno);
  void* memory = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, descriptor, 0);
  const int error = errno;
  close(descriptor);
  if (memory == MAP_FAILED) throw fail(error);

  const auto* start = static_cast<const char*>(memory);
  MappedFile file{{start, [memory, size](const char*) { munmap(memory, size); }}, {start, size}};
  if (file.bytes.starts_with("version https://git-lfs")) {
    throw BadInput(path + ": is a Git LFS pointer, not the file itself; run `git lfs pull` there");
  }
  return file;
}

void MappedFile::forget() const {
  if (!memory) return;  // the bytes are not a file's, and would be lost
  const auto start = reinterpret_cast<uintptr_t>(bytes.data());
  const uintptr_t lead = start % sysconf(_SC_PAGESIZE);
  madvise(reinterpret_cast<void*>(start - lead), lead + bytes.size(), MADV_DONTNEED);
}

nlohmann::json parse_json_object(std::string_view text, const std::string& what, bool limited) {
  // A large file of another kind is refused before it is copied.
  constexpr size_t kFirstBytes = 4096;
  if (text.size() > kFirstBytes && !trimmed(to_utf8(text.substr(0, kFirstBytes))).starts_with('{')) {
    throw BadInput(what + ": is not a JSON object");
  }
  try {
    nlohmann::json value = nlohmann::json::parse(screened(text, what, limited ? kMaxJsonValues : SIZE_MAX));
    if (!value.is_object()) throw BadInput(what + ": is not a JSON object");
    return value;
  } catch (const nlohmann::json::exception& error) {
    // The parser's message starts with its own code, and may end by quoting a token of any length.
    const std::string_view message = error.what();
    if (message.find("unexpected end of input") != message.npos ||
        message.find("missing closing quote") != message.npos) {
      throw BadInput(what + ": is not valid JSON: it is cut short");
    }
    throw BadInput(
        fmt::format("{}: is not valid JSON: {}", what, message.substr(message.find(' ') + 1, 200)));
  }
}

nlohmann::json parse_json_file(std::string_view bytes, const std::string& what) {
  if (bytes.size() > kMaxJsonBytes) throw BadInput(what + ": is past the limit of 100 MB");
  return parse_json_object(to_utf8(bytes), what);
}

}  // namespace lowmm::bench
