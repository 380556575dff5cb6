#include "report/output_file.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <random>
#include <system_error>
#include <tuple>

#include "errors.hpp"
#include "model/input_file.hpp"

namespace lowmm::bench {
namespace {

namespace fs = std::filesystem;

std::string cannot_write(const std::string& path, int error = errno) {
  return fmt::format("cannot write {}: {}", path, std::generic_category().message(error));
}

bool write_all(int descriptor, std::string_view text) {
  while (!text.empty()) {
    const ssize_t count = ::write(descriptor, text.data(), text.size());
    if (count < 0 && errno != EINTR) return false;
    if (count > 0) text.remove_prefix(count);
  }
  return true;
}

// The descriptor that a path such as /dev/stdout names. Its file may hold other output too, such as the
// table.
std::optional<int> named_descriptor(const std::string& path) {
  if (path == "/dev/stdout") return STDOUT_FILENO;
  if (path == "/dev/stderr") return STDERR_FILENO;
  for (const std::string_view folder : {"/dev/fd/", "/proc/self/fd/"}) {
    if (path.starts_with(folder)) return static_cast<int>(std::strtol(&path[folder.size()], nullptr, 10));
  }
  return std::nullopt;
}

void append(const std::string& path, std::string_view text) {
  const std::optional<int> named = named_descriptor(path);
  const int descriptor = named ? dup(*named) : open(path.c_str(), O_WRONLY | O_APPEND | O_CLOEXEC);
  const int error = descriptor >= 0 && write_all(descriptor, text) ? 0 : errno;
  if (descriptor >= 0) close(descriptor);
  if (error != 0) throw std::runtime_error(cannot_write(path, error));
}

// Unlike fs::canonical, this follows a link to a file that does not exist yet. The links form no loop.
fs::path link_target(fs::path path) {
  for (std::error_code ignored; fs::is_symlink(path, ignored);)
    path = path.parent_path() / fs::read_symlink(path);
  return path;
}

// A new file in the folder of `beside`, removed unless it is renamed. This thread takes no signal meanwhile,
// so that Ctrl-C cannot leave the file behind.
class TemporaryFile {
 public:
  explicit TemporaryFile(const fs::path& beside)
      : path_(beside.parent_path() / fmt::format(".lowmm-{}-{:x}.tmp", getpid(), std::random_device{}())) {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &old_signals_);
    descriptor_ = open(path_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  }
  TemporaryFile(const TemporaryFile&) = delete;
  TemporaryFile& operator=(const TemporaryFile&) = delete;
  ~TemporaryFile() {
    if (is_open()) {
      close(descriptor_);
      unlink(path_.c_str());
    }
    pthread_sigmask(SIG_SETMASK, &old_signals_, nullptr);
  }

  bool is_open() const { return descriptor_ >= 0; }

  // Best effort: only root may give a file away, and some file systems have no modes.
  void copy_permissions(const fs::path& from) const {
    struct stat status{};
    if (stat(from.c_str(), &status) != 0) return;
    if (fchown(descriptor_, status.st_uid, status.st_gid) != 0) {
      std::ignore = fchown(descriptor_, static_cast<uid_t>(-1), status.st_gid);
    }
    fchmod(descriptor_, status.st_mode & ALLPERMS);
  }

  // Returns the file's inode, or nothing with errno set.
  std::optional<ino_t> publish(std::string_view text, const fs::path& path) const {
    struct stat status{};
    const bool done = write_all(descriptor_, text) && fsync(descriptor_) == 0 &&
                      fstat(descriptor_, &status) == 0 && rename(path_.c_str(), path.c_str()) == 0;
    return done ? std::optional(status.st_ino) : std::nullopt;
  }

 private:
  fs::path path_;
  int descriptor_ = -1;
  sigset_t old_signals_{};
};

}  // namespace

OutputFile::OutputFile(const std::string& path, FileKind kind) : given_(path), kind_(kind) {
  struct stat status{};
  const bool exists = stat(path.c_str(), &status) == 0;
  if (!exists && (errno != ENOENT || path.empty())) throw BadInput(cannot_write(path));
  if (S_ISDIR(status.st_mode)) throw BadInput(cannot_write(path, EISDIR));
  if (is_input(path)) throw BadInput(fmt::format("cannot write {}: it is an input, and would be lost", path));
  is_stream_ = exists && named_descriptor(path);
  if (is_stream_) return;
  if (exists && access(path.c_str(), W_OK) != 0) throw BadInput(cannot_write(path));
  is_stream_ = exists && !S_ISREG(status.st_mode);
  if (is_stream_) return;

  target_ = link_target(path);
  if (kind != FileKind::dated && holds_older_file() && !file_is(target_, kind)) {
    throw BadInput(
        fmt::format("cannot write {}: it is not {}, and would be lost. Remove it, or give another name", path,
                    name(kind)));
  }
  if (const TemporaryFile probe(target_); !probe.is_open()) throw BadInput(cannot_write(path));
}

void OutputFile::require_distinct(const OutputFile& other) const {
  const auto real = [](const fs::path& path) { return fs::weakly_canonical(fs::absolute(path)); };
  if (!is_stream_ && !other.is_stream_ && real(target_) == real(other.target_)) {
    throw BadInput(fmt::format("cannot write {}: two outputs have this name", given_));
  }
}

// Writing there loses nothing: there is no file, an empty one, or the one that this object wrote.
bool OutputFile::is_free(const fs::path& path) const {
  struct stat status{};
  if (lstat(path.c_str(), &status) != 0) return true;
  return S_ISREG(status.st_mode) &&
         (status.st_size == 0 || (written_ && written_->path == path && written_->inode == status.st_ino));
}

// The first that is free of NAME.EXT, NAME.TAG.EXT, NAME.TAG2.EXT and so on.
fs::path OutputFile::free_path(std::string_view tag) const {
  fs::path path = target_;
  for (int number = 1; !is_free(path); ++number) {
    path.replace_filename(fmt::format("{}.{}{}{}", target_.stem().string(), tag,
                                      number == 1 ? "" : std::to_string(number),
                                      target_.extension().string()));
  }
  return path;
}

std::string OutputFile::write_to(const fs::path& path, std::string_view text) {
  const TemporaryFile temporary(path);
  if (!temporary.is_open()) throw std::runtime_error(cannot_write(path));
  temporary.copy_permissions(target_);
  const std::optional<ino_t> inode = temporary.publish(text, path);
  if (!inode) throw std::runtime_error(cannot_write(path));
  if (written_ && written_->path != path && is_free(written_->path)) unlink(written_->path.c_str());
  written_ = {path, *inode};
  return path == target_ ? given_ : path.string();
}

std::string OutputFile::write(std::string_view text) {
  if (is_stream_) return write_partial(text);
  // Another kind of file may have taken the name since the constructor looked.
  return write_to(file_is(target_, kind_) ? target_ : free_path("new"), text);
}

std::string OutputFile::write_partial(std::string_view text) {
  if (!is_stream_) return write_to(free_path("partial"), text);
  append(given_, text);
  return given_;
}

}  // namespace lowmm::bench
