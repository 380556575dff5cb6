// Tables of sizes, as people and spreadsheets save them: with commas, semicolons or tabs, any letter case
// and order of columns, and titles, comments and blank rows.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace lowmm::bench {

inline constexpr size_t kMaxTableBytes = 32'000'000;
inline constexpr size_t kMaxRowBytes = 64'000;

struct SizeColumn {
  std::string name;
  int64_t otherwise = 0;  // where the column or its cell is left out; 0 if it must not be
  int64_t least = 1;
  bool per_axis = false;  // a cell may also hold a value for each axis, as 2:0x1x1
};

struct SizeRow {
  int64_t line = 0;
  std::string name{};               // from the column "name", if there is one
  std::vector<int64_t> sizes{};     // one for each column that was asked for, but those per axis
  std::vector<std::string> axes{};  // and one for each of those, for the caller to read
};

// `bytes` are a file's, and `what` names it in errors. Throws BadInput.
std::vector<SizeRow> read_size_table(std::string_view bytes, const std::string& what,
                                     const std::vector<SizeColumn>& columns);

}  // namespace lowmm::bench
