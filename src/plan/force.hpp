// The text that forces a plan: a back end's name, settings such as "split=4", or both.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

namespace lowmm::planning {

class Force {
 public:
  explicit Force(std::string_view text = {});  // keeps views of the text

  bool admits_all() const { return words_.empty(); }

  // Whether a schedule's text has every word.
  bool admits(std::string_view schedule_text) const;

  // The value of "key=N". Throws if it is no whole number from 0 to 65535.
  std::optional<int> number(std::string_view key) const;

 private:
  std::vector<std::string_view> words_;
};

}  // namespace lowmm::planning
