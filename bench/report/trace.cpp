#include "report/trace.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "report/json.hpp"

namespace lowmm::bench {
namespace {

constexpr size_t kSampleTrack = 1;

std::string title_event(const char* of, size_t track, const std::string& title) {
  return fmt::format(R"({{"ph": "M", "name": "{}_name", "pid": 1, "tid": {}, "args": {{"name": {}}}}})", of,
                     track, json_string(title));
}

std::string span_event(const Span& span, const char* category, size_t track, const Result& row) {
  return fmt::format(R"({{"ph": "X", "name": {}, "cat": "{}", "pid": 1, "tid": {}, "ts": {:.3f}, )"
                     R"("dur": {:.3f}, "args": {{"shape": {}, "kernel": {}, "plan": {}}}}})",
                     json_string(span.name), category, track, span.start_us, span.us,
                     json_string(row.shape_label()), json_string(row.provider + "/" + row.kernel),
                     json_string(row.plan));
}

}  // namespace

std::string to_trace(const Environment& environment, std::span<const Result> results) {
  const char* unit = environment.device.device.kind == Device::cpu ? "call" : "kernel";
  std::string text = R"({"displayTimeUnit": "ns", "traceEvents": [)";
  const auto add = [&text](const std::string& event) { text.append(",\n").append(event); };
  text += "\n" + title_event("process", 0, "lowmm on " + environment.device.name);
  add(title_event("thread", kSampleTrack, "timed samples"));
  size_t tracks = 0;
  for (const Result& row : results) {
    for (const Span& sample : row.traced_samples) add(span_event(sample, "sample", kSampleTrack, row));
    // A kernel may start before the last one ends, and spans on one track must nest.
    std::vector<double> ends;
    for (const Span& span : row.traced_kernels) {
      const size_t lane =
          std::ranges::find_if(ends, [&](double end) { return end + 0.002 < span.start_us; }) - ends.begin();
      ends.resize(std::max(ends.size(), lane + 1));
      ends[lane] = span.start_us + span.us;
      if (lane == tracks) add(title_event("thread", kSampleTrack + ++tracks, fmt::format("{}s", unit)));
      add(span_event(span, unit, kSampleTrack + 1 + lane, row));
    }
  }
  return text + "\n]}\n";
}

}  // namespace lowmm::bench
