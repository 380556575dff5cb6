#include "charts/png.hpp"

#include <fcntl.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cstdlib>

#include "cases/words.hpp"

namespace lowmm::bench {

std::optional<std::string> find_svg_converter() {
  const char* folders = std::getenv("PATH");
  for (const std::string& folder : split(folders != nullptr ? folders : "", ':')) {
    std::string path = folder + "/rsvg-convert";
    if (!folder.empty() && access(path.c_str(), X_OK) == 0) return path;
  }
  return std::nullopt;
}

std::string png_of(const std::string& converter, const std::string& svg) {
  const int input = memfd_create("svg", MFD_CLOEXEC);
  if (input < 0) return "";
  std::array<int, 2> ends{};
  if (pwrite(input, svg.data(), svg.size(), 0) != std::ssize(svg) || pipe2(ends.data(), O_CLOEXEC) != 0) {
    close(input);
    return "";
  }
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, input, STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
  std::string program = converter;
  const std::array<char*, 2> arguments{program.data(), nullptr};
  pid_t child = 0;
  const bool started =
      posix_spawn(&child, program.c_str(), &actions, nullptr, arguments.data(), environ) == 0;
  posix_spawn_file_actions_destroy(&actions);
  close(input);
  close(ends[1]);

  std::string png;
  std::array<char, 65536> buffer{};
  for (ssize_t count = 0; (count = read(ends[0], buffer.data(), buffer.size())) > 0;)
    png.append(buffer.data(), count);
  close(ends[0]);
  int status = 1;
  if (started) waitpid(child, &status, 0);
  return status == 0 ? png : "";
}

}  // namespace lowmm::bench
