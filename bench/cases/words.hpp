// Lists as they are typed and shown.
#pragma once

#include <algorithm>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace lowmm::bench {

inline std::string_view trimmed(std::string_view text) {
  constexpr std::string_view kBlanks = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(kBlanks), text.size()));
  return text.substr(0, text.find_last_not_of(kBlanks) + 1);
}

inline std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower)
    letter = letter >= 'A' && letter <= 'Z' ? static_cast<char>(letter + 32) : letter;
  return lower;
}

// Text from a file as UTF-8, with '?' for each byte that is not, or that a terminal would obey.
std::string printable(std::string_view text);

// The text of a file of under 2 GB: UTF-8, or the encoding that its byte-order mark names. A byte that is
// malformed becomes U+FFFD.
std::string to_utf8(std::string_view bytes);

// The parts between separators, without the blanks around them. Empty parts are kept.
inline std::vector<std::string> split(std::string_view text, char separator) {
  std::vector<std::string> parts;
  for (size_t start = 0; start <= text.size();) {
    const size_t end = std::min(text.find(separator, start), text.size());
    parts.emplace_back(trimmed(text.substr(start, end - start)));
    start = end + 1;
  }
  return parts;
}

template <class T>
void add_once(std::vector<T>& list, const T& item) {
  if (std::ranges::find(list, item) == list.end()) list.push_back(item);
}

// Result i has the i-th item of each list, or the first of a list that is shorter. Empty if any list is.
template <class T>
std::vector<std::vector<T>> by_rank(const std::vector<std::vector<T>>& lists) {
  size_t most = 0;
  for (const std::vector<T>& list : lists) {
    if (list.empty()) return {};
    most = std::max(most, list.size());
  }
  std::vector<std::vector<T>> ranks(most);
  for (size_t rank = 0; rank < most; ++rank) {
    for (const std::vector<T>& list : lists) ranks[rank].push_back(list[rank < list.size() ? rank : 0]);
  }
  return ranks;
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
