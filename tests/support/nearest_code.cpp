#include "support/nearest_code.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <map>

#include "core/element.hpp"
#include "reference/reference.hpp"

namespace lowmm::test {

double decoded(DType type, uint32_t code) {
  const auto wide = static_cast<uint16_t>(code);
  const auto narrow = static_cast<uint8_t>(code);
  return bit_width(type) == 16 ? reference::decode(&wide, type, 0) : reference::decode(&narrow, type, 0);
}

namespace {

// The values of codes 0, 1, ... that a cast can reach. FP8 saturates; the 16-bit types end with infinity,
// which rounds as the next power of two would.
const std::vector<double>& reachable_magnitudes(DType type) {
  static const auto kTables = [] {
    std::map<DType, std::vector<double>> tables;
    for (const DType each :
         {DType::bf16, DType::f16, DType::e4m3, DType::e5m2, DType::e2m1, DType::i4, DType::i8}) {
      std::vector<double>& table = tables[each];
      for (uint32_t code = 0; code < 1U << (bit_width(each) - 1) && std::isfinite(decoded(each, code));
           ++code)
        table.push_back(decoded(each, code));
      if (bit_width(each) == 16) table.push_back(std::exp2(std::ceil(std::log2(table.back()))));
    }
    return tables;
  }();
  return kTables.at(type);
}

}  // namespace

double largest_value(DType type) { return reachable_magnitudes(type).back(); }

uint32_t nearest_code(DType type, double value) {
  if (type == DType::f32)
    return std::isnan(value) ? 0x7FFFFFFFU : std::bit_cast<uint32_t>(static_cast<float>(value));
  if (type == DType::e8m0) return std::isnan(value) ? 255 : std::ilogb(value) + 127;
  const uint32_t sign = 1U << (bit_width(type) - 1);
  if (std::isnan(value)) return core::is_integer(type) || type == DType::e2m1 ? 0 : sign - 1;
  if (core::is_integer(type)) {
    const double nearest = std::clamp(std::nearbyint(value), -1.0 * sign, sign - 1.0);
    return static_cast<uint32_t>(nearest < 0 ? nearest + 2 * sign : nearest);
  }
  const std::vector<double>& table = reachable_magnitudes(type);
  const double magnitude = std::min(std::abs(value), table.back());
  auto code = static_cast<uint32_t>(std::ranges::lower_bound(table, magnitude) - table.begin());
  if (code > 0) {
    const double middle = (table[code - 1] + table[code]) / 2;
    if (magnitude < middle || (magnitude == middle && code % 2 == 1)) --code;
  }
  return code + (std::signbit(value) ? sign : 0);
}

std::vector<float> rounding_boundaries(DType type) {
  using Limits = std::numeric_limits<float>;
  std::vector<float> values;
  const auto add = [&](double exact) {
    const auto value = static_cast<float>(std::min<double>(exact, Limits::max()));
    for (const float each : {std::nextafter(value, 0.0F), value, std::nextafter(value, Limits::infinity())}) {
      values.insert(values.end(), {each, -each});
    }
  };
  const std::vector<double>& table = reachable_magnitudes(type);
  for (size_t code = 0; code + 1 < table.size(); ++code) {
    add(table[code]);
    add((table[code] + table[code + 1]) / 2);
  }
  if (core::is_integer(type)) add(table.back() + 0.5);
  for (const double factor : {1.0, 1.0625, 1.125, 2.0, 1e30}) add(table.back() * factor);
  values.insert(values.end(),
                {Limits::infinity(), -Limits::infinity(), Limits::quiet_NaN(), -Limits::quiet_NaN()});
  return values;
}

}  // namespace lowmm::test
