// Which schedules the planner looks for: the best, all, or those that a caller's text forces.
#pragma once

#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "plan/schedule.hpp"

namespace lowmm::planning {

class Search {
 public:
  // `force` names a back end, settings such as "split=4", or both. The search keeps views of it.
  explicit Search(std::string_view force = {});
  static Search all();

  // If false, a back end may leave out every schedule but its best.
  bool is_exhaustive() const { return all_ || !words_.empty(); }

  bool is_forced() const { return !words_.empty(); }

  // Whether a schedule's description has every forced word.
  bool admits(const Schedule& schedule) const;

  // Whether that description opens with the first forced word.
  bool names(const Schedule& schedule) const;

  // The value of "key=N". Throws if it is no whole number from 0 to 65535.
  std::optional<int> number(std::string_view key) const;

  // For the best GEMM behind `head`: the forced words that `head` does not have.
  Search after(const Schedule& head) const;

  // For the two GEMMs of an expert layer. Words without a "|" between them hold for both.
  std::pair<Search, Search> halves() const;

 private:
  std::string_view force_;
  std::vector<std::string_view> words_;
  bool all_ = false;
};

}  // namespace lowmm::planning
