#include "model/safetensors.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <set>

#include "errors.hpp"
#include "model/config.hpp"

namespace lowmm::bench {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::json;

constexpr std::string_view kIndexSuffix = ".safetensors.index.json";

// Types are a kind and a width, as in BF16, U8 and F8_E4M3. 0 for any other name.
uint64_t bits_of(const std::string& type) {
  if (type == "BOOL") return 8;
  const size_t digits = type.find_first_of("0123456789");
  const uint64_t bits = digits == std::string::npos ? 0 : std::strtoull(&type[digits], nullptr, 10);
  return bits <= 128 ? bits : 0;
}

std::vector<int64_t> counts(const Json& entry, const char* key, const std::string& what) {
  const auto list = entry.find(key);
  const auto is_count = [](const Json& value) {
    return value.is_number_unsigned() && value.get<uint64_t>() <= INT64_MAX;
  };
  if (list == entry.end() || !list->is_array() || !std::all_of(list->begin(), list->end(), is_count)) {
    throw BadInput(fmt::format("{}: its {} is not a list of counts", what, key));
  }
  return list->get<std::vector<int64_t>>();
}

StoredTensor read_entry(const Json& entry, const MappedFile& data, const std::string& what) {
  const auto type = entry.find("dtype");
  if (type == entry.end() || !type->is_string()) throw BadInput(what + ": has no dtype");
  StoredTensor tensor{type->get<std::string>(), counts(entry, "shape", what), data};
  uint64_t bits = bits_of(tensor.type);
  if (bits == 0) throw BadInput(fmt::format("{}: has the unknown dtype {}", what, tensor.type));
  for (const int64_t extent : tensor.shape) {
    if (__builtin_mul_overflow(bits, extent, &bits)) throw BadInput(what + ": its byte count overflows");
  }
  const std::vector<int64_t> range = counts(entry, "data_offsets", what);
  if (range.size() != 2 || range[0] > range[1]) throw BadInput(what + ": its data_offsets are not a range");
  const auto bytes = static_cast<uint64_t>(range[1] - range[0]);
  if (bytes != bits / 8) {
    throw BadInput(
        fmt::format("{}: its shape needs {} bytes, but its offsets span {}", what, bits / 8, bytes));
  }
  if (static_cast<size_t>(range[1]) > data.bytes.size()) {
    throw BadInput(fmt::format("{}: ends at byte {} of the data, which has {}: the file is truncated", what,
                               range[1], data.bytes.size()));
  }
  tensor.contents.bytes = data.bytes.substr(range[0], bytes);
  return tensor;
}

// The format has no gaps, so a tensor that overlaps another or is missing shows here.
void require_tiling(std::vector<std::string_view> parts, std::string_view data, const std::string& path) {
  std::ranges::sort(parts, {}, [](std::string_view part) { return std::pair(part.begin(), part.size()); });
  parts.push_back(data.substr(data.size()));
  const char* end = data.begin();
  for (const std::string_view part : parts) {
    if (part.begin() != end) {
      throw BadInput(fmt::format("{}: is inconsistent: {} at byte {} of the data", path,
                                 part.begin() < end ? "tensors overlap" : "no tensor lies",
                                 std::min(end, part.begin()) - data.begin()));
    }
    end = part.end();
  }
}

void read_file(const std::string& path, Checkpoint& checkpoint) {
  read_tensors(MappedFile::open(path), path, checkpoint);
}

Json read_json(const fs::path& path) { return parse_json_file(MappedFile::open(path).bytes, path); }

void read_shards(const fs::path& index_path, Checkpoint& checkpoint) {
  const Json index = read_json(index_path);
  const auto fail = [&](const std::string& cause) { return BadInput(index_path.string() + ": " + cause); };
  const auto map = index.find("weight_map");
  if (map == index.end() || !map->is_object()) throw fail("has no weight_map");
  std::set<std::string> shards;
  for (const auto& [name, shard] : map->items()) {
    if (!shard.is_string()) throw fail("gives no file name for " + name);
    if (!shards.insert(shard.get<std::string>()).second) continue;
    const fs::path path = index_path.parent_path() / shard.get<std::string>();
    if (!fs::exists(path)) throw fail(fmt::format("the shard {} is missing", path.string()));
    read_file(path, checkpoint);
  }
  for (const auto& [name, shard] : map->items()) {
    if (!checkpoint.tensors.contains(name)) {
      throw fail(fmt::format("lists {}, which {} does not hold", name, shard.get<std::string>()));
    }
  }
}

// "model-00001-of-00004.safetensors" says which files belong with it.
void require_siblings(const fs::path& shard) {
  const std::string stem = shard.stem();
  const size_t of = stem.rfind("-of-");
  if (of == std::string::npos) return;
  const size_t dash = stem.rfind('-', of - 1);
  if (of == 0 || dash == std::string::npos) return;
  const uint64_t total = std::strtoull(&stem[of + 4], nullptr, 10);
  const auto numbered = [&](uint64_t number) {
    return shard.parent_path() / fmt::format("{}-{:0{}}{}.safetensors", stem.substr(0, dash), number,
                                             of - dash - 1, stem.substr(of));
  };
  for (uint64_t number = 1; number <= total && !fs::exists(numbered(0)); ++number) {
    if (!fs::exists(numbered(number)))
      throw BadInput(fmt::format("the shard {} is missing", numbered(number).string()));
  }
}

// A folder may hold the same weights twice, under other names, so the usual names go first.
void read_folder(const fs::path& folder, Checkpoint& checkpoint) {
  std::set<fs::path> indexes;
  std::set<fs::path> files;
  for (const fs::path& path : fs::directory_iterator(folder)) {
    const std::string name = path.filename();
    if (name.starts_with('.')) continue;  // such as the "._" files of macOS
    if (name.ends_with(kIndexSuffix)) indexes.insert(path);
    if (path.extension() == ".safetensors") files.insert(path);
  }
  if (const fs::path usual = folder / "model.safetensors.index.json"; indexes.contains(usual)) {
    read_shards(usual, checkpoint);
  } else if (const fs::path single = folder / "model.safetensors"; files.contains(single)) {
    read_file(single, checkpoint);
  } else if (!indexes.empty()) {
    read_shards(*indexes.begin(), checkpoint);
  } else if (files.empty()) {
    throw BadInput(folder.string() + ": holds no .safetensors file");
  } else {
    require_siblings(*files.begin());
    for (const fs::path& file : files) read_file(file, checkpoint);
  }
}

void read_config(const fs::path& path, Checkpoint& checkpoint) {
  if (!fs::exists(path)) return;
  const Config config(MappedFile::open(path).bytes, path);
  checkpoint.model_type = config.text({"model_type"});
  checkpoint.tied_embeddings = config.flag("tie_word_embeddings");
}

}  // namespace

