#include "cases/shapes.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <set>

#include "cases/shape_sets.hpp"
#include "cases/words.hpp"
#include "errors.hpp"

namespace lowmm::bench {
namespace {

Sizes parse_sizes(const std::vector<std::string>& lists, std::string_view flag, const Sizes& otherwise) {
  Sizes sizes;
  for (const std::string& word : comma_separated(lists)) sizes.push_back(parse_size(word, flag));
  return sizes.empty() ? otherwise : sizes;
}

double count_of(const auto& list) { return static_cast<double>(list.size()); }

Shape parse_label(const std::string& label) {
  std::vector<std::string> sides = split(label, 'x');
  Shape shape;
  if (sides.size() == 4 && sides[0].ends_with('b')) {
    sides[0].pop_back();
    shape.batch = parse_size(sides[0], "--shapes");
    sides.erase(sides.begin());
  }
  if (sides.size() != 3) {
    throw BadInput(
        fmt::format("--shapes: '{}' is neither a set nor a label such as 16x1280x8192. The sets: {}", label,
                    names_of(shape_sets(), &ShapeSet::name)));
  }
  shape.m = parse_size(sides[0], "--shapes");
  shape.n = parse_size(sides[1], "--shapes");
  shape.k = parse_size(sides[2], "--shapes");
  return shape;
}

std::vector<Shape> named_shapes(const std::vector<std::string>& lists) {
  std::vector<Shape> shapes;
  for (const std::string& word : comma_separated(lists)) {
    const auto set = std::ranges::find(shape_sets(), word, &ShapeSet::name);
    if (set == shape_sets().end()) {
      shapes.push_back(parse_label(word));
    } else {
      shapes.insert(shapes.end(), set->shapes.begin(), set->shapes.end());
    }
  }
  return shapes;
}

std::vector<Shape> swept_shapes(const ShapeFlags& flags) {
  const DefaultSides defaults;
  const Sizes batch = parse_sizes(flags.batch, "--B", {1});
  const Sizes m = parse_sizes(flags.m, "--M", defaults.m);
  const Sizes n = parse_sizes(flags.n, "--N", defaults.n);
  const Sizes k = parse_sizes(flags.k, "--K", defaults.k);
  require_few_cases(count_of(batch) * count_of(m) * count_of(n) * (flags.pair_nk ? 1 : count_of(k)));
  if (!flags.pair_nk) return multiply_out(m, every_pair(n, k), batch);
  if (n.size() != k.size()) {
    throw BadInput(fmt::format("--pair-NK: needs as many N as K, but got {} and {}", n.size(), k.size()));
  }
  Layers layers;
  for (size_t i = 0; i < n.size(); ++i) layers.emplace_back(n[i], k[i]);
  return multiply_out(m, layers, batch);
}

// The limit leaves room to count the bytes of several padded FP32 copies in 64 bits.
void require_countable(const Shape& shape) {
  for (const auto& [rows, columns] : Layers{{shape.m, shape.k}, {shape.n, shape.k}, {shape.m, shape.n}}) {
    if (static_cast<double>(shape.batch) * static_cast<double>(rows) * static_cast<double>(columns) >
        0x1p54) {
      throw BadInput(fmt::format("shape {}: its byte count overflows", shape.label()));
    }
  }
}

std::vector<Shape> checked(std::vector<Shape> shapes) {
  std::ranges::for_each(shapes, require_countable);
  std::set<Shape> seen;
  std::erase_if(shapes, [&](const Shape& shape) { return !seen.insert(shape).second; });
  return shapes;
}

bool sets_layers(const ShapeFlags& flags) {
  return !flags.batch.empty() || !flags.n.empty() || !flags.k.empty() || flags.pair_nk;
}

}  // namespace

std::string Shape::label() const {
  if (n == 0) return fmt::format("{}x{}", m, k);
  return fmt::format("{}{}x{}x{}", batch == 1 ? "" : fmt::format("{}bx", batch), m, n, k);
}

Dims Shape::dims(int64_t rows, int64_t columns) const {
  return batch == 1 ? Dims{rows, columns} : Dims{batch, rows, columns};
}

int64_t parse_size(std::string_view text, std::string_view flag) {
  int64_t size = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), size);
  if (error == std::errc::result_out_of_range) throw BadInput(fmt::format("{}: {} overflows", flag, text));
  if (error != std::errc{} || end != text.end() || size < 1) {
    throw BadInput(fmt::format("{}: '{}' is not a whole number of at least 1", flag, text));
  }
  return size;
}

void require_few_cases(double count) {
  if (count > kMaxCases) {
    throw BadInput(fmt::format("the sweep has {:.0f} cases, and the limit is a million", count));
  }
}

std::vector<Shape> gemm_shapes(const ShapeFlags& flags, Device::Kind device) {
  const bool swept = sets_layers(flags) || !flags.m.empty();
  if (flags.sets.empty()) return checked(swept ? swept_shapes(flags) : short_set(device));
  if (swept) throw BadInput("--shapes: cannot be combined with --B, --M, --N, --K or --pair-NK");
  return checked(named_shapes(flags.sets));
}

std::vector<Shape> quantize_shapes(const ShapeFlags& flags, Device::Kind device) {
  const Sizes m =
      parse_sizes(flags.m, "--M", device == Device::cpu ? Sizes{16, 1024} : Sizes{16, 1024, 16384});
  const Sizes k = parse_sizes(flags.k, "--K", {8192});
  require_few_cases(count_of(m) * count_of(k));
  return checked(multiply_out(m, every_pair({0}, k)));
}

std::vector<Shape> model_shapes(const ShapeFlags& flags, const std::vector<Shape>& layers,
                                Device::Kind device) {
  if (sets_layers(flags) || !flags.sets.empty()) {
    throw BadInput(
        "--model: gives N and K, so it cannot be combined with --shapes, --B, --N, --K or --pair-NK");
  }
  const Sizes m = parse_sizes(flags.m, "--M", device == Device::cpu ? Sizes{1, 16} : Sizes{1, 16, 128, 4096});
  require_few_cases(count_of(m) * count_of(layers));
  Layers sides;
  for (const Shape& layer : layers) sides.emplace_back(layer.n, layer.k);
  return checked(multiply_out(m, sides));
}

}  // namespace lowmm::bench
