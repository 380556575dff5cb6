#include "cases/shapes.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <filesystem>
#include <set>

#include "cases/shape_sets.hpp"
#include "cases/size_table.hpp"
#include "cases/suggestion.hpp"
#include "cases/words.hpp"
#include "errors.hpp"
#include "model/input_file.hpp"

namespace lowmm::bench {
namespace {

Sizes parse_sizes(const std::vector<std::string>& lists, std::string_view flag, const Sizes& otherwise) {
  Sizes sizes;
  for (const std::string& word : comma_separated(lists)) sizes.push_back(parse_size(word, flag));
  return sizes.empty() ? otherwise : sizes;
}

double count_of(const auto& list) { return static_cast<double>(list.size()); }

Shape parse_label(const std::string& label) {
  std::vector<std::string> dims = split(label, 'x');
  Shape shape;
  if (dims.size() == 4 && dims[0].ends_with('b')) {
    dims[0].pop_back();
    shape.batch = parse_size(dims[0], "--shapes");
    dims.erase(dims.begin());
  }
  if (dims.size() != 3) {
    std::vector<std::string> sets;
    for (const ShapeSet& set : shape_sets()) sets.emplace_back(set.name);
    throw BadInput(
        fmt::format("--shapes: '{}' is not a set, a file or a label such as 16x1280x8192.{} The sets: {}",
                    label, suggestion(label, sets), names_of(sets)));
  }
  shape.m = parse_size(dims[0], "--shapes");
  shape.n = parse_size(dims[1], "--shapes");
  shape.k = parse_size(dims[2], "--shapes");
  return shape;
}

std::vector<NamedShape> unnamed(const std::vector<Shape>& shapes) {
  std::vector<NamedShape> result;
  result.reserve(shapes.size());
  for (const Shape& shape : shapes) result.push_back({shape});
  return result;
}

bool is_file(const std::string& path) {
  std::error_code ignored;
  return std::filesystem::exists(path, ignored) && !std::filesystem::is_directory(path, ignored);
}

std::vector<NamedShape> shapes_for(const std::string& word) {
  const auto set = std::ranges::find(shape_sets(), word, &ShapeSet::name);
  if (set != shape_sets().end()) return unnamed(set->shapes);
  if (!names_a_file(word)) return {{parse_label(word)}};
  return read_shape_list(MappedFile::open(word).bytes, word);
}

std::vector<NamedShape> listed_shapes(const std::vector<std::string>& lists) {
  std::vector<NamedShape> shapes;
  for (const std::string& word : shape_words(lists)) {
    std::ranges::move(shapes_for(word), std::back_inserter(shapes));
    require_few_cases(count_of(shapes));
  }
  return shapes;
}

std::vector<Shape> swept_shapes(const ShapeFlags& flags) {
  const DefaultDims defaults;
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

template <class Item>
std::vector<Item> checked(std::vector<Item> shapes) {
  std::ranges::for_each(shapes, require_countable);
  std::set<Shape> seen;
  std::erase_if(shapes, [&](const Shape& shape) { return !seen.insert(shape).second; });
  return shapes;
}

}  // namespace

std::string Shape::label() const {
  if (n == 0) return fmt::format("{}x{}", m, k);
  return fmt::format("{}{}x{}x{}", batch == 1 ? "" : fmt::format("{}bx", batch), m, n, k);
}

double Shape::flops() const {
  return 2 * static_cast<double>(batch) * static_cast<double>(m) * static_cast<double>(n) *
         static_cast<double>(k);
}

Dims Shape::dims(int64_t rows, int64_t columns) const {
  return batch == 1 ? Dims{rows, columns} : Dims{batch, rows, columns};
}

int64_t parse_size(std::string_view text, std::string_view flag, int64_t least) {
  int64_t size = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), size);
  if (error == std::errc::result_out_of_range)
    throw BadInput(fmt::format("{}: {} overflows", flag, text.substr(0, 40)));
  if (error != std::errc{} || end != text.end() || size < least) {
    throw BadInput(
        fmt::format("{}: '{}' is not a whole number of at least {}", flag, text.substr(0, 40), least));
  }
  return size;
}

std::vector<std::string> shape_words(const std::vector<std::string>& lists) {
  std::vector<std::string> words;
  for (const std::string& list : lists)
    std::ranges::move(is_file(list) ? std::vector{list} : comma_separated({list}), std::back_inserter(words));
  return words;
}

bool names_a_file(const std::string& word) {
  return is_file(word) || word.find_first_of("./") != std::string::npos;
}

void require_few_cases(double count) {
  if (count > kMaxCases) {
    throw BadInput(fmt::format("the sweep has {:.0f} cases, and the limit is a million", count));
  }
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

std::vector<NamedShape> read_shape_list(std::string_view text, const std::string& what) {
  std::vector<NamedShape> shapes;
  for (SizeRow& row : read_size_table(text, what, {{"M"}, {"N"}, {"K"}, {"B", 1}, {"groups", 1}})) {
    if (row.sizes[4] > 1) {
      throw BadInput(
          fmt::format("{}, line {}: has {} groups, and a list holds plain GEMMs. Remove the column "
                      "groups, and give --groups",
                      what, row.line, row.sizes[4]));
    }
    shapes.push_back({{row.sizes[0], row.sizes[1], row.sizes[2], row.sizes[3]}, std::move(row.name)});
  }
  try {
    return checked(std::move(shapes));
  } catch (const BadInput& error) {
    throw BadInput(what + ": " + error.what());
  }
}

std::vector<NamedShape> gemm_shapes(const ShapeFlags& flags, Device::Kind device) {
  if (flags.sets.empty())
    return unnamed(checked(flags.gives_sizes() ? swept_shapes(flags) : short_set(device)));
  if (flags.gives_sizes())
    throw BadInput("--shapes: cannot be combined with --B, --M, --N, --K or --pair-NK");
  return checked(listed_shapes(flags.sets));
}

std::vector<Shape> quantize_shapes(const ShapeFlags& flags, Device::Kind device) {
  const Sizes m =
      parse_sizes(flags.m, "--M", device == Device::cpu ? Sizes{16, 1024} : Sizes{16, 1024, 16384});
  const Sizes k = parse_sizes(flags.k, "--K", {8192});
  require_few_cases(count_of(m) * count_of(k));
  return checked(multiply_out(m, every_pair({0}, k)));
}

std::vector<NamedShape> model_shapes(const ShapeFlags& flags, const std::vector<NamedShape>& layers,
                                     Device::Kind device) {
  if (!flags.batch.empty() || !flags.n.empty() || !flags.k.empty() || flags.pair_nk || !flags.sets.empty()) {
    throw BadInput(
        "--model: gives N and K, so it cannot be combined with --shapes, --B, --N, --K or --pair-NK");
  }
  const Sizes m = parse_sizes(flags.m, "--M", device == Device::cpu ? Sizes{1, 16} : Sizes{1, 16, 128, 4096});
  require_few_cases(count_of(m) * count_of(layers));
  std::vector<NamedShape> shapes;
  for (const int64_t tokens : m) {
    for (const NamedShape& layer : layers) shapes.push_back({{tokens, layer.n, layer.k}, layer.name});
  }
  return checked(std::move(shapes));
}

}  // namespace lowmm::bench
