// Blocks that are pieces of a row are quantized a run at a time. Of larger ones, a thread takes whole
// blocks, and reads each twice while it is in the cache: for its range, then for its codes. Blocks too
// large for that, such as a whole tensor, are taken in turn by all threads.
#include <algorithm>
#include <array>
#include <limits>
#include <mutex>

#include "core/scale_rule.hpp"
#include "cpu/cpu.hpp"
#include "cpu/rows.hpp"
#include "cpu/threads.hpp"

namespace lowmm::cpu {
namespace {

constexpr int64_t kSharedBlockElements = 16 * kTaskElements;

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr core::BlockRange kEmptyRange{0, kInfinity, -kInfinity};

class Quantizer {
 public:
  explicit Quantizer(const core::QuantizeProblem& problem) : problem_(problem) {}

  // Sets one global scale for `batches` matrices from whole.batch.
  void set_global_scale(const Block& whole, int64_t batches, int threads) const {
    const core::Array& given = problem_.given_global_scale;
    const core::MutableArray& out = problem_.out.global_scale;
    const auto for_each_part = [&](const auto& visit) {
      for_each_block(threads, Grid::of_tasks(whole, batches), visit);
    };
    const float scale = given.present() ? core::load(given.data, given.type, given.index(whole.batch, 0, 0))
                                        : core::searched_global_scale(
                                              search(for_each_part, &Quantizer::extend_by_finite).amax_bits,
                                              problem_.amax_cap);
    core::store(out.data, out.type, out.index(whole.batch, 0, 0), scale);
  }

  // The run holds whole blocks.
  void quantize(const Run& run) const {
    const int64_t block = problem_.out.format.block_k;
    std::array<float, kRunFloats> values;
    read_run(simd_, problem_.source, run, kNoScale, values.data());
    for (int64_t done = 0, k_block = run.column / block; done < run.count; done += block, ++k_block) {
      const int64_t count = std::min(block, run.count - done);
      core::BlockRange range = kEmptyRange;
      if (!given()) extend(values.data() + done, count, range);
      const core::BlockScale scale = set_scale(run.batch, run.row, k_block, range);
      simd_.to_elements(values.data() + done, count, scale, problem_.rule.element, given());
    }
    write_run(simd_, values.data(), problem_.out.elements, run);
  }

  // `for_each_part(visit)` visits parts that make up the block, on any threads.
  template <class ForEachPart>
  void quantize(const Block& block, const ForEachPart& for_each_part) const {
    const core::MutableMatrix& out = problem_.out;
    const bool searched = !given() && block.columns > 0;
    const core::BlockRange range = searched ? search(for_each_part, &Quantizer::extend) : core::BlockRange{};
    const core::BlockScale scale =
        set_scale(block.batch, out.row_block(block.row), out.k_block(block.column), range);
    for_each_part([&](const Block& part) { cast(part, scale); });
  }

  void cast(const Block& block, const core::BlockScale& scale) const {
    const DType element = problem_.out.elements.type;
    const bool while_reading = !given() && !core::is_integer(element) && scale.multiplier != 0;
    block.for_each_run([&](const Run& run) {
      std::array<float, kRunFloats> values;
      read_run(simd_, problem_.source, run, while_reading ? scale.multiplier : kNoScale, values.data());
      if (!while_reading) simd_.to_elements(values.data(), run.count, scale, element, given());
      write_run(simd_, values.data(), problem_.out.elements, run);
    });
  }

 private:
  using ExtendRange = void (Quantizer::*)(const float* values, int64_t count, core::BlockRange& range) const;

  bool given() const { return problem_.given_scales.present(); }

  core::BlockScale set_scale(int64_t batch, int64_t row_block, int64_t k_block,
                             const core::BlockRange& range) const {
    const core::MutableMatrix& out = problem_.out;
    const core::Array& scales = problem_.given_scales;
    const core::BlockScale block =
        given()
            ? core::given_block(core::load(scales.data, DType::f32, scales.index(batch, row_block, k_block)),
                                problem_.rule)
            : core::searched_block(range, problem_.rule, problem_.amax_cap, out.global(batch));
    core::store(out.scales.data, out.scales.type, out.scales.index(batch, row_block, k_block), block.scale);
    if (out.format.offset) {
      core::store(out.offsets.data, out.offsets.type, out.offsets.index(batch, row_block, k_block),
                  block.offset);
    }
    return block;
  }

  void extend(const float* values, int64_t count, core::BlockRange& range) const {
    range.amax_bits = std::max(range.amax_bits, simd_.amax_bits(values, count));
    if (problem_.out.format.offset) simd_.extend_range(values, count, range);
  }

  void extend_by_finite(const float* values, int64_t count, core::BlockRange& range) const {
    uint32_t bits = simd_.amax_bits(values, count);
    if (!core::is_finite(core::bit_cast<float>(bits))) {
      bits = 0;
      for (int64_t i = 0; i < count; ++i) bits = std::max(bits, core::finite_magnitude_bits(values[i]));
    }
    range.amax_bits = std::max(range.amax_bits, bits);
  }

  template <class ForEachPart>
  core::BlockRange search(const ForEachPart& for_each_part, ExtendRange extend_by) const {
    std::mutex mutex;
    core::BlockRange all = kEmptyRange;
    for_each_part([&](const Block& part) {
      core::BlockRange range = kEmptyRange;
      part.for_each_run([&](const Run& run) {
        std::array<float, kRunFloats> values;
        read_run(simd_, problem_.source, run, kNoScale, values.data());
        (this->*extend_by)(values.data(), run.count, range);
      });
      const std::scoped_lock lock(mutex);
      all = {std::max(all.amax_bits, range.amax_bits), std::min(all.min, range.min),
             std::max(all.max, range.max)};
    });
    return all;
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
                   [&](const Block& block) { quantizer.cast(block, {kNoScale, kNoScale}); });
    return;
  }
  if (format.global) {
    const int64_t sharing = problem.out.global_scale.batch_stride == 0 ? problem.batch : 1;
    for (Block matrix = whole; matrix.batch < problem.batch; matrix.batch += sharing) {
      quantizer.set_global_scale(matrix, sharing, threads);
    }
  }
  if (format.block_rows == 1 && format.block_k != 0)
    return for_each_run(threads, whole, problem.batch, [&](const Run& run) { quantizer.quantize(run); });
  const Grid blocks(whole, problem.batch, format.block_rows, format.block_k);
  if (blocks.block_elements() < kSharedBlockElements) {
    for_each_block(threads, blocks, [&](const Block& block) {
      if (block.rows > 1) prefetch_block(problem.source, block);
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
