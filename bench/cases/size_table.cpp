#include "cases/size_table.hpp"

#include <fmt/core.h>

#include <optional>

#include "cases/shapes.hpp"
#include "cases/words.hpp"
#include "errors.hpp"

namespace lowmm::bench {
namespace {

using Cells = std::vector<std::string>;

// RFC 4180, with any kind of line end and with blanks around the cells.
class Records {
 public:
  Records(std::string_view text, char separator) : text_(text), separator_(separator) {}

  bool done() const { return text_.empty(); }
  int64_t line() const { return line_; }  // on which the last record started
  bool ended_in_quotes() const { return quoted_; }
  bool too_long() const { return too_long_; }  // the last record passed kMaxRowBytes, and was cut there

  Cells next() {
    line_ = next_line_;
    Cells cells(1);
    for (const size_t left_at_start = text_.size(); !done();) {
      too_long_ = left_at_start - text_.size() > kMaxRowBytes;
      if (too_long_) break;
      const char letter = take();
      if (letter == '"' && quoted_) {
        quoted_ = text_.starts_with('"');
        if (quoted_) cells.back() += take();
      } else if (quoted_) {
        cells.back() += letter;
      } else if (letter == '"' && cells.back().empty()) {
        quoted_ = true;
      } else if (letter == '\n') {
        break;
      } else if (letter == separator_) {
        cells.emplace_back();
      } else if (letter != ' ' || !cells.back().empty()) {
        cells.back() += letter;
      }
    }
    for (std::string& cell : cells) cell = std::string(trimmed(cell));
    return cells;
  }

 private:
  char take() {
    if (text_.starts_with("\r\n")) text_.remove_prefix(1);
    const char letter = text_.front() == '\r' ? '\n' : text_.front();
    text_.remove_prefix(1);
    if (letter == '\n') ++next_line_;
    return letter;
  }

