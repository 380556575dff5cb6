#include "report/record.hpp"

#include <fmt/core.h>

#include <array>
#include <cmath>
#include <cstdlib>
#include <nlohmann/json.hpp>

#include "cases/words.hpp"
#include "errors.hpp"
#include "model/input_file.hpp"

namespace lowmm::bench {
namespace {

using Json = nlohmann::json;

constexpr double kLargestFigure = 1e30;

std::string as_text(const Json& value) {
  if (value.is_string()) return value.get<std::string>();
  if (value.is_number_float()) return fmt::format("{:g}", value.get<double>());
  if (!value.is_structured()) return value.dump();
  std::string text;
  for (const auto& [key, item] : value.items()) {
    text.append(text.empty() ? "" : " ").append(value.is_object() ? key + " " : "").append(as_text(item));
  }
  return text;
}

// One object of the record. Null counts as left out.
class Entry {
 public:
  Entry(const Json& object, std::string where) : object_(object), where_(std::move(where)) {
    if (!object.is_object()) throw BadInput(where_ + ": is not an object");
  }

  const Json* find(const char* key) const {
    const auto found = object_.find(key);
    return found == object_.end() || found->is_null() ? nullptr : &*found;
  }

  [[noreturn]] void refuse(const char* key, const char* cause) const {
    throw BadInput(fmt::format("{}: its {} {}", where_, key, cause));
  }

  std::string text(const char* key, bool required = false) const {
    const Json* value = find(key);
    if (value == nullptr && required) refuse(key, "is missing");
    if (value != nullptr && !value->is_string()) refuse(key, "is not text");
    return value == nullptr ? "" : value->get<std::string>();
  }

  bool flag(const char* key) const {
    const Json* value = find(key);
    if (value != nullptr && !value->is_boolean()) refuse(key, "is neither true nor false");
    return value != nullptr && value->get<bool>();
  }

  std::optional<double> number(const char* key) const {
    const Json* value = find(key);
    if (value == nullptr) return std::nullopt;
    if (!value->is_number()) refuse(key, "is not a number");
    if (std::abs(value->get<double>()) > kLargestFigure) refuse(key, "is absurdly large");
    return value->get<double>();
  }

  const Json& list(const char* key) const {
    static const Json kEmpty = Json::array();
    const Json* value = find(key);
    if (value != nullptr && !value->is_array()) refuse(key, "is not a list");
    return value == nullptr ? kEmpty : *value;
  }

  // 0 stands for a figure that is unknown.
  std::optional<double> positive(const char* key) const {
    const std::optional<double> value = number(key);
    if (value < 0.0 && value) refuse(key, "is negative");
    return value > 1 / kLargestFigure ? value : std::nullopt;
  }

