// From the times of a model's layers to a recommendation.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "advise/layer_noise.hpp"
#include "model/architecture.hpp"
#include "report/result.hpp"

namespace lowmm::bench {

// One timed case, and how often a pass through the model meets it.
struct PassStep {
  int64_t tokens = 0;
  int64_t count = 0;
  int gemms = 1;
  bool quantized = true;  // false for the head, whose rows have the unquantized() kernels
};

// One provider's kernel at one token count.
struct Pass {
  int64_t tokens = 0;
  std::string provider{};
  std::string kernel{};
  bool is_reference = false;
  std::optional<double> us{};
  std::optional<double> speedup{};
  double weight_bytes = 0;
  double sqnr_db = 0;
  int portable_gemms = 0;
  int borrowed_gemms = 0;  // of steps that the vendor refused, counted with their BF16 time
  std::string why_untimed{};
  double us_p10 = 0;  // sums over the steps, as `us` is
  double us_p90 = 0;
  double noise = 0;  // see timing_noise()

  std::string name() const;
};

struct Advice {
  Architecture model;
  int ranks = 1;
  bool fused = false;
  std::vector<LayerNoise> layers{};  // empty if the accuracy is that of normal random weights
  std::vector<std::string> notes{};
  std::optional<double> least_sqnr_db{};
  std::vector<Pass> passes{};  // by token count, the fastest first

  // `steps` has an entry for each case of the results.
  void add_up(std::span<const Result> results, const std::vector<PassStep>& steps);

  // The fastest pass at this token count that is accurate enough, or a more accurate one that is nearly as
  // fast. Null if there is none, or if the timings are too noisy to choose.
  const Pass* best_at(int64_t tokens) const;
  std::string recommendation() const;
};

std::string advice_text(const Advice& advice);
std::string advice_json(const Advice& advice);

}  // namespace lowmm::bench
