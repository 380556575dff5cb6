// A thread takes whole blocks, and reads each twice while it is in the cache: for its amax, then for
// its codes. Blocks too large for that, such as a whole tensor, are taken in turn by all threads.
#include <algorithm>
#include <array>
#include <atomic>

#include "core/scale_rule.hpp"
#include "cpu/cpu.hpp"
#include "cpu/rows.hpp"
#include "cpu/threads.hpp"

namespace lowmm::cpu {
namespace {

constexpr int64_t kSharedBlockElements = 16 * kTaskElements;

class Quantizer {
 public:
  explicit Quantizer(const core::QuantizeProblem& problem) : problem_(problem) {}

  // `for_each_part(visit)` visits parts that make up the block, on any threads.
  template <class ForEachPart>
  void quantize(const Block& block, const ForEachPart& for_each_part) const {
    const core::BlockScale scale = given() ? given_scale(block) : searched_scale(for_each_part);
    const core::MutableMatrix& out = problem_.out;
    static_cast<float*>(out.scales.data)[out.scale_index(block.batch, block.row, block.column)] = scale.scale;
    for_each_part([&](const Block& part) { cast(part, scale.multiplier); });
  }

  void cast(const Block& block, float multiplier) const {
    block.for_each_run([&](const Run& run) {
      std::array<float, kRunFloats> values;
      read_run(simd_, problem_.source, run, given() ? kNoScale : multiplier, values.data());
      if (given()) simd_.apply_given_scale(values.data(), run.count, multiplier);
      write_run(simd_, values.data(), problem_.out.elements, run);
    });
  }

 private:
  bool given() const { return problem_.given_scales.present(); }

  core::BlockScale given_scale(const Block& block) const {
    const core::Matrix given{.elements = {}, .scales = problem_.given_scales, .format = problem_.out.format};
    return core::given_scale(*scale_address(given, block.batch, block.row, block.column));
  }

  template <class ForEachPart>
  core::BlockScale searched_scale(const ForEachPart& for_each_part) const {
    std::atomic<uint32_t> largest = 0;
    for_each_part([&](const Block& part) {
      const uint32_t bits = amax_bits(part);
      uint32_t seen = largest;
      while (seen < bits && !largest.compare_exchange_weak(seen, bits)) {
      }
    });
    return core::searched_scale(largest, problem_.amax_cap, problem_.out.elements.type);
  }

  uint32_t amax_bits(const Block& block) const {
    uint32_t largest = 0;
    block.for_each_run([&](const Run& run) {
      std::array<float, kRunFloats> values;
      read_run(simd_, problem_.source, run, kNoScale, values.data());
      largest = std::max(largest, simd_.amax_bits(values.data(), run.count));
    });
    return largest;
  }

  const simd::Kernels& simd_ = simd::kernels();
  const core::QuantizeProblem& problem_;
};

}  // namespace

void quantize(const core::QuantizeProblem& problem, int threads) {
  const Quantizer quantizer(problem);
  const Format& format = problem.out.format;
  const Block whole{.rows = problem.out.rows, .columns = problem.out.k};
  if (!format.scaled) {
    for_each_block(threads, Grid::of_tasks(whole, problem.batch),
                   [&](const Block& block) { quantizer.cast(block, kNoScale); });
    return;
  }
  const Grid blocks(whole, problem.batch, format.block_rows, format.block_k);
  if (blocks.block_elements() < kSharedBlockElements) {
    for_each_block(threads, blocks, [&](const Block& block) {
      quantizer.quantize(block, [&](const auto& visit) { visit(block); });
    });
    return;
  }
  for (int64_t index = 0; index < blocks.size(); ++index) {
    const Grid parts = Grid::of_tasks(blocks[index], 1);
    quantizer.quantize(blocks[index], [&](const auto& visit) { for_each_block(threads, parts, visit); });
  }
}

}  // namespace lowmm::cpu
