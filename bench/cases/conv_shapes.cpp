#include "cases/conv_shapes.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <climits>
#include <map>
#include <set>

#include "cases/size_table.hpp"
#include "cases/suggestion.hpp"
#include "cases/words.hpp"
#include "errors.hpp"
#include "lowmm/error.hpp"
#include "model/input_file.hpp"

namespace lowmm::bench {
namespace {

using Three = ConvSizes::Three;

constexpr std::string_view kSizeNames = ConvShapeFlags::kSizeNames;

int narrowed(int64_t value, std::string_view what) {
  if (value > INT_MAX) throw BadInput(fmt::format("{}: {} is too large", what, value));
  return static_cast<int>(value);
}

// `which` is an index into kSizeNames.
void set_size(ConvSizes& sizes, size_t which, int64_t value) {
  switch (const char name = kSizeNames[which]) {
    case 'N': sizes.batch = value; break;
    case 'C': sizes.channels = value; break;
    case 'K': sizes.filters = value; break;
    default:
      (which <= 3 ? sizes.input[which - 1] : sizes.window[which - 6]) = narrowed(value, std::string(1, name));
  }
}

// One word for each axis, from "A" or "DxHxW".
std::vector<std::string> axis_words(const std::string& word, std::string_view flag) {
  std::vector<std::string> parts = split(lower_case(word), 'x');
  if (parts.size() == 1) return {3, parts[0]};
  if (parts.size() != 3) throw BadInput(fmt::format("{}: '{}' is neither one value nor DxHxW", flag, word));
  return parts;
}

Three parse_three(const std::string& word, std::string_view flag) {
  Three values{};
  std::ranges::transform(axis_words(word, flag), values.begin(),
                         [flag](const std::string& part) { return narrowed(parse_size(part, flag), flag); });
  return values;
}

void set_pad(ConvSizes& sizes, const std::string& word, std::string_view flag) {
  const std::vector<std::string> axes = axis_words(word, flag);
  for (size_t axis = 0; axis < axes.size(); ++axis) {
    const std::vector<std::string> ends = split(axes[axis], ':');
    if (ends.size() > 2)
      throw BadInput(fmt::format("{}: '{}' is neither one value nor front:back", flag, axes[axis]));
    sizes.pad_before[axis] = narrowed(parse_size(ends.front(), flag, 0), flag);
    sizes.pad_after[axis] = narrowed(parse_size(ends.back(), flag, 0), flag);
  }
}

// Flags that are left out take MSLK's defaults. The last flag varies fastest.
std::vector<NamedConv> swept_convs(const ConvShapeFlags& flags) {
  constexpr std::array kDefaults{"1,4,8", "8,16", "8,16", "8,16", "64,128", "64,128", "3", "3", "3"};
  const auto words_of = [](const std::vector<std::string>& lists, const char* otherwise) {
    return comma_separated(lists.empty() ? std::vector<std::string>{otherwise} : lists);
  };
  std::vector<std::vector<std::string>> lists;
  lists.reserve(kSizeNames.size() + 3);
  for (size_t i = 0; i < kSizeNames.size(); ++i) lists.push_back(words_of(flags.sizes[i], kDefaults[i]));
  for (const auto* own : {&flags.pad, &flags.stride, &flags.dilation}) lists.push_back(words_of(*own, "1"));
  double count = 1;
  for (const auto& list : lists) count *= static_cast<double>(list.size());
  require_few_cases(count);

  std::vector<NamedConv> shapes(1);
  for (size_t i = 0; i < lists.size(); ++i) {
    std::vector<NamedConv> longer;
    for (const NamedConv& shape : shapes) {
      for (const std::string& word : lists[i]) {
        NamedConv& next = longer.emplace_back(shape);
        if (i < kSizeNames.size()) set_size(next, i, parse_size(word, std::string("--") + kSizeNames[i]));
        if (i == kSizeNames.size()) set_pad(next, word, "--pad");
        if (i == kSizeNames.size() + 1) next.stride = parse_three(word, "--stride");
        if (i == kSizeNames.size() + 2) next.dilation = parse_three(word, "--dilation");
      }
    }
    shapes = std::move(longer);
  }
  return shapes;
}

std::vector<NamedConv> read_conv_list(const std::string& path) {
  const std::vector<SizeColumn> columns{{"N", 1},
                                        {"D"},
                                        {"H"},
                                        {"W"},
                                        {"C"},
                                        {"K"},
                                        {"T", 3},
                                        {"R", 3},
                                        {"S", 3},
                                        {"pad", 1, 0, true},
                                        {"stride", 1, 1, true},
                                        {"dilation", 1, 1, true}};
  std::vector<NamedConv> shapes;
  for (SizeRow& row : read_size_table(MappedFile::open(path).bytes, path, columns)) {
    NamedConv& shape = shapes.emplace_back(NamedConv{{}, std::move(row.name)});
    for (size_t i = 0; i < kSizeNames.size(); ++i) set_size(shape, i, row.sizes[i]);
    const std::string where = fmt::format("{}, line {}, ", path, row.line);
    set_pad(shape, row.axes[0], where + "pad");
    shape.stride = parse_three(row.axes[1], where + "stride");
    shape.dilation = parse_three(row.axes[2], where + "dilation");
  }
  return shapes;
}

std::vector<NamedConv> convs_for(const std::string& word) {
  std::vector<std::string> known;
  for (const ConvSet& set : conv_sets()) {
    if (set.name == word) return set.shapes;
    known.emplace_back(set.name);
    for (const NamedConv& shape : set.shapes) {
      if (shape.label() == word) return {shape};
      known.push_back(shape.label());
    }
  }
  if (names_a_file(word)) return read_conv_list(word);
  throw BadInput(fmt::format("--shapes: '{}' is not a set, one of their shapes or a file.{} The sets: {}",
                             word, suggestion(word, known), names_of(conv_sets(), &ConvSet::name)));
}

std::vector<NamedConv> listed_convs(const std::vector<std::string>& lists) {
  std::vector<NamedConv> shapes;
  for (const std::string& word : shape_words(lists)) {
    std::ranges::move(convs_for(word), std::back_inserter(shapes));
    require_few_cases(static_cast<double>(shapes.size()));
  }
  return shapes;
}

// Charts and comparisons know a shape by its label alone.
void tell_namesakes_apart(std::vector<NamedConv>& shapes) {
  std::map<std::string, int> uses;
  for (const NamedConv& shape : shapes) ++uses[shape.name];
  for (NamedConv& shape : shapes) {
    if (!shape.name.empty() && uses[shape.name] > 1) shape.name += "_" + NamedConv{ConvSizes(shape)}.label();
  }
}

void require_valid(const NamedConv& shape) {
  try {
    const Conv3d problem = shape.problem();
    for (const Dims& dims : {problem.x.data.shape, problem.out.shape}) {
      // The limit leaves room to count the bytes of several FP32 copies in 64 bits.
      if (dense_bytes(DType::i8, dims) > size_t{1} << 54)
        throw Error(Error::value, "shape", "its byte count overflows");
    }
  } catch (const Error& error) {
    throw BadInput(fmt::format("shape {}: {}", printable(shape.label()), error.what()));
  }
}

}  // namespace

Conv3d ConvSizes::problem() const {
  Conv3d conv{.stride = stride, .dilation = dilation, .pad_before = pad_before, .pad_after = pad_after};
  conv.x.data.shape = {batch, channels, input[0], input[1], input[2]};
  conv.filter.data.shape = {filters, channels, window[0], window[1], window[2]};
  conv.out.shape = conv3d_output_shape(conv);
  return conv;
}

Shape ConvSizes::gemm_shape() const {
  const Dims out = problem().out.shape;
  return {
      .m = batch * out[2] * out[3] * out[4], .n = filters, .k = channels * window[0] * window[1] * window[2]};
}

std::string ConvSizes::text(const Three& values) {
  if (values[0] == values[1] && values[1] == values[2]) return std::to_string(values[0]);
  return fmt::format("{}", fmt::join(values, "x"));
}

std::string ConvSizes::pad_text() const {
  if (pad_before == pad_after) return text(pad_before);
  std::array<std::string, 3> axes;
  for (size_t axis = 0; axis < axes.size(); ++axis) {
    axes[axis] = std::to_string(pad_before[axis]);
    if (pad_after[axis] != pad_before[axis]) axes[axis] += fmt::format(":{}", pad_after[axis]);
  }
  return fmt::format("{}", fmt::join(axes, "x"));
}

std::string NamedConv::label() const {
  if (!name.empty()) return name;
  const auto unless_one = [](const char* key, const Three& values) {
    return values == Three{1, 1, 1} ? "" : key + text(values);
  };
  return fmt::format("n{}_c{}_{}_k{}_{}_p{}{}{}", batch, channels, fmt::join(input, "x"), filters,
                     fmt::join(window, "x"), pad_text(), unless_one("_s", stride),
                     unless_one("_d", dilation));
}

bool ConvShapeFlags::gives_sizes() const {
  return !pad.empty() || !stride.empty() || !dilation.empty() ||
         !std::ranges::all_of(sizes, &std::vector<std::string>::empty);
}

std::vector<NamedConv> conv_shapes(const ConvShapeFlags& flags, Device::Kind device) {
  std::vector<NamedConv> shapes;
  if (!flags.sets.empty()) {
    shapes = listed_convs(flags.sets);
  } else {
    shapes = flags.gives_sizes() ? swept_convs(flags) : convs_for(device == Device::cpu ? "small" : "all");
  }
  std::ranges::for_each(shapes, require_valid);
  std::set<ConvSizes> seen;
  std::erase_if(shapes, [&](const ConvSizes& sizes) { return !seen.insert(sizes).second; });
  tell_namesakes_apart(shapes);
  return shapes;
}

}  // namespace lowmm::bench