 private:
  const Json& object_;
  std::string where_;
};

Role role_of(const Entry& entry, const StoredRow& row) {
  const std::string role = entry.text("role");
  if (role == "baseline") return Role::baseline;
  if (!role.empty()) return role == "ours" ? Role::ours : Role::peer;
  if (row.provider == "lowmm" || row.provider == "portable" || row.provider == "naive") return Role::ours;
  return row.kernel == (row.provider == "onednn" ? "fp32" : "bf16") ? Role::baseline : Role::peer;
}

// In a label, M follows any batch or prefix, as in 4bx16x64x128, 8g_16x64x128 and 32e_top4_16x64x128.
void find_tokens(const Entry& entry, StoredRow& row) {
  const std::string& label = row.shape;
  const size_t batch = label.find("bx");
  const size_t end = label.find('x', batch == std::string::npos ? 0 : batch + 2);
  const size_t start = end == 0 ? 0 : label.find_last_of("x_", end - 1) + 1;
  const bool is_count = end != std::string::npos && end > start && end - start < 19 &&
                        label.find_first_not_of("0123456789", start) == end;
  if (row.op != "conv" && is_count) {
    row.m = std::strtod(label.substr(start, end - start).c_str(), nullptr);
    if (row.m > 0) row.family = label.substr(0, start) + "M" + label.substr(end);
  } else {
    row.m = entry.positive("m").value_or(0);
  }
}

StoredRow read_row(const Entry& entry) {
  StoredRow row;
  row.op = entry.text("op", true);
  row.shape = entry.text("shape", true);
  row.provider = entry.text("provider", true);
  row.kernel = entry.text("kernel", true);
  row.status = entry.text("status", true);
  row.name = entry.text("name");
  if (row.name == row.shape) row.name.clear();  // a convolution's name is its label
  row.plan = entry.text("plan");
  row.forced_plan = entry.flag("forced_plan");
  row.reason = entry.text("reason");
  row.role = role_of(entry, row);
  find_tokens(entry, row);
  for (const char* key : {"fast_accum", "with_quantize", "uneven", "unfused", "foreign"}) {
    if (entry.flag(key)) row.settings.emplace_back(key);
  }
  for (const char* key : {"group_layout", "layout", "fp4_block_size", "fused"}) {
    if (const Json* value = entry.find(key))
      row.settings.push_back(fmt::format("{}={}", key, as_text(*value)));
  }
  row.kernel_error = entry.positive("kernel_error");
  row.sqnr_db = entry.number("sqnr_db");
  if (row.status != "ok") return row;
  if (entry.find("us") == nullptr) entry.refuse("us", "is missing, though its status is ok");
  row.us = entry.positive("us");
  if (!row.us) return row;
  row.us_p10 = entry.positive("us_p10");
  row.us_p90 = entry.positive("us_p90");
  row.tflops = entry.positive("tflops");
  row.gbps = entry.positive("gbps");
  row.pct_peak = entry.positive("pct_peak");
  row.over_peer = entry.positive("speedup_over_peer");
  row.over_baseline = entry.positive("speedup_over_baseline");
  return row;
}

// A record need not hold its speed-ups, and one of a run that was killed lacks the last.
void derive_speedups(std::vector<StoredRow>& rows) {
  std::map<std::array<std::string_view, 3>, double> vendor_us;  // a baseline also under no kernel's name
  for (const StoredRow& row : rows) {
    if (row.role == Role::ours || !row.us) continue;
    vendor_us[{row.op, row.shape, row.kernel}] = *row.us;
    if (row.role == Role::baseline) vendor_us[{row.op, row.shape, ""}] = *row.us;
  }
  for (StoredRow& row : rows) {
    if (!row.us || row.over_peer || row.over_baseline || row.role == Role::baseline) continue;
    const auto over = [&, us = *row.us](std::string_view kernel) {
      const auto found = vendor_us.find({row.op, row.shape, kernel});
      return found == vendor_us.end() ? std::nullopt : std::optional(found->second / us);
    };
    row.over_baseline = over("");
    if (row.role == Role::ours) row.over_peer = over(row.kernel);
  }
}

StoredPass read_pass(const Entry& entry) {
  return {.tokens = entry.positive("tokens").value_or(0),
          .provider = entry.text("provider"),
          .kernel = entry.text("kernel"),
          .us = entry.positive("us"),
          .speedup = entry.positive("speedup"),
          .weight_bytes = entry.positive("weight_bytes"),
          .sqnr_db = entry.number("sqnr_db"),
          .remarks = entry.text(entry.find("remarks") != nullptr ? "remarks" : "reason"),
          .recommended = entry.flag("recommended")};
}

void read_advice(const Entry& advice, StoredRun& run) {
  if (const Json* text = advice.find("recommendation")) run.environment["recommendation"] = as_text(*text);
  for (const Json& pass : advice.list("passes"))
    run.passes.push_back(read_pass({pass, fmt::format("{}, pass {}", run.file, run.passes.size() + 1)}));
  for (const Json& note : advice.list("notes")) run.advice_notes.push_back(as_text(note));
  if (const Json& parts = advice.list("left_out"); !parts.empty())
    run.advice_notes.push_back("Left out: " + names_of(parts, as_text) + ".");
}

const Json& member(const Json& record, const char* key, const std::string& file) {
  const auto found = record.find(key);
  if (found == record.end()) {
    throw BadInput(fmt::format("{}: has no \"{}\", so it is not a record from --json", file, key));
  }
  return *found;
}

}  // namespace

std::string StoredRun::fact(const std::string& key) const {
  const auto found = environment.find(key);
  return found == environment.end() ? "" : found->second;
}

StoredRun read_run(std::string_view text, const std::string& file) {
  const Json record = parse_json_object(text, file, /*limited=*/false);
  if (const Json& schema = member(record, "schema", file); schema != 1) {
    throw BadInput(fmt::format("{}: has the schema {}, and this version of lowmm reads 1", file,
                               schema.dump().substr(0, 40)));
  }
  const Json& facts = member(record, "environment", file);
  const Entry environment(facts, file + ", environment");
  const auto peak = [&](const char* key) { return environment.positive(key).value_or(0); };
  StoredRun run{file,
                {},
                {.tflops_16bit = peak("peak_tflops_16bit"),
                 .tflops_8bit = peak("peak_tflops_8bit"),
                 .gbps = peak("peak_gbps"),
                 .tflops_4bit = peak("peak_tflops_4bit")},
                {}};
  for (const auto& [key, value] : facts.items()) run.environment[key] = as_text(value);
  for (const char* key : {"outcome", "message"}) {
    if (record.contains(key)) run.environment[key] = as_text(record[key]);
  }
  if (const Json* advice = Entry(record, file).find("advice")) read_advice({*advice, file + ", advice"}, run);
  const Json& results = member(record, "results", file);
  if (!results.is_array()) throw BadInput(file + ": its results are not a list");
  run.rows.reserve(results.size());
  for (const Json& result : results) {
    run.rows.push_back(read_row({result, fmt::format("{}, result {}", file, run.rows.size() + 1)}));
  }
  derive_speedups(run.rows);
  return run;
}

StoredRun open_run(const std::string& path) { return read_run(MappedFile::open(path).bytes, path); }

}  // namespace lowmm::bench
