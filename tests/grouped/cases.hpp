// The one list of grouped GEMMs that every back end is checked on.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "gemm/cases.hpp"
#include "support/random.hpp"

namespace lowmm::test {

enum class Grouping : uint8_t { stacked, offsets, masked, indexed, scatter_add, dgrad, wgrad, split_k };

inline constexpr std::array kGroupings{Grouping::stacked, Grouping::offsets,     Grouping::masked,
                                       Grouping::indexed, Grouping::scatter_add, Grouping::dgrad,
                                       Grouping::wgrad,   Grouping::split_k};

constexpr bool divides_k(Grouping grouping) { return grouping >= Grouping::wgrad; }

using Integers = std::vector<int64_t>;

struct GroupedCase {
  Grouping grouping = Grouping::stacked;
  Integers sizes{};
  GemmCase gemm{};    // the sizes take the place of its M or K, and of its batch
  int64_t spare = 0;  // rows, or columns of K, that belong to no group
  DType index_type = DType::i32;
  bool shuffled = false;  // ids in no order at all
  int64_t expected_size = 0;
};

std::string text(const GroupedCase& problem);

// Each part has cases whose rows are aligned.
std::vector<GroupedCase> grouped_size_cases();
std::vector<GroupedCase> grouped_format_cases();
std::vector<GroupedCase> grouped_option_cases();
std::vector<GroupedCase> grouped_sort_cases();  // with enough rows for a GPU to sort their ids

// With empty groups, and now and then a thousand of them.
GroupedCase any_grouped_case(Random& random);

// Sizes, strides and options for a GEMM of any two formats.
GemmCase any_gemm(Random& random);

}  // namespace lowmm::test
