// Runs the program as a user does.
#pragma once

#include <fmt/core.h>
#include <sys/wait.h>

#include "cases/words.hpp"
#include "support.hpp"

namespace lowmm::bench {

namespace fs = std::filesystem;
using Json = nlohmann::json;

// In the nearest folder, from this executable's upwards, that has it.
inline std::string program() {
  fs::path folder = fs::canonical("/proc/self/exe");
  while (folder.has_relative_path() && !fs::is_regular_file(folder / "lowmm")) folder = folder.parent_path();
  return folder / "lowmm";
}

class CommandLine : public testing::Test {
 protected:
  // `arguments` is shell text, run in the temporary folder.
  int run(const std::string& arguments) { return shell(fmt::format("'{}' {}", program(), arguments)); }

  int shell(const std::string& command) {
    const std::string line =
        fmt::format("cd '{}' && export OMP_NUM_THREADS=1 && {{ {}; }} >out 2>err", folder_.path(), command);
    const int status = std::system(line.c_str());  // NOLINT(bugprone-command-processor): as a user runs it
    out_ = folder_.read("out");
    err_ = folder_.read("err");
    return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
  }

  int bench(const std::string& op, const std::string& arguments) {
    return run(
        fmt::format("bench {} --device cpu --threads 1 --samples 2 --json run.json {}", op, arguments));
  }

  Json record() const { return Json::parse(folder_.read("run.json")); }

  std::vector<Json> rows_of(const std::string& provider) const {
    std::vector<Json> rows = record().at("results");
    std::erase_if(rows, [&](const Json& row) { return row.at("provider") != provider; });
    return rows;
  }

  // One field of each of our rows.
  std::string column(const char* field) const {
    return names_of(rows_of("lowmm"), [&](const Json& row) {
      return row.at(field).is_string() ? row.at(field).get<std::string>() : row.at(field).dump();
    });
  }

  // The contents of the file whose path the last run printed after "TITLE saved to".
  std::string saved(const std::string& title) const {
    const std::string lead = title + " saved to ";
    const size_t start = out_.find(lead);
    if (start == std::string::npos) return "(no " + title + " in) " + out_ + err_;
    return folder_.read(out_.substr(start + lead.size(), out_.find('\n', start) - start - lead.size()));
  }

  TemporaryFolder folder_;
  std::string out_;
  std::string err_;
};

inline std::vector<std::string> lines_of(const std::string& text) {
  std::vector<std::string> lines = split(text, '\n');
  if (lines.back().empty()) lines.pop_back();
  return lines;
}

}  // namespace lowmm::bench
