#include "plan/search.hpp"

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

Search::Search(std::string_view force) : force_(force), words_(words_of(force)) {}

Search Search::all() {
  Search search;
  search.all_ = true;
  return search;
}

bool Search::admits(const Schedule& schedule) const {
  return words_.empty() || after(schedule).words_.empty();
}

bool Search::names(const Schedule& schedule) const {
  return words_.empty() || words_of(describe(schedule)).front() == words_.front();
}

std::optional<int> Search::number(std::string_view key) const {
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

Search Search::after(const Schedule& head) const {
  Search rest;
  if (words_.empty()) return rest;
  const std::string text = describe(head);
  const std::vector<std::string_view> has = words_of(text);
  std::ranges::copy_if(words_, std::back_inserter(rest.words_),
                       [&](std::string_view word) { return std::ranges::count(has, word) == 0; });
  return rest;
}

std::pair<Search, Search> Search::halves() const {
  const size_t bar = force_.find('|');
  if (bar == std::string_view::npos) return {*this, *this};
  return {Search(force_.substr(0, bar)), Search(force_.substr(bar + 1))};
}

}  // namespace lowmm::planning
