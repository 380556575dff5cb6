// The flags with which `lowmm bench layer` and `lowmm advise` name a model and its batch sizes.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "cases/shapes.hpp"
#include "cases/words.hpp"
#include "cli/flags.hpp"
#include "model/architecture.hpp"

namespace lowmm::bench {

struct ModelFlags {
  std::optional<std::string> model;
  std::vector<std::string> tokens;
  int ranks = 1;

  void declare(Flags& flags, const std::string& model_help) {
    flags.text("MODEL", model, "", model_help);
    flags.list("--tokens", tokens, "N,...", "Batch sizes; 1,16,128,4096 on a GPU and 1,16 on a CPU");
    flags.count("--tp", ranks, 1, 65536, "Time one rank's share under tensor parallelism");
  }

  std::string path() const { return model.value_or(""); }

  // These two throw BadInput.
  Architecture architecture() const { return open_architecture(path(), ranks); }

  std::vector<int64_t> token_counts(Device::Kind device) const {
    std::vector<int64_t> counts;
    for (const std::string& word : comma_separated(tokens)) add_once(counts, parse_size(word, "--tokens"));
    if (!counts.empty()) return counts;
    return device == Device::cpu ? std::vector<int64_t>{1, 16} : std::vector<int64_t>{1, 16, 128, 4096};
  }
};

}  // namespace lowmm::bench
