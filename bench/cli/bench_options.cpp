#include "cli/bench_options.hpp"

#include <climits>

#include "cases/words.hpp"
#include "errors.hpp"

namespace lowmm::bench {
namespace {

// As Python's Fire takes it. The flag alone is true.
bool parse_truth(const std::string& text, const std::string& flag) {
  const std::string word = lower_case(text);
  if (word.empty() || word == "true" || word == "1") return true;
  if (word == "false" || word == "0") return false;
  throw BadInput(flag + ": '" + text + "' is neither True nor False");
}

double parse_seconds(const std::string& text) {
  const double seconds = text.empty() ? 3 : parse_number(text, "--sustained");
  if (seconds <= 0 || seconds > 3600) throw BadInput("--sustained: " + text + " is not between 0 and 3600 s");
  return seconds;
}

}  // namespace

void add_device_flags(Flags& flags, BenchOptions& options) {
  flags.group("Device and kernels");
  flags.text("--device", options.device, "NAME", "auto (the GPU if there is one), cpu or cuda[:N]");
  flags.count("--threads", options.threads, 1, 4096, "CPU threads; all cores by default");
  flags.list("--kernels", options.kernels, "NAME,...",
             "Names from `lowmm list`, or all. A prefix such as lowmm/ or\ncublas/ picks one provider");
  flags.count("--seed", options.seed, 0, INT_MAX, "Draw other random inputs; 0 by default");
}

void add_gemm_flags(Flags& flags, BenchOptions& options) {
  flags.list("--plan", options.plans, "TEXT", "A plan to force, auto, all or all:N; may be repeated");
  flags.toggle("--bench-quantize", options.with_quantize, "Include quantizing the activations in the time");
  flags.toggle("--disable-fast-accum", options.disable_fast_accum, "Keep FP8 accumulation in full precision");
  flags.ignored("--enable-amd-env-vars", "lowmm does not run on AMD GPUs");
  flags.ignored("--torch-compile", "no kernel here is called through PyTorch");
}

void add_timing_flags(Flags& flags, BenchOptions& options) {
  TimingOptions& timing = options.timing;
  flags.group("Timing");
  flags.toggle("--cuda-graph", options.cuda_graph, "Replay a CUDA graph: the default");
  flags.toggle("--no-cuda-graph", options.cuda_graph, "Plain launches, their cost included", false);
  flags.add({"--use-gpu-kernel-time", "[True|False]", "Kernel time alone, from CUPTI", Flag::optional_value,
             [&options](const std::string& text) {
               options.kernel_time = parse_truth(text, "--use_gpu_kernel_time");
             }});
  flags.toggle("--use-rotating-buffer-bench", timing.warm_cache,
               "Rotate operands past the cache: the default", false);
  flags.toggle("--rotating-buffer", timing.warm_cache, "The same", false);
  flags.toggle("--warm-cache", timing.warm_cache, "Let the operands stay in the cache");
  flags.toggle("--no-rotating-buffer", timing.warm_cache, "The same");
  flags.add({"--sustained", "[SECONDS]", "Run each row without a rest, for 3 s by default",
             Flag::optional_value,
             [&timing](const std::string& text) { timing.sustained_seconds = parse_seconds(text); }});
  flags.count("--num-iters", timing.repeats, 0, 100'000, "Repeats of the whole measurement");
  flags.count("--warmup", timing.warmup_calls, 0, INT_MAX, "At least this many untimed calls before one");
  flags.count("--iters", timing.least_calls, 1, INT_MAX, "At least this many timed calls within one");
  flags.count("--rep-ms", timing.least_ms, 1, 3'600'000, "At least this many timed milliseconds within one");
  flags.count("--samples", timing.samples, 1, 100'000,
              "Samples within one; by default 11, or fewer of a slow kernel");
}

void add_record_flags(Flags& flags, BenchOptions& options) {
  flags.group("Output");
  flags.toggle("--dry-run", options.dry_run, "Print what would be timed, and stop");
  flags.text("--json", options.json, "FILE", "Write the full record there");
}

void add_export_flags(Flags& flags, BenchOptions& options) {
  flags.toggle("--export-csv", options.export_csv, "Write a CSV file with a row for each shape");
  flags.toggle("--plot", options.plot, "Write charts as SVG, and as PNG if rsvg-convert is installed");
  flags.toggle("--trace", options.timing.trace, "Write a trace that Perfetto opens");
  flags.text("--output-dir", options.output_dir, "FOLDER",
             "For those three; the temporary folder by default");
}

}  // namespace lowmm::bench
