#include "report/csv.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "cases/selection.hpp"
#include "cases/words.hpp"

namespace lowmm::bench {
namespace {

using Rows = std::span<const Result>;

// A spreadsheet would run text that starts as a formula does.
std::string text_cell(std::string_view raw) {
  std::string text = printable(raw);
  if (trimmed(text).find_first_of("=+-@") == 0) text.insert(0, "'");
  if (text.find_first_of(",;\"") == std::string::npos) return text;
  std::string quoted = "\"";
  for (const char letter : text) quoted.append(letter == '"' ? 2 : 1, letter);
  return quoted + "\"";
}

std::string number_cell(std::optional<double> value) {
  return value && std::isfinite(*value) ? fmt::format("{}", *value) : "";
}

std::vector<Rows> by_case(Rows results) {
  std::vector<Rows> cases;
  while (!results.empty()) {
    const auto next = std::ranges::find_if(
        results, [&](const Result& row) { return row.case_index != results[0].case_index; });
    cases.push_back(results.first(next - results.begin()));
    results = results.subspan(cases.back().size());
  }
  return cases;
}

std::string own_name(const Result& row) {
  return row.provider == kOurProvider ? row.kernel : row.provider + "/" + row.kernel;
}

bool answers_to(const Result& row, const std::string& word) {
  return std::ranges::count(row.aliases, word) > 0 || word == own_name(row) ||
         word == row.provider + "/" + row.kernel;
}

// Of several plans, the fastest. A row without a timing if there is none.
Result row_for(Rows rows, const std::string& word) {
  Result best;
  for (const Result& row : rows) {
    if (!row.timing || !answers_to(row, word)) continue;
    if (!best.timing || row.timing->us < best.timing->us) best = row;
  }
  return best;
}

std::optional<double> time_in(const Result& row, double us_per_unit) {
  return row.timing ? std::optional(row.timing->us / us_per_unit) : std::nullopt;
}

std::vector<std::string> kernel_columns(Rows results, const std::vector<std::string>& typed) {
  std::vector<std::string> names;
  bool wants_all = typed.empty();
  for (const std::string& word : typed) {
    const bool is_all = word == "all" || word.ends_with("/all");
    wants_all |= is_all;
    if (!is_all) add_once(names, word);
  }
  for (const Result& row : results) {
    const auto names_it = [&row](const std::string& word) { return answers_to(row, word); };
    if ((wants_all || row.role == Role::ours) && std::ranges::none_of(names, names_it)) {
      names.push_back(own_name(row));
    }
  }
  return names;
}

}  // namespace

std::string wide_csv(Rows results, const std::vector<std::string>& typed) {
  const std::vector<std::string> kernels = kernel_columns(results, typed);
  const bool named = std::ranges::any_of(results, [](const Result& row) { return !row.tensor.empty(); });
  std::string text;
  const auto add = [&text](const std::string& cell) { text.append(cell).append(","); };
  for (const Field& size : (results.empty() ? Result{} : results[0]).size_fields()) add(size.name);
  for (const std::string& kernel : kernels) {
    for (const char* suffix : {"_sim", "_ms", "_tflops", "_gb/s"}) add(text_cell(kernel + suffix));
  }
  if (named) add("name");
  text.back() = '\n';
  for (const Rows rows : by_case(results)) {
    for (const Field& size : rows[0].size_fields()) add(text_cell(size.text()));
    for (const std::string& kernel : kernels) {
      const Result row = row_for(rows, kernel);
      add(row.accuracy ? number_cell(row.accuracy->mean_squared_error) : "");
      for (const std::optional<double> value : {time_in(row, 1e3), row.tflops(), row.gbps()}) {
        add(number_cell(value));
      }
    }
    if (named) add(text_cell(rows[0].tensor));
    text.back() = '\n';
  }
  return text;
}

std::string torchao_csv(Rows results, const std::string& kernel, const std::vector<bool>& fast_accum) {
  std::string text = ",fast_accum,name,M,K,N,ref_time_s,lowp_time_s,lowp_speedup\n";
  for (const Rows rows : by_case(results)) {
    const Result& first = rows[0];
    std::optional<double> reference = time_in(row_for(rows, "cublas/bf16"), 1e6);
    if (!reference) reference = time_in(row_for(rows, "lowmm/bf16"), 1e6);
    const std::optional<double> low = time_in(row_for(rows, kernel), 1e6);
    text += fmt::format("{},{},{},{},{},{},{},{},{}\n", first.case_index,
                        fast_accum.at(first.case_index) ? "True" : "False", text_cell(first.tensor),
                        first.shape.m, first.shape.k, first.shape.n, number_cell(reference), number_cell(low),
                        reference && low ? number_cell(*reference / *low) : "");
  }
  return text;
}

}  // namespace lowmm::bench
