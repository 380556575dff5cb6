// Which sizes a run measures.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "lowmm/view.hpp"

namespace lowmm::bench {

// out[batch, m, n] = a[batch, m, k] x w[batch, n, k]^T. A quantizer's input has no n.
struct Shape {
  int64_t m = 0;
  int64_t n = 0;
  int64_t k = 0;
  int64_t batch = 1;

  std::string label() const;  // "MxNxK", "BbxMxNxK" or "MxK"
  double flops() const;

  // [rows, columns], with the batch in front if it is more than 1.
  Dims dims(int64_t rows, int64_t columns) const;

  friend auto operator<=>(const Shape&, const Shape&) = default;
};

struct NamedShape : Shape {
  std::string name{};  // from a list or a model; often empty
};

// The command line's words. Each list may be empty.
struct ShapeFlags {
  std::vector<std::string> sets{};
  std::vector<std::string> batch{};
  std::vector<std::string> m{};
  std::vector<std::string> n{};
  std::vector<std::string> k{};
  bool pair_nk = false;

  bool gives_sizes() const { return !batch.empty() || !m.empty() || !n.empty() || !k.empty() || pair_nk; }
};

inline constexpr size_t kMaxCases = 1'000'000;

// These throw BadInput, and give each shape once.
std::vector<NamedShape> gemm_shapes(const ShapeFlags& flags, Device::Kind device);
std::vector<Shape> quantize_shapes(const ShapeFlags& flags, Device::Kind device);
// `layers` gives N and K.
std::vector<NamedShape> model_shapes(const ShapeFlags& flags, const std::vector<NamedShape>& layers,
                                     Device::Kind device);

// The items of --shapes. A file's name may hold commas, and a missing file is known by its '.' or '/'.
std::vector<std::string> shape_words(const std::vector<std::string>& lists);
bool names_a_file(const std::string& word);

// The contents of a file for --shapes. `what` names it in errors.
std::vector<NamedShape> read_shape_list(std::string_view text, const std::string& what);

// These throw BadInput too.
void require_countable(const Shape& shape);
void require_few_cases(double count);

// A whole number. `flag` names it in the error.
int64_t parse_size(std::string_view text, std::string_view flag, int64_t least = 1);

}  // namespace lowmm::bench
