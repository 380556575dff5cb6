#include "report/json.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <nlohmann/json.hpp>

#include "lowmm/registry.hpp"
#include "peers/nvml.hpp"

namespace lowmm::bench {
namespace {

using OrderedJson = nlohmann::ordered_json;

constexpr int kSchema = 1;

// A path or an argument need not be UTF-8.
std::string dump(const OrderedJson& value, int indent = -1) {
  return value.dump(indent, ' ', false, OrderedJson::error_handler_t::replace);
}

// What is unknown is left out. So is infinity, which JSON cannot hold.
void put(OrderedJson& object, const char* key, std::optional<double> value) {
  if (value && std::isfinite(*value)) object[key] = *value;
}

template <class T>
void put_known(OrderedJson& object, const char* key, const T& value) {
  if (value != T{}) object[key] = value;
}

void put_fields(OrderedJson& object, const Fields& fields) {
  for (const Field& field : fields)
    std::visit([&](const auto& held) { object[field.name] = held; }, field.value);
}

void put_method(OrderedJson& object, const TimingOptions& timing) {
  constexpr std::array kClocks{"wall_clock", "graph", "launches", "kernel_time"};
  object["cache"] = timing.warm_cache ? "warm" : "cold";
  object["timing"] = fmt::format("{}{}", kClocks.at(static_cast<size_t>(timing.clock)),
                                 timing.sustained_seconds > 0 ? "_sustained" : "");
  put_known(object, "sustained_seconds", timing.sustained_seconds);
  if (timing.repeats > 1) object["repeats"] = timing.repeats;
  put_known(object, "warmup_calls", timing.warmup_calls);
}

void put_timing(OrderedJson& row, const Timing& timing) {
  row["us"] = timing.us;
  row["us_p10"] = timing.us_p10;
  row["us_p90"] = timing.us_p90;
  row["samples"] = timing.samples;
  row["calls_per_sample"] = timing.calls_per_sample;
  row["calls"] = timing.calls;
  row["copies"] = timing.copies;
  put_known(row, "sm_mhz", timing.clocks.sm_mhz);
  put_known(row, "throttling", throttle_names(timing.clocks.throttle_reasons));
}

OrderedJson describe(const Result& result, const Peaks& peaks) {
  OrderedJson row;
  row["op"] = name(result.op);
  row["shape"] = result.shape_label();
  row["provider"] = result.provider;
  row["kernel"] = result.kernel;
  if (result.op != Op::quantize) {
    row["fast_accum"] = result.fast_accum;
    row["with_quantize"] = result.with_quantize;
  }
  put_fields(row, result.details);
  row["status"] = name(result.status);
  put_known(row, "reason", result.reason);
  row["plan"] = result.plan;
  row["forced_plan"] = result.forced_plan;
  if (result.timing) put_timing(row, *result.timing);
  put(row, "foreign_us", result.foreign_us);
  put(row, "beyond_us", result.beyond_us());
  put(row, "tflops", result.tflops());
  put(row, "gbps", result.gbps());
  put(row, "pct_peak", result.percent_of_peak(peaks));
  put(row, "speedup_over_peer", result.speedup_over_peer);
  put(row, "speedup_over_baseline", result.speedup_over_baseline);
  if (result.accuracy) {
    put(row, "kernel_error", result.accuracy->kernel_error);
    put(row, "sqnr_db", result.accuracy->sqnr_db);
    put(row, "sim", result.accuracy->mean_squared_error);
  }
  row["role"] = std::array{"ours", "peer", "baseline"}.at(static_cast<size_t>(result.role));
  row["b"] = result.shape.batch;
  row["m"] = result.shape.m;
  put_known(row, "n", result.shape.n);
  row["k"] = result.shape.k;
  if (!result.sizes.empty()) put_fields(row["sizes"], result.sizes);
  put_known(row, "name", result.tensor);
  put_known(row, "aliases", result.aliases);
  put_known(row, "flops", result.work.flops);
  put_known(row, "bytes", result.work.bytes);
  return row;
}

void put_clocks(OrderedJson& object, std::span<const Result> results) {
  Clocks lowest;
  int highest_sm_mhz = 0;
  for (const Result& result : results) {
    if (!result.timing || result.timing->clocks.sm_mhz == 0) continue;
    const Clocks& seen = result.timing->clocks;
    if (highest_sm_mhz == 0) lowest = seen;
    highest_sm_mhz = std::max(highest_sm_mhz, seen.sm_mhz);
    lowest = {std::min(lowest.sm_mhz, seen.sm_mhz), std::min(lowest.memory_mhz, seen.memory_mhz),
              lowest.throttle_reasons | seen.throttle_reasons};
  }
  if (highest_sm_mhz == 0) return;
  object["sm_mhz_lowest"] = lowest.sm_mhz;
  object["sm_mhz_highest"] = highest_sm_mhz;
  object["memory_mhz_lowest"] = lowest.memory_mhz;
  object["throttling"] = throttle_names(lowest.throttle_reasons);
}

OrderedJson describe(const Environment& environment, std::span<const Result> results) {
  const DeviceInfo& device = environment.device;
  const bool on_gpu = device.device.kind == Device::cuda;
  OrderedJson object;
  object["device"] = device.name;
  object["device_id"] = device_label(device.device);
  object["version"] = version();
  object["commit"] = build_commit();
  put_method(object, environment.timing);
  object["seed"] = environment.seed;
  object[on_gpu ? "sms" : "threads"] = device.processors;
  object["cache_bytes"] = device.cache_bytes;
  put_known(object, "compute_capability", device.compute_capability);
  put_known(object, "driver", device.driver);
  put_known(object, "cuda_driver", device.cuda_driver);
  put_known(object, "cuda_runtime", device.cuda_runtime);
  put_known(object, "peak_tflops_16bit", device.peaks.tflops_16bit);
  put_known(object, "peak_tflops_8bit", device.peaks.tflops_8bit);
  put_known(object, "peak_tflops_4bit", device.peaks.tflops_4bit);
  put_known(object, "peak_tflops_tf32", device.peaks.tflops_tf32);
  put_known(object, "peak_tflops_fp32", device.peaks.tflops_fp32);
  put_known(object, "peak_tops_int8", device.peaks.tops_int8);
  put_known(object, "peak_gbps", device.peaks.gbps);
  put_known(object, "power_limit_watts", device.power_limit_watts);
  put_known(object, "sm_mhz_limit", device.max_sm_mhz);
  put_clocks(object, results);
  object["peers"] = OrderedJson::object();
  if (!environment.peer.empty()) object["peers"][environment.peer] = environment.peer_version;
  put_known(object, "model", environment.model);
  object["command"] = environment.command;
  object["started"] = environment.started;
  return object;
}

}  // namespace

std::string json_string(const std::string& text) { return dump(text); }

std::string to_json(const Environment& environment, std::span<const Result> results, const Ending& ending) {
  constexpr std::array kOutcomes{"running", "complete", "interrupted", "failed"};
  std::string text =
      fmt::format("{{\"schema\": {},\n\"outcome\": \"{}\",\n", kSchema, kOutcomes.at(ending.outcome));
  if (!ending.message.empty()) text += fmt::format("\"message\": {},\n", dump(ending.message));
  text += fmt::format("\"seconds\": {:.1f},\n", now_us() * 1e-6);
  if (!ending.advice.empty()) text += fmt::format("\"advice\": {},\n", ending.advice);
  text += fmt::format("\"environment\": {},\n\"results\": [", dump(describe(environment, results), 2));
  for (const Result& result : results) {
    text += &result == results.data() ? "\n" : ",\n";
    text += dump(describe(result, environment.device.peaks));
  }
  return text + "\n]}\n";
}

}  // namespace lowmm::bench
