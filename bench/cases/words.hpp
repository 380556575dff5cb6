// Lists as they are typed and shown.
#pragma once

#include <algorithm>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace lowmm::bench {

// The parts between separators, without the blanks around them. Empty parts are kept.
inline std::vector<std::string> split(std::string_view text, char separator) {
  constexpr std::string_view kBlanks = " \t\r\n";
  std::vector<std::string> parts;
  for (size_t start = 0; start <= text.size();) {
    const size_t end = std::min(text.find(separator, start), text.size());
    std::string_view part = text.substr(start, end - start);
    part.remove_prefix(std::min(part.find_first_not_of(kBlanks), part.size()));
    parts.emplace_back(part.substr(0, part.find_last_not_of(kBlanks) + 1));
    start = end + 1;
  }
  return parts;
}

// The items of a flag that takes a comma list and may be repeated. A last comma is forgiven.
inline std::vector<std::string> comma_separated(const std::vector<std::string>& lists) {
  std::vector<std::string> items;
  for (const std::string& list : lists) {
    std::vector<std::string> parts = split(list, ',');
    if (parts.size() > 1 && parts.back().empty()) parts.pop_back();
    items.insert(items.end(), parts.begin(), parts.end());
  }
  return items;
}

template <class Range, class Name = std::identity>
std::string names_of(const Range& items, Name name = {}) {
  std::string text;
  for (const auto& item : items) text.append(text.empty() ? "" : ", ").append(std::invoke(name, item));
  return text;
}

}  // namespace lowmm::bench
