// The tensors and configuration of a model in the safetensors format.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "model/input_file.hpp"

namespace lowmm::bench {

struct StoredTensor {
  std::string type;  // as the file spells it, such as "BF16"
  std::vector<int64_t> shape;
  MappedFile contents;  // at any alignment
};

struct Checkpoint {
  std::map<std::string, StoredTensor> tensors;
  std::string model_type;  // this and the next come from config.json, if it says
  std::optional<bool> tied_embeddings;
};

// `path` is a safetensors file, the index of several, or a folder with either. Throws BadInput.
Checkpoint open_checkpoint(const std::string& path);

bool holds_checkpoint(const std::string& folder);  // or what is left of one

// Adds the tensors of one file. `path` names it in errors. Throws BadInput.
void read_tensors(MappedFile file, const std::string& path, Checkpoint& checkpoint);

}  // namespace lowmm::bench
