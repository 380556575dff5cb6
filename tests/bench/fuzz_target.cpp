// Feeds one input to a reader, and what it accepts to the code behind it. The first byte picks the reader.
// scripts/fuzz builds this with libFuzzer, and the tests run it on data/fuzz.
#include <algorithm>
#include <array>
#include <cstdint>
#include <string_view>

#include "cases/shapes.hpp"
#include "charts/charts.hpp"
#include "errors.hpp"
#include "model/architecture.hpp"
#include "model/weights.hpp"
#include "report/comparison.hpp"

namespace lowmm::bench {
namespace {

void read_weights(std::string_view bytes) {
  Checkpoint checkpoint;
  read_tensors({nullptr, bytes}, "model.safetensors", checkpoint);
  first_quantized(checkpoint);
  for (const ModelWeight& weight : distinct_weights(checkpoint)) weight.read();
}

void read_record(std::string_view text) {
  std::array<StoredRun, 2> runs{read_run(text, "run.json")};
  runs[1] = runs[0];
  std::ranges::reverse(runs[1].rows);
  report_page(runs);
  compare_runs(runs[0], runs[1], {.all_rows = true});
}

}  // namespace
}  // namespace lowmm::bench

// Any exception but BadInput is a fault.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace lowmm::bench;
  if (size == 0) return 0;
  const std::string_view text(reinterpret_cast<const char*>(data) + 1, size - 1);
  try {
    switch (data[0]) {
      case 'S': read_shape_list(text, "shapes.csv"); break;
      case 'T': read_weights(text); break;
      case 'C':
        read_architecture(text, "config.json", 1 + static_cast<int64_t>(size % 2)).parameters();
        break;
      case 'R': read_record(text); break;
      default: break;
    }
  } catch (const BadInput&) {
    return 0;
  }
  return 0;
}
