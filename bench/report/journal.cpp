#include "report/journal.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

#include "cases/words.hpp"
#include "report/json.hpp"

namespace lowmm::bench {
namespace {

bool is_wrong(const Result& row) { return row.status == Status::wrong; }

// A run that has measured nothing puts no file beside an older one.
bool worth_saving(const std::vector<Result>& rows, const OutputFile& file) {
  return !file.holds_older_file() ||
         std::ranges::any_of(rows, [](const Result& row) { return row.timing || is_wrong(row); });
}

}  // namespace

Journal::Journal(Environment environment, Table table, std::optional<OutputFile> json, std::FILE* out,
                 std::vector<Export> exports)
    : environment_(std::move(environment)),
      table_(std::move(table)),
      json_(std::move(json)),
      out_(out),
      exports_(std::move(exports)) {
  print(table_.heading());
}

void Journal::show_progress(const std::string& line) {
  static const bool on_terminal = isatty(STDERR_FILENO) != 0;
  if (on_terminal) (void)std::fprintf(stderr, "\r\x1B[K%s", line.c_str());
}

// A failure to print must not cost the record, so the run goes on. main() reports it at the end.
void Journal::print(const std::string& text) {
  show_progress("");
  (void)std::fputs(text.c_str(), out_);
  (void)std::fflush(out_);
}

void Journal::now_running(const Result& row) {
  const std::scoped_lock lock(mutex_);
  running_ = row;
}

void Journal::nothing_running() {
  const std::scoped_lock lock(mutex_);
  running_.reset();
}

void Journal::add(Result row) {
  const std::scoped_lock lock(mutex_);
  row.case_index = cases_;
  results_.push_back(std::move(row));
}

std::string Journal::close_shape() {
  const std::scoped_lock lock(mutex_);
  const auto rows = std::span(results_).subspan(std::exchange(printed_, results_.size()));
  ++cases_;
  std::ranges::sort(rows, {}, &Result::order);
  compare_with_peers(rows, environment_.device.device.kind == Device::cpu);
  return table_.rows(rows);
}

void Journal::end_shape() { print(close_shape()); }

std::vector<Result> Journal::results() const {
  const std::scoped_lock lock(mutex_);
  return results_;
}

void Journal::checkpoint() {
  const std::scoped_lock saving(saving_);
  if (finished_ || !json_ || json_->is_stream()) return;
  const std::vector<Result> rows = results();
  if (std::exchange(saved_, rows.size()) != rows.size() && worth_saving(rows, *json_)) {
    json_->write_partial(to_json(environment_, rows, {}));
  }
}

// Returns a line for each file. A file that cannot be written does not stop the others.
std::string Journal::save(const std::vector<Result>& rows, const Ending& ending, std::string& failure) {
  const bool good = ending.outcome == Ending::complete && std::ranges::none_of(rows, is_wrong);
  std::string lines;
  const auto save_one = [&](const std::string& title, OutputFile& file, const auto& make_contents) {
    try {
      const std::string contents = good || worth_saving(rows, file) ? make_contents() : "";
      if (contents.empty()) return;
      const std::string path = good ? file.write(contents) : file.write_partial(contents);
      if (!file.is_stream()) lines += fmt::format("{} saved to {}\n", title, printable(path));
    } catch (const std::exception& error) {
      failure.append(failure.empty() ? "" : "; ").append(error.what());
    }
  };
  if (json_) save_one("Record", *json_, [&] { return to_json(environment_, rows, ending); });
  for (Export& one : exports_)
    save_one(one.title, one.file, [&] { return one.contents(environment_, rows); });
  return lines.empty() ? lines : "\n" + lines;
}

std::string Journal::finish(Ending ending) {
  const std::scoped_lock saving(saving_);
  if (std::exchange(finished_, true)) return "";
  if (const std::scoped_lock lock(mutex_); ending.outcome != Ending::complete && running_) {
    ending.message += fmt::format(", while running {} {}/{}", running_->shape_label(), running_->provider,
                                  running_->kernel);
    if (!running_->plan.empty()) ending.message += fmt::format(" under plan '{}'", running_->plan);
  }
  const std::string last_rows = close_shape();
  const std::vector<Result> rows = results();
  std::string failure;
  const std::string paths = save(rows, ending, failure);
  print(last_rows + table_.summary(rows) + ending.conclusion + paths);
  if (!failure.empty())
    throw std::runtime_error(ending.message.empty() ? failure : ending.message + "; " + failure);
  return ending.message;
}

}  // namespace lowmm::bench
