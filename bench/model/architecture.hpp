// The GEMMs of a transformer, from its Hugging Face config.json.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "model/layer.hpp"

namespace lowmm::bench {

struct LayerGemm {
  std::string name;
  int64_t n = 0;
  int64_t k = 0;
  int64_t count = 0;      // of such matrices in the model
  bool routed = false;    // an expert's GEMM, which only the tokens routed to it use
  bool quantized = true;  // as in Projection
};

struct Architecture {
  std::string model_type;
  std::vector<LayerGemm> gemms;
  std::vector<Layer> layers;          // each kind
  std::optional<Layer> head;          // with the last norm
  std::optional<MoeShape> experts;    // the routed ones of a layer, with no tokens
  int64_t table_values = 0;           // of the token embeddings that are not the head too
  std::vector<std::string> left_out;  // parts outside a pass through the language model

  int64_t parameters() const;  // matrices and token embeddings
};

// `model` is a config.json, or a folder with one. Throws BadInput.
Architecture open_architecture(const std::string& model, int64_t ranks);

// The share of one of `ranks` under tensor parallelism. `what` names the text in errors. Throws BadInput.
Architecture read_architecture(std::string_view text, const std::string& what, int64_t ranks = 1);

}  // namespace lowmm::bench
