#include "cases/suggestion.hpp"

#include <algorithm>

#include "cases/words.hpp"

namespace lowmm::bench {
namespace {

// The edit distance: the fewest insertions, deletions, replacements and swaps of neighbours.
size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<std::vector<size_t>> cost(from.size() + 1, std::vector<size_t>(to.size() + 1));
  for (size_t i = 0; i <= from.size(); ++i) {
    for (size_t j = 0; j <= to.size(); ++j) {
      size_t& least = cost[i][j] = std::max(i, j);
      if (i == 0 || j == 0) continue;
      least = std::min(std::min(cost[i - 1][j], cost[i][j - 1]) + 1,
                       cost[i - 1][j - 1] + (from[i - 1] == to[j - 1] ? 0 : 1));
      if (i > 1 && j > 1 && from[i - 1] == to[j - 2] && from[i - 2] == to[j - 1]) {
        least = std::min(least, cost[i - 2][j - 2] + 1);
      }
    }
  }
  return cost.back().back();
}

// Letter case and separators are the commonest slips, and count for nothing.
std::string letters_of(std::string_view name) {
  std::string letters = lower_case(name.substr(0, 100));
  std::erase_if(letters, [](char letter) { return letter == '-' || letter == '_'; });
  return letters;
}

}  // namespace

std::string suggestion(std::string_view typed, const std::vector<std::string>& known) {
  const std::string wanted = letters_of(typed);
  std::pair<size_t, size_t> least{wanted.size() / 3 + 1, 0};
  std::string nearest;
  for (const std::string& name : known) {
    const std::string letters = letters_of(name);
    size_t distance = edit_distance(wanted, letters);
    if (wanted.size() >= 3 && letters.find(wanted) != std::string::npos) {
      distance = std::min(distance, wanted.size() / 3);
    }
    // Between two names at the same distance, the longer common prefix wins.
    const std::pair<size_t, size_t> rank{distance, wanted.end() - std::ranges::mismatch(wanted, letters).in1};
    if (rank >= least) continue;
    least = rank;
    nearest = name;
  }
  return nearest.empty() ? "" : " Did you mean '" + nearest + "'?";
}

}  // namespace lowmm::bench
