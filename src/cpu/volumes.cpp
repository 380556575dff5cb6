// Copies and quantization between two 5-D tensors with different layouts.
#include <array>
#include <atomic>

#include "cpu/conv.hpp"
#include "cpu/rows.hpp"
#include "cpu/threads.hpp"

namespace lowmm::cpu {
namespace {

// Cuts two volumes of one size into runs, along the channels or along the width.
class Runs {
 public:
  Runs(const core::Volume& from, const core::MutableVolume& to)
      : from_(from),
        to_(to),
        along_channels_(from.channels >= from.dims[2] || (from.channel_stride == 1 && from.channels >= 16)) {}

  // Calls visit(source, target, run) for the entries from `first` on, on any threads.
  template <class Visit>
  void for_each(int64_t first, int64_t entries, int threads, const Visit& visit) const {
    const core::Dims3 lines{from_.dims[0], from_.dims[1], 1};
    const int64_t width = from_.dims[2];
    const Block line{.rows = along_channels_ ? width : from_.channels,
                     .columns = along_channels_ ? from_.channels : width};
    for_each_block(threads, Grid::of_tasks(line, entries * core::product(lines)), [&](Block block) {
      const int64_t entry = first + block.batch / core::product(lines);
      const core::Dims3 at = core::place_in(lines, block.batch % core::product(lines));
      block.batch = 0;
      const core::Array source = line_of(from_, entry, at);
      const core::MutableArray target = line_of(to_, entry, at);
      block.for_each_run([&](const Run& run) { visit(source, target, run); });
    });
  }

 private:
  template <class Void>
  core::BasicArray<Void> line_of(const core::BasicVolume<Void>& volume, int64_t entry,
                                 const core::Dims3& at) const {
    const core::BasicArray<Void> start{volume.data, volume.type, 0, 0, 1};
    const int64_t across = volume.strides[2];
    return {address(start, 0, 0, volume.index(entry, 0, at)), volume.type, 0,
            along_channels_ ? across : volume.channel_stride,
            along_channels_ ? volume.channel_stride : across};
  }

  const core::Volume& from_;
  const core::MutableVolume& to_;
  bool along_channels_;
};

using Values = std::array<float, kRunFloats>;

}  // namespace

void copy_volume(const core::Volume& from, const core::MutableVolume& to, int threads) {
  const simd::Kernels& simd = simd::kernels();
  Runs(from, to).for_each(0, from.outer, threads,
                          [&](const core::Array& source, const core::MutableArray& target, const Run& run) {
                            if (source.type == target.type) return copy_run(source, target, run);
                            Values values;
                            read_run(simd, source, run, kNoScale, values.data());
                            write_run(simd, values.data(), target, run);
                          });
}

void reorder_filter(const core::FilterReorderProblem& problem, int threads) {
  copy_volume(problem.from.elements, problem.written(), threads);
}

void quantize_volume(const core::VolumeQuantizeProblem& problem, int threads) {
  const simd::Kernels& simd = simd::kernels();
  const Runs runs(problem.source, problem.out);
  const core::Array& given = problem.given_scales;
  const int64_t entries = problem.scale_for_each ? 1 : problem.source.outer;
  for (int64_t first = 0; first < problem.source.outer; first += entries) {
    std::atomic<uint32_t> amax_bits = 0;
    const auto search = [&](const core::Array& source, const core::MutableArray& /*target*/, const Run& run) {
      Values values;
      read_run(simd, source, run, kNoScale, values.data());
      const uint32_t found = simd.amax_bits(values.data(), run.count);
      for (uint32_t known = amax_bits; known < found && !amax_bits.compare_exchange_weak(known, found);) {
      }
    };
    if (!given.present()) runs.for_each(first, entries, threads, search);
    const core::BlockScale scale =
        given.present() ? core::given_scale(core::load(given.data, given.type, given.index(0, first, 0)))
                        : core::searched_scale(amax_bits, problem.amax_cap, problem.out.type);
    core::store(problem.scales.data, DType::f32, problem.scales.index(0, first, 0), scale.scale);
    runs.for_each(first, entries, threads,
                  [&](const core::Array& source, const core::MutableArray& target, const Run& run) {
                    Values values;
                    read_run(simd, source, run, kNoScale, values.data());
                    simd.to_elements(values.data(), run.count, scale, target.type, given.present());
                    write_run(simd, values.data(), target, run);
                  });
  }
}

}  // namespace lowmm::cpu
