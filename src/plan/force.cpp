#include "plan/force.hpp"

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <string>

#include "lowmm/error.hpp"

namespace lowmm::planning {
namespace {

std::vector<std::string_view> words_of(std::string_view text) {
  constexpr std::string_view kSpace = " \t\r\n";
  std::vector<std::string_view> words;
  for (size_t start = text.find_first_not_of(kSpace); start != std::string_view::npos;) {
    const size_t end = text.find_first_of(kSpace, start);
    words.push_back(text.substr(start, end - start));
    start = text.find_first_not_of(kSpace, end);
  }
  return words;
}

}  // namespace

Force::Force(std::string_view text) : words_(words_of(text)) {}

bool Force::admits(std::string_view schedule_text) const {
  if (admits_all()) return true;
  const std::vector<std::string_view> has = words_of(schedule_text);
  return std::ranges::all_of(words_, [&](auto word) { return std::ranges::find(has, word) != has.end(); });
}

std::optional<int> Force::number(std::string_view key) const {
  for (const std::string_view word : words_) {
    if (!word.starts_with(key) || !word.substr(key.size()).starts_with('=')) continue;
    const char* last = word.data() + word.size();
    uint16_t value = 0;
    const auto [end, error] = std::from_chars(word.data() + key.size() + 1, last, value);
    if (error != std::errc{} || end != last) {
      throw Error(Error::value, "plan", "'" + std::string(word) + "' must give a whole number up to 65535");
    }
    return value;
  }
  return std::nullopt;
}

}  // namespace lowmm::planning
