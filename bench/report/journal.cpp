#include "report/journal.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "report/json.hpp"

namespace lowmm::bench {

Journal::Journal(Environment environment, Table table, std::optional<OutputFile> json, std::FILE* out)
    : environment_(std::move(environment)), table_(std::move(table)), json_(std::move(json)), out_(out) {
  print(table_.heading());
}

// A reader that has gone away, such as `head`, is no reason to lose the record.
void Journal::print(const std::string& text) {
  (void)std::fputs(text.c_str(), out_);
  (void)std::fflush(out_);
}

void Journal::now_running(const Result& row) {
  const std::scoped_lock lock(mutex_);
  running_ = row;
}

void Journal::add(Result row) {
  const std::scoped_lock lock(mutex_);
  results_.push_back(std::move(row));
}

std::string Journal::close_shape() {
  const std::scoped_lock lock(mutex_);
  const auto rows = std::span(results_).subspan(std::exchange(printed_, results_.size()));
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
  if (finished_ || !json_ || !json_->replaceable()) return;
  const std::vector<Result> rows = results();
  if (std::exchange(saved_, rows.size()) != rows.size()) json_->write(to_json(environment_, rows, {}));
}

std::string Journal::finish(Ending ending) {
  const std::scoped_lock saving(saving_);
  if (std::exchange(finished_, true)) return "";
  if (const std::scoped_lock lock(mutex_); ending.outcome != Ending::complete && running_) {
    ending.message += fmt::format(", while running {} {}/{}", running_->shape.label(), running_->provider,
                                  running_->kernel);
    if (!running_->plan.empty()) ending.message += fmt::format(" under plan '{}'", running_->plan);
  }
  const std::string last_rows = close_shape();
  const std::vector<Result> rows = results();
  if (json_) json_->write(to_json(environment_, rows, ending));
  print(last_rows + table_.summary(rows));
  return ending.message;
}

}  // namespace lowmm::bench