  std::string_view text_;
  char separator_;
  int64_t line_ = 0;
  int64_t next_line_ = 1;
  bool quoted_ = false;
  bool too_long_ = false;
};

BadInput row_too_long(const std::string& what, int64_t line) {
  return BadInput{
      fmt::format("{}, line {}: is past the limit of {} kB for a row, or a quotation mark is never closed",
                  what, line, kMaxRowBytes / 1000)};
}

struct Header {
  Records rest;
  Cells titles;  // in lower case
};

// The first row that names all the needed columns, under any separator.
Header find_header(std::string_view text, const std::string& what, const std::vector<SizeColumn>& columns) {
  constexpr int64_t kMostLinesAbove = 1000;
  std::vector<std::string> needed;
  for (const SizeColumn& column : columns) {
    if (column.otherwise == 0) needed.push_back(column.name);
  }
  std::vector<std::string> missing = needed;
  std::optional<int64_t> long_line;
  for (const char separator : {',', ';', '\t', '|'}) {
    for (Records records(text, separator); !records.done() && records.line() < kMostLinesAbove;) {
      Cells titles = records.next();
      if (records.too_long()) {  // under another separator the quotation marks may pair up
        long_line = records.line();
        break;
      }
      for (std::string& title : titles) title = lower_case(title);
      if (titles[0].starts_with('#')) titles[0] = std::string(trimmed(std::string_view(titles[0]).substr(1)));
      std::vector<std::string> lacking = needed;
      std::erase_if(
          lacking, [&](const std::string& name) { return std::ranges::count(titles, lower_case(name)) > 0; });
      if (lacking.empty()) return {records, titles};
      if (lacking.size() < missing.size()) missing = lacking;
    }
  }
  if (long_line) throw row_too_long(what, *long_line);
  throw BadInput(
      fmt::format("{}: needs a header row with the columns {}, and has none named {}{}", what,
                  names_of(needed), names_of(missing),
                  missing == needed ? ". The text must be UTF-8, or UTF-16 with a byte-order mark" : ""));
}

std::optional<size_t> position_of(const std::string& name, const Cells& titles, const std::string& what) {
  const std::string title = lower_case(name);
  if (std::ranges::count(titles, title) > 1)
    throw BadInput(fmt::format("{}: has two columns {}", what, name));
  const auto found = std::ranges::find(titles, title);
  return found == titles.end() ? std::nullopt : std::optional<size_t>(found - titles.begin());
}

// A spreadsheet may add decimals that are zero. Three of them could be a group of thousands, as in 16.000.
int64_t parse_cell(std::string_view cell, const std::string& where, int64_t least) {
  const size_t mark = cell.find_first_of(".,");
  if (mark == std::string_view::npos) return parse_size(cell, where, least);
  const std::string_view decimals = cell.substr(mark + 1);
  if (decimals.size() == 3 || decimals.find_first_not_of('0') != std::string_view::npos) {
    throw BadInput(fmt::format("{}: '{}' is not a plain whole number; write it in digits alone, as in 4096",
                               where, cell.substr(0, 40)));
  }
  return parse_size(cell.substr(0, mark), where, least);
}

}  // namespace

std::vector<SizeRow> read_size_table(std::string_view bytes, const std::string& what,
                                     const std::vector<SizeColumn>& columns) {
  if (bytes.size() > kMaxTableBytes) {
    throw BadInput(
        fmt::format("{}: is past the limit of {} MB for a shape list", what, kMaxTableBytes / 1'000'000));
  }
  if (bytes.starts_with("PK\x03\x04")) throw BadInput(what + ": is a workbook or an archive; save it as CSV");
  const std::string text = to_utf8(bytes);
  auto [records, titles] = find_header(text, what, columns);
  std::vector<std::optional<size_t>> positions;
  positions.reserve(columns.size());
  for (const SizeColumn& column : columns) positions.push_back(position_of(column.name, titles, what));
  const std::optional<size_t> name_position = position_of("name", titles, what);

  std::vector<SizeRow> rows;
  while (!records.done()) {
    Cells cells = records.next();
    if (records.too_long()) throw row_too_long(what, records.line());
    const std::string where = fmt::format("{}, line {}", what, records.line());
    if (records.ended_in_quotes()) throw BadInput(where + ": a quotation mark is never closed");
    while (!cells.empty() && cells.back().empty()) cells.pop_back();
    // A name may start with '#' too, but then the row has its sizes.
    if (cells.empty() || (cells[0].starts_with('#') && (name_position != 0 || cells.size() < 3))) continue;
    if (cells.size() > titles.size()) {
      throw BadInput(
          fmt::format("{}: has {} cells under a header of {}", where, cells.size(), titles.size()));
    }
    cells.resize(titles.size());
    SizeRow& row = rows.emplace_back(SizeRow{records.line(), name_position ? cells[*name_position] : ""});
    for (size_t i = 0; i < columns.size(); ++i) {
      const std::optional<size_t>& position = positions[i];
      const std::string cell = position ? cells[*position] : "";
      if (cell.empty() && columns[i].otherwise == 0) {
        throw BadInput(fmt::format("{}: has no {}; is the file cut short?", where, columns[i].name));
      }
      const auto size = [&] {
        return cell.empty() ? columns[i].otherwise
                            : parse_cell(cell, where + ", " + columns[i].name, columns[i].least);
      };
      if (!columns[i].per_axis) {
        row.sizes.push_back(size());
      } else {
        row.axes.push_back(cell.find_first_of("xX:") != std::string::npos ? cell : std::to_string(size()));
      }
    }
    if (const std::string name = lower_case(row.name); name == "total" || name == "totals" || name == "sum") {
      throw BadInput(where + ": looks like a row of totals; remove it, or give it another name");
    }
    if (rows.size() > kMaxCases) throw BadInput(what + ": lists more shapes than the limit of a million");
  }
  if (rows.empty()) throw BadInput(what + ": has a header but no shapes");
  return rows;
}

}  // namespace lowmm::bench
