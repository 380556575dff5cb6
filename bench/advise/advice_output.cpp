#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "advise/advice.hpp"
#include "cases/words.hpp"
#include "report/table.hpp"

namespace lowmm::bench {
namespace {

using Cells = std::vector<std::string>;
using Json = nlohmann::ordered_json;

constexpr size_t kWorstLayers = 3;

// `alignments` has an 'l' or an 'r' for each column. Further columns are right-aligned.
std::string aligned(const std::vector<Cells>& rows, std::string_view alignments) {
  std::vector<size_t> widths;
  for (const Cells& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  std::string text;
  for (const Cells& row : rows) {
    std::string line;
    for (size_t i = 0; i < row.size(); ++i) {
      const std::string padding(widths[i] - row[i].size(), ' ');
      line += (i < alignments.size() && alignments[i] == 'l' ? row[i] + padding : padding + row[i]) + "  ";
    }
    text += printable(line.erase(line.find_last_not_of(' ') + 1)) + "\n";
  }
  return text;
}

std::string decibels(double sqnr_db) {
  return std::isinf(sqnr_db) ? "exact" : fmt::format("{:.1f}", sqnr_db);
}

std::string gemms(int count) { return fmt::format("{} GEMM{}", count, count == 1 ? "" : "s"); }

std::string remarks(const Advice& advice, const Pass& pass) {
  if (!pass.us) return pass.why_untimed;
  Cells notes;
  if (advice.best_at(pass.tokens) == &pass) notes.emplace_back("best");
  if (advice.least_sqnr_db > pass.sqnr_db) notes.emplace_back("below --min-sqnr");
  if (pass.portable_gemms > 0) notes.push_back("portable path for " + gemms(pass.portable_gemms));
  if (pass.borrowed_gemms > 0)
    notes.push_back(gemms(pass.borrowed_gemms) + " unsupported, and counted in BF16");
  return names_of(notes);
}

std::string pass_table(const Advice& advice) {
  const auto reference = std::ranges::find_if(advice.passes, &Pass::is_reference);
  if (reference == advice.passes.end()) return "";
  std::vector<Cells> rows{
      {"tokens", "kernel", "provider", "pass ms", "vs " + reference->name(), "weights GB", "SQNR dB"}};
  int64_t tokens = 0;
  for (const Pass& pass : advice.passes) {
    if (std::exchange(tokens, pass.tokens) != pass.tokens) rows.emplace_back();
    rows.push_back(
        {std::to_string(pass.tokens), pass.kernel, pass.provider, pass.us ? figure(*pass.us * 1e-3) : "",
         pass.speedup ? fmt::format("{:.2f}x", *pass.speedup) : "", figure(pass.weight_bytes * 1e-9),
         pass.us ? decibels(pass.sqnr_db) : "", remarks(advice, pass)});
  }
  return aligned(rows, "rllrrrrl");
}

// The mean noise by kind of layer, and then by kernel.
std::map<std::string, std::map<std::string, MeanNoise>> noise_by_kind(const Advice& advice) {
  std::map<std::string, std::map<std::string, MeanNoise>> kinds;
  for (const LayerNoise& layer : advice.layers) {
    for (const auto& [kernel, sqnr_db] : layer.sqnr_db) kinds[layer.kind][kernel].add(sqnr_db);
  }
  return kinds;
}

std::vector<std::pair<double, std::string>> worst_layers(const Advice& advice, const std::string& kernel) {
  std::vector<std::pair<double, std::string>> layers;
  layers.reserve(advice.layers.size());
  for (const LayerNoise& layer : advice.layers) layers.emplace_back(layer.sqnr_db.at(kernel), layer.name);
  std::ranges::sort(layers);
  layers.resize(std::min(layers.size(), kWorstLayers));
  return layers;
}

std::string accuracy_text(const Advice& advice) {
  if (advice.layers.empty()) {
    return "SQNR is that of normal random weights and activations. To measure the model's own, give a folder "
           "with its\n"
           "unquantized safetensors files.\n";
  }
  std::vector<Cells> kinds{{"kind of layer", "matrices"}};
  std::vector<Cells> worst;
  for (const auto& [kernel, unused] : advice.layers.front().sqnr_db) {
    kinds.front().push_back(kernel);
    if (!Kernel::parse(kernel).w.scaled) continue;
    worst.push_back({kernel, names_of(worst_layers(advice, kernel), [](const auto& layer) {
                       return fmt::format("{} ({})", layer.second, decibels(layer.first));
                     })});
  }
  for (const auto& [kind, noises] : noise_by_kind(advice)) {
    Cells& row = kinds.emplace_back(Cells{kind, std::to_string(noises.begin()->second.count)});
    for (const auto& [kernel, noise] : noises) row.push_back(decibels(noise.sqnr_db()));
  }
  return "SQNR in dB of each GEMM, on sampled rows of the model's own weights, with round to nearest and "
         "normal\n"
         "activations. Calibration would do better, and the outliers of real activations worse.\n\n" +
         aligned(kinds, "l") + (worst.empty() ? "" : "\nThe worst layers:\n" + aligned(worst, "ll"));
}

Cells left_out(const Advice& advice) {
  Cells parts{"attention or recurrence itself", "RoPE", "biases", "the embedding's look-up"};
  if (advice.ranks > 1) parts.emplace_back("communication between ranks");
  parts.insert(parts.end(), advice.model.left_out.begin(), advice.model.left_out.end());
  return parts;
}

Json describe(const Advice& advice, const Pass& pass) {
  Json row{{"tokens", pass.tokens}, {"provider", pass.provider}, {"kernel", pass.kernel}};
  if (pass.us) row["us"] = *pass.us;
  if (!pass.us) row["reason"] = pass.why_untimed;
  if (pass.speedup) row["speedup"] = *pass.speedup;
  row["weight_bytes"] = pass.weight_bytes;
  if (pass.us && std::isfinite(pass.sqnr_db)) row["sqnr_db"] = pass.sqnr_db;
  row["portable_products"] = pass.portable_gemms;
  row["products_in_bf16"] = pass.borrowed_gemms;
  row["remarks"] = remarks(advice, pass);
  row["recommended"] = advice.best_at(pass.tokens) == &pass;
  return row;
}

}  // namespace

std::string advice_text(const Advice& advice) {
  const Architecture& model = advice.model;
  std::string text = printable(fmt::format("{}: {:.3g} billion parameters",
                                           model.model_type.empty() ? "model" : model.model_type,
                                           static_cast<double>(model.parameters()) * 1e-9));
  if (advice.ranks > 1) text += fmt::format(" on each of {} ranks", advice.ranks);
  text += ". A pass is all its layers and its head, which stays unquantized, as routers do.\n";
  text += advice.fused
              ? "The layers are fused, as quantize_model() fuses them. The vendor's rows have no norm, "
                "activation or residual.\n\n"
              : "The layers are not fused: a GEMM for each matrix, with other kernels between.\n\n";
  text += pass_table(advice) + "\n" + accuracy_text(advice) + "\n";
  for (const std::string& note : advice.notes) text += printable(note) + "\n";
  return text + fmt::format("Left out: {}.\n\nRecommendation: {}\n", names_of(left_out(advice)),
                            advice.recommendation());
}

std::string advice_json(const Advice& advice) {
  Json object{{"recommendation", advice.recommendation()},
              {"model_type", advice.model.model_type},
              {"tp", advice.ranks},
              {"fused", advice.fused},
              {"parameters", advice.model.parameters()},
              {"sqnr_of", advice.layers.empty() ? "normal_weights" : "model_weights"},
              {"left_out", left_out(advice)},
              {"notes", advice.notes}};
  for (const LayerGemm& gemm : advice.model.gemms) {
    object["products"].push_back({{"name", gemm.name}, {"n", gemm.n}, {"k", gemm.k}, {"count", gemm.count}});
  }
  for (const Pass& pass : advice.passes) object["passes"].push_back(describe(advice, pass));
  for (const auto& [kind, noises] : noise_by_kind(advice)) {
    for (const auto& [kernel, noise] : noises) {
      if (std::isfinite(noise.sqnr_db())) object["sqnr_db_by_kind"][kind][kernel] = noise.sqnr_db();
      if (object["worst_layers"].contains(kernel) || !Kernel::parse(kernel).w.scaled) continue;
      for (const auto& [sqnr_db, name] : worst_layers(advice, kernel)) {
        object["worst_layers"][kernel].push_back({{"name", name}, {"sqnr_db", sqnr_db}});
      }
    }
  }
  return object.dump(2, ' ', false, Json::error_handler_t::replace);
}

}  // namespace lowmm::bench
