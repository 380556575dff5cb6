// The results so far, and what is running now. Any thread may end the run and save them, whatever the
// measuring thread is stuck in.
#pragma once

#include <cstddef>
#include <cstdio>
#include <functional>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "report/output_file.hpp"
#include "report/result.hpp"
#include "report/table.hpp"

namespace lowmm::bench {

// A file that is made from the results when the run ends, however it ends.
struct Export {
  std::string title;  // for the line that gives its path
  OutputFile file;
  std::function<std::string(const Environment&, std::span<const Result>)> contents;  // empty for no file
};

class Journal {
 public:
  // Prints the table's heading to `out`.
  Journal(Environment environment, Table table, std::optional<OutputFile> json, std::FILE* out,
          std::vector<Export> exports = {});

  // On standard error, if that is a terminal, until the next rows are printed.
  void show_progress(const std::string& line);

  void now_running(const Result& row);
  void nothing_running();
  void add(Result row);
  void end_shape();  // prints the rows added since the last call

  void checkpoint();  // saves the rows so far, in case the program is killed

  // Saves the files and prints the rest of the table. Only a complete run with no wrong result replaces older
  // files. The first call counts. Returns the message, to which an unfinished run adds what was running.
  std::string finish(Ending ending);

  std::vector<Result> results() const;

 private:
  std::string close_shape();
  std::string save(const std::vector<Result>& rows, const Ending& ending, std::string& failure);
  void print(const std::string& text);

  const Environment environment_;
  const Table table_;
  std::optional<OutputFile> json_;
  std::FILE* out_;
  std::vector<Export> exports_;

  std::mutex saving_;  // taken before mutex_, which is never held during output
  size_t saved_ = 0;
  bool finished_ = false;

  mutable std::mutex mutex_;
  std::vector<Result> results_;
  size_t printed_ = 0;
  size_t cases_ = 0;
  std::optional<Result> running_;
};

}  // namespace lowmm::bench
