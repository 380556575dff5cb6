#include "advise/advice.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "cases/selection.hpp"
#include "cases/words.hpp"
#include "ops/gemm_fixture.hpp"
#include "report/means.hpp"
#include "report/noise.hpp"

namespace lowmm::bench {
namespace {

// Times within this ratio count as a tie, which the more accurate kernel wins.
constexpr double kTie = 1.03;

using Rows = std::vector<const Result*>;

double weight_bytes(const Architecture& model, const Kernel& kernel) {
  double bytes = static_cast<double>(model.table_values) * bit_width(token_format(kernel).element) / 8;
  for (const LayerGemm& gemm : model.gemms) {
    const Format format = gemm.quantized ? kernel.w : token_format(kernel);
    bytes += static_cast<double>(stored_bytes(format, {gemm.n, gemm.k})) * static_cast<double>(gemm.count);
  }
  return bytes;
}

const Result* find_row(const Rows& rows, const std::function<bool(const Result&)>& wanted) {
  const auto found = std::ranges::find_if(rows, [&](const Result* row) { return wanted(*row); });
  return found == rows.end() ? nullptr : *found;
}

// The row that stands in where the vendor lacks a format: its baseline, or else BF16.
const Result* fallback_row(const Rows& rows) {
  const Result* baseline =
      find_row(rows, [](const Result& row) { return row.timing && row.role == Role::baseline; });
  if (baseline != nullptr) return baseline;
  return find_row(rows, [](const Result& row) { return row.timing && row.kernel == "bf16"; });
}

void add_step(Pass& pass, const Rows& rows, const PassStep& step, bool is_vendors) {
  const std::string kernel = step.quantized ? pass.kernel : unquantized(Kernel::parse(pass.kernel)).name();
  const Result* row = find_row(
      rows, [&](const Result& one) { return one.provider == pass.provider && one.kernel == kernel; });
  const bool refused = row == nullptr || row->status == Status::unsupported;
  if (const Result* fallback = is_vendors && refused ? fallback_row(rows) : nullptr) {
    pass.borrowed_gemms += step.gemms;
    row = fallback;
  }
  if (row == nullptr || !row->timing) {
    pass.why_untimed = row == nullptr
                           ? "it lacks one of the GEMMs"
                           : fmt::format("{} at {}: {}", name(row->status), row->shape_label(), row->reason);
    return;
  }
  pass.us = pass.us.value_or(0) + row->timing->us * static_cast<double>(step.count);
  pass.us_p10 += row->timing->us_p10 * static_cast<double>(step.count);
  pass.us_p90 += row->timing->us_p90 * static_cast<double>(step.count);
  for (const std::string& plan : split(row->plan, '|')) {
    if (plan.find("portable") != std::string::npos) ++pass.portable_gemms;
  }
}

double sqnr_of(const Result& kind, std::span<const Result> results, const std::vector<LayerNoise>& layers) {
  MeanNoise noise;
  for (const LayerNoise& layer : layers) noise.add(layer.sqnr_db.at(kind.kernel));
  for (const Result& row : layers.empty() ? results : results.first(0)) {
    if (row.kernel == kind.kernel && row.timing && row.accuracy) noise.add(row.accuracy->sqnr_db);
  }
  return noise.count == 0 ? 0 : noise.sqnr_db();
}

// A row of each provider's kernel. The first is the reference: the vendor's baseline, or else our BF16.
Rows distinct_kernels(std::span<const Result> results) {
  Rows kinds;
  for (const Result& row : results) {
    const auto same = [&](const Result& kind) {
      return kind.provider == row.provider && kind.kernel == row.kernel;
    };
    if (find_row(kinds, same) == nullptr) kinds.push_back(&row);
  }
  std::ranges::stable_sort(kinds, {}, [](const Result* row) {
    return std::pair(row->role != Role::baseline, row->kernel != "bf16");
  });
  return kinds;
}

bool is_eligible(const Pass& pass, const Advice& advice) {
  return pass.us && (!advice.least_sqnr_db || pass.sqnr_db >= *advice.least_sqnr_db);
}

struct Candidate {
  const Pass* pass;
  double us;
};

const Pass* winner(const std::vector<Candidate>& candidates) {
  if (candidates.empty()) return nullptr;
  const Candidate& fastest = *std::ranges::min_element(candidates, {}, &Candidate::us);
  const Pass* best = fastest.pass;
  for (const auto& [pass, us] : candidates) {
    if (us <= fastest.us * kTie && pass->sqnr_db > best->sqnr_db + 1) best = pass;
  }
  return best;
}

std::vector<Candidate> candidates_at(const Advice& advice, int64_t tokens) {
  std::vector<Candidate> candidates;
  for (const Pass& pass : advice.passes) {
    if (pass.tokens == tokens && is_eligible(pass, advice))
      candidates.push_back({&pass, pass.us.value_or(0)});
  }
  return candidates;
}

// The noise that puts the choice at this token count in doubt: the winner's own, or that of a rival which may
// be faster. Empty if the choice is safe.
std::optional<double> doubtful_noise(const Advice& advice, int64_t tokens) {
  const std::vector<Candidate> candidates = candidates_at(advice, tokens);
  const Pass* best = winner(candidates);
  if (best == nullptr) return std::nullopt;
  for (const auto& [pass, us] : candidates) {  // the winner is among them
    if (too_noisy(best->noise, pass->noise) &&
        !clearly_slower(us, best->us.value_or(0), best->noise + pass->noise)) {
      return std::max(best->noise, pass->noise);
    }
  }
  return std::nullopt;
}

// The best kernel by the geometric mean of its times, among those that serve every token count.
const Pass* best_overall(const Advice& advice, size_t token_counts) {
  std::map<std::string, std::pair<const Pass*, GeometricMean>> means;
  for (const Pass& pass : advice.passes) {
    if (!is_eligible(pass, advice)) continue;
    means[pass.name()].first = &pass;
    means[pass.name()].second.add(pass.us);
  }
  std::vector<Candidate> candidates;
  for (const auto& [name, entry] : means) {
    const auto& [pass, mean] = entry;
    if (std::cmp_equal(mean.count, token_counts)) candidates.push_back({pass, mean.value().value_or(0)});
  }
  return winner(candidates);
}

std::string in_words(const std::vector<std::string>& items) {
  if (items.size() < 2) return names_of(items);
  return names_of(std::span(items).first(items.size() - 1)) + " and " + items.back();
}

// As "1 and 16 tokens".
std::string tokens_in_words(const std::vector<int64_t>& tokens) {
  std::vector<std::string> counts;
  counts.reserve(tokens.size());
  for (const int64_t count : tokens) counts.push_back(std::to_string(count));
  return in_words(counts) + (tokens.back() == 1 ? " token" : " tokens");
}

// Why no kernel is recommended at some token counts. Empty if noise withholds none.
std::string why_withheld(const Advice& advice, const std::vector<int64_t>& all_tokens) {
  std::vector<int64_t> noisy_tokens;
  double worst = 0;
  for (const int64_t tokens : all_tokens) {
    if (const std::optional<double> noise = doubtful_noise(advice, tokens)) {
      noisy_tokens.push_back(tokens);
      worst = std::max(worst, *noise);
    }
  }
  if (noisy_tokens.empty()) return "";
  return fmt::format(
      "None at {}: the timings are too noisy, with a p90 of {:.2f} times the p10. Repeat the run on a quiet "
      "machine.",
      tokens_in_words(noisy_tokens), 1 + worst);
}

// The speed-up of `kernel` over `over` at the token counts, as "1.50x to 2.00x". Empty unless both were
// timed.
std::string speedup_range(const Advice& advice, const std::string& kernel, const std::string& over,
                          const std::vector<int64_t>& tokens) {
  std::map<std::pair<std::string, int64_t>, double> times;
  for (const Pass& pass : advice.passes) times[{pass.name(), pass.tokens}] = pass.us.value_or(0);
  std::vector<double> speedups;
  for (const int64_t count : tokens) {
    const double us = times[{kernel, count}];
    if (const double other_us = times[{over, count}]; us > 0 && other_us > 0)
      speedups.push_back(other_us / us);
  }
  if (speedups.empty()) return "";
  const auto [least, most] = std::ranges::minmax(speedups);
  return most - least < 0.01 ? fmt::format("{:.2f}x", least) : fmt::format("{:.2f}x to {:.2f}x", least, most);
}

// The speed-up, memory and accuracy of `chosen` at the token counts, in words.
std::string merits(const Advice& advice, const Pass& chosen, const std::vector<int64_t>& tokens) {
  const Pass* reference = &*std::ranges::find_if(advice.passes, &Pass::is_reference);
  const std::string accuracy =
      std::isinf(chosen.sqnr_db) ? "exact" : fmt::format("SQNR {:.1f} dB", chosen.sqnr_db);
  if (chosen.is_reference) return "nothing else pays there, " + accuracy;
  // MoE: compare with our BF16, because the vendor's loop over experts would credit the format with the gain
  // of a grouped GEMM.
  const auto our_bf16 = std::ranges::find(advice.passes, "bf16", &Pass::name);
  if (advice.model.experts && our_bf16 != advice.passes.end() && chosen.name() != "bf16")
    reference = &*our_bf16;
  std::string speed = speedup_range(advice, chosen.name(), reference->name(), tokens);
  if (!speed.empty()) speed += " the speed of " + reference->name() + ", ";
  return fmt::format("{}{:.0f}% of {} weights' memory, {}", speed,
                     100 * chosen.weight_bytes / reference->weight_bytes,
                     speed.empty() ? reference->name() + "'s" : "its", accuracy);
}

}  // namespace

std::string Pass::name() const { return provider == kOurProvider ? kernel : provider + "/" + kernel; }

void Advice::add_up(std::span<const Result> results, const std::vector<PassStep>& steps) {
  std::vector<Rows> cases(steps.size());
  for (const Result& row : results) cases.at(row.case_index).push_back(&row);
  std::map<int64_t, std::vector<size_t>> cases_by_tokens;
  for (size_t i = 0; i < steps.size(); ++i) cases_by_tokens[steps[i].tokens].push_back(i);

  std::vector<Result> quantized;
  std::ranges::copy_if(results, std::back_inserter(quantized),
                       [&](const Result& row) { return steps[row.case_index].quantized; });
  const Rows kinds = distinct_kernels(quantized);
  const double noise = run_noise(spreads_of(results));
  for (const auto& [tokens, indices] : cases_by_tokens) {
    const auto first = std::ssize(passes);
    for (const Result* kind : kinds) {
      Pass& pass = passes.emplace_back(Pass{.tokens = tokens,
                                            .provider = kind->provider,
                                            .kernel = kind->kernel,
                                            .is_reference = kind == kinds.front(),
                                            .weight_bytes = weight_bytes(model, Kernel::parse(kind->kernel)),
                                            .sqnr_db = sqnr_of(*kind, quantized, layers)});
      int quantized_gemms = 0;
      for (const size_t i : indices) {
        add_step(pass, cases[i], steps[i], kind->role != Role::ours);
        if (steps[i].quantized) quantized_gemms += steps[i].gemms;
      }
      if (pass.borrowed_gemms == quantized_gemms) pass.why_untimed = "unsupported here";
      if (!pass.why_untimed.empty()) pass.us.reset();
      pass.noise = timing_noise(spread(pass.us_p10, pass.us_p90), noise);
      const std::optional<double> reference_us = passes[first].us;
      if (pass.us && reference_us) pass.speedup = *reference_us / *pass.us;
    }
    std::ranges::stable_sort(passes.begin() + first, passes.end(), {},
                             [](const Pass& pass) { return pass.us.value_or(HUGE_VAL); });
  }
}

const Pass* Advice::best_at(int64_t tokens) const {
  return doubtful_noise(*this, tokens) ? nullptr : winner(candidates_at(*this, tokens));
}

std::string Advice::recommendation() const {
  std::vector<int64_t> all_tokens;
  for (const Pass& pass : passes) add_once(all_tokens, pass.tokens);
  std::vector<std::pair<const Pass*, std::vector<int64_t>>> choices;
  for (const int64_t tokens : all_tokens) {
    const Pass* best = best_at(tokens);
    if (best == nullptr) continue;
    auto choice = std::ranges::find(choices, best->name(), [](const auto& one) { return one.first->name(); });
    if (choice == choices.end()) choice = choices.insert(choice, {best, {}});
    choice->second.push_back(tokens);
  }
  std::string withheld = why_withheld(*this, all_tokens);
  if (choices.empty()) {
    if (!withheld.empty()) return withheld;
    return least_sqnr_db ? fmt::format("None: no kernel that was timed reaches {:g} dB.", *least_sqnr_db)
                         : "None: no kernel could be timed on every GEMM.";
  }
  std::vector<std::string> clauses;
  clauses.reserve(choices.size());
  for (const auto& [pass, tokens] : choices) {
    clauses.push_back(
        fmt::format("{} at {} ({})", pass->name(), tokens_in_words(tokens), merits(*this, *pass, tokens)));
  }
  std::string text = "Use " + in_words(clauses) + ".";
  if (!withheld.empty()) return text + " " + withheld;
  if (const Pass* overall = choices.size() > 1 ? best_overall(*this, all_tokens.size()) : nullptr) {
    text += fmt::format(" If one must serve all sizes, take {}", overall->name());
    text += overall->is_reference ? "." : fmt::format(" ({}).", merits(*this, *overall, all_tokens));
  }
  return text;
}

}  // namespace lowmm::bench
