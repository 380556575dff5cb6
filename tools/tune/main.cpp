#include <fmt/core.h>

#include <algorithm>
#include <cstdio>
#include <exception>
#include <fstream>
#include <iterator>
#include <sstream>
#include <string_view>

#include "cases/shapes.hpp"
#include "cuda/cuda.hpp"
#include "errors.hpp"
#include "lowmm/context.hpp"
#include "tune/fit.hpp"
#include "tune/measure.hpp"
#include "tune/score.hpp"

namespace lowmm::tune {
namespace {

constexpr int kIterations = 80;
constexpr int64_t kMostCases = 100000;
constexpr std::string_view kUsage =
    R"(usage: lowmm_tune sweep COUNT SEED [KIND]  times the plans of random cases on the GPU, and prints the sweep
       lowmm_tune sweep CASES              the same for a file with a case on each line
       lowmm_tune score SWEEP...           how far this build's planner is behind the fastest timed plans
       lowmm_tune fit HEADER SWEEP...      rewrites the constants in HEADER, which is src/plan/costs.hpp)";

std::string text_of(const std::string& path) {
  std::ifstream file(path);
  if (!file) throw bench::BadInput("cannot read " + path);
  return {std::istreambuf_iterator<char>(file), {}};
}

std::vector<Problem> problems_in(std::span<char* const> paths) {
  std::vector<Problem> problems;
  for (const char* path : paths)
    std::ranges::move(problems_of(parse_sweep(text_of(path), path)), std::back_inserter(problems));
  if (problems.empty()) throw bench::BadInput("this planner lists no two plans of any GEMM in the sweeps");
  return problems;
}

std::vector<Case> cases_for(std::span<char* const> words) {
  if (words.size() == 1) return parse_cases(text_of(words[0]), words[0]);
  const int64_t count = bench::parse_size(words[0], "COUNT");
  if (count > kMostCases) throw bench::BadInput(fmt::format("COUNT may be at most {}", kMostCases));
  return draw_cases(static_cast<int>(count), bench::parse_size(words[1], "SEED", 0),
                    words.size() > 2 ? std::optional(Case::kind_named(words[2])) : std::nullopt);
}

std::unique_ptr<bench::Machine> open_gpu() {
  const std::string reason = why_unavailable({Device::cuda});
#ifdef LOWMM_BENCH_CUDA
  if (reason.empty()) return bench::open_cuda(0);
#endif
  throw bench::BadInput("a sweep needs a GPU: " + reason);
}

void sweep(const std::vector<Case>& cases) {
  const std::unique_ptr<bench::Machine> machine = open_gpu();
  const planning::DeviceModel device = cuda::device_model(0, 0);
  if (!device.has(planning::BackendId::hopper)) throw bench::BadInput("a sweep needs a Hopper GPU");
  fmt::print("{}", line_for(device, machine->info().name));
  for (const Case& one : cases) {
    for (int part = 0; part < one.parts(); ++part) {
      if (const TimedPart timed = measure(one, part, *machine, device); timed.timings.size() > 1)
        fmt::print("{}", line_for(timed));
      if (std::fflush(stdout) != 0) throw std::runtime_error("cannot write the sweep");
    }
  }
}

void refit(const std::string& header, std::span<char* const> sweeps) {
  const std::string text = with_values(text_of(header), planning::kCosts);
  const std::string fitted = with_values(text, fit(problems_in(sweeps), planning::kCosts, kIterations));
  if (!(std::ofstream(header) << fitted << std::flush)) throw std::runtime_error("cannot write " + header);
  fmt::print("{}\n", fitted == text ? "the fit changes no constant" : "rewrote " + header + "; build again");
}

void run(std::span<char* const> words) {
  const std::string_view command = words.size() < 2 ? "" : words[0];
  if (command == "sweep" && words.size() <= 4) {
    sweep(cases_for(words.subspan(1)));
  } else if (command == "score") {
    const std::vector<Problem> problems = problems_in(words.subspan(1));
    fmt::print("{}\n{}", score_table(problems), idle_kernels(problems));
  } else if (command == "fit" && words.size() > 2) {
    refit(words[1], words.subspan(2));
  } else {
    throw bench::BadInput(std::string(kUsage));
  }
}

}  // namespace
}  // namespace lowmm::tune

int main(int argc, char** argv) {
  try {
    lowmm::tune::run({argv + 1, argv + argc});
    return lowmm::bench::kDone;
  } catch (const std::exception& error) {
    fmt::print(stderr, "{}\n", error.what());
    return lowmm::bench::status_for(error);
  }
}