void read_tensors(MappedFile file, const std::string& path, Checkpoint& checkpoint) {
  uint64_t header_bytes = 0;
  if (file.bytes.size() < sizeof(header_bytes)) throw BadInput(path + ": is truncated before its header");
  std::memcpy(&header_bytes, file.bytes.data(), sizeof(header_bytes));
  file.bytes.remove_prefix(sizeof(header_bytes));
  if (header_bytes > kMaxJsonBytes) {
    throw BadInput(path + ": is not a safetensors file, or its header is past the limit of 100 MB");
  }
  if (header_bytes > file.bytes.size()) throw BadInput(path + ": is truncated within its header");
  const Json header = parse_json_object(file.bytes.substr(0, header_bytes), path + ", header");
  file.bytes.remove_prefix(header_bytes);

  std::vector<std::string_view> parts;
  for (const auto& [name, entry] : header.items()) {
    if (name == "__metadata__") continue;
    const std::string what = fmt::format("{}, tensor {}", path, name);
    const auto [tensor, is_new] = checkpoint.tensors.emplace(name, read_entry(entry, file, what));
    if (!is_new) throw BadInput(what + ": is in another file too; give --model the one file to read");
    parts.push_back(tensor->second.contents.bytes);
  }
  require_tiling(std::move(parts), file.bytes, path);
}

bool holds_checkpoint(const std::string& folder) {
  std::error_code ignored;
  return std::ranges::any_of(fs::directory_iterator(folder, ignored), [](const fs::path& path) {
    const std::string name = path.filename();
    return !name.starts_with('.') && (name.ends_with(".safetensors") || name.ends_with(kIndexSuffix));
  });
}

Checkpoint open_checkpoint(const std::string& path) {
  Checkpoint checkpoint;
  try {
    const bool is_folder = fs::is_directory(path);
    if (is_folder) {
      read_folder(path, checkpoint);
    } else if (path.ends_with(".json")) {
      read_shards(path, checkpoint);
    } else {
      read_file(path, checkpoint);
    }
    read_config((is_folder ? fs::path(path) : fs::path(path).parent_path()) / "config.json", checkpoint);
  } catch (const fs::filesystem_error& error) {
    throw BadInput(fmt::format("{}: {}", error.path1().string(), error.code().message()));
  }
  return checkpoint;
}

}  // namespace lowmm::bench
