#include <cmath>
#include <random>
#include <set>

#include "cases/shape_sets.hpp"
#include "tune/tune.hpp"

namespace lowmm::tune {

std::vector<bench::Shape> draw_shapes(int count, uint64_t seed) {
  std::mt19937_64 engine(seed);  // whose values, unlike a distribution's, are the same everywhere
  const auto between = [&](double least, double most) {
    return static_cast<int64_t>(least *
                                std::pow((most + 1) / least, static_cast<double>(engine() >> 11) * 0x1p-53));
  };
  std::set<bench::Shape> taken;
  for (const bench::ShapeSet& set : bench::shape_sets()) taken.insert(set.shapes.begin(), set.shapes.end());
  std::vector<bench::Shape> shapes;
  while (std::ssize(shapes) < count) {
    const bench::Shape shape{between(1, 8192), 64 * between(8, 512), 64 * between(8, 512)};
    if (taken.insert(shape).second) shapes.push_back(shape);
  }
  return shapes;
}

}  // namespace lowmm::tune
