#pragma once

#include <gtest/gtest.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <functional>
#include <iterator>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "core/codec.hpp"
#include "errors.hpp"

namespace lowmm::bench {

// The message of the BadInput that a step throws.
inline std::string refusal_of(const std::function<void()>& step) {
  try {
    step();
  } catch (const BadInput& error) {
    return error.what();
  }
  return "(accepted)";
}

inline testing::AssertionResult mentions(const std::string& text, const std::string& part) {
  if (text.find(part) != std::string::npos) return testing::AssertionSuccess();
  return testing::AssertionFailure() << "'" << part << "' is not in: " << text;
}

class TemporaryFolder {
 public:
  TemporaryFolder() : path_(testing::TempDir() + "lowmm_XXXXXX") {
    EXPECT_NE(mkdtemp(path_.data()), nullptr);
  }
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder() { std::filesystem::remove_all(path_); }

  std::string path(const std::string& name = "") const { return path_ + "/" + name; }

  std::string write(const std::string& name, const std::string& contents) const {
    std::ofstream(path(name), std::ios::binary) << contents;
    return path(name);
  }

  std::string read(const std::string& name) const {
    std::ifstream file(path(name), std::ios::binary);
    return {std::istreambuf_iterator<char>(file), {}};
  }

 private:
  std::string path_;
};

// As Excel and Notepad save "Unicode" text.
inline std::string utf16_file(std::u16string_view text, bool big_endian = false) {
  std::string bytes;
  for (const char16_t unit : u"\uFEFF" + std::u16string(text)) {
    bytes += static_cast<char>(big_endian ? unit >> 8 : unit);
    bytes += static_cast<char>(big_endian ? unit : unit >> 8);
  }
  return bytes;
}

inline std::string with_header(const std::string& header, const std::string& data = "") {
  const uint64_t size = header.size();
  return std::string(reinterpret_cast<const char*>(&size), sizeof(size)) + header + data;
}

// Its values repeat `pattern`.
struct TestTensor {
  std::string name;
  std::vector<int64_t> shape;
  std::string stored_as = "F32";
  std::vector<float> pattern{1, -2, 3, 0.5F, -7};
};

inline std::string safetensors(const std::vector<TestTensor>& tensors) {
  nlohmann::json header{{"__metadata__", {{"format", "pt"}}}};
  std::string data;
  for (const TestTensor& tensor : tensors) {
    DType type = tensor.stored_as.ends_with("32") ? DType::f32 : DType::e4m3;
    if (tensor.stored_as.ends_with("16")) type = tensor.stored_as == "F16" ? DType::f16 : DType::bf16;
    int64_t count = 1;
    for (const int64_t extent : tensor.shape) count *= extent;
    std::vector<float> words(count);
    for (int64_t i = 0; i < count; ++i) {
      core::store(words.data(), type, i, tensor.pattern[i % tensor.pattern.size()]);
    }
    const size_t start = data.size();
    data.append(reinterpret_cast<const char*>(words.data()), dense_bytes(type, {count}));
    header[tensor.name] = {
        {"dtype", tensor.stored_as}, {"shape", tensor.shape}, {"data_offsets", {start, data.size()}}};
  }
  return with_header(header.dump(), data);
}

}  // namespace lowmm::bench
