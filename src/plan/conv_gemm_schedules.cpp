// The convolutions that a GEMM computes: from x itself, or from chunks of its windows in the workspace.
#include <algorithm>
#include <optional>
#include <utility>

#include "plan/conv_schedules.hpp"
#include "plan/cost_terms.hpp"

namespace lowmm::planning {
namespace {

using core::FilterOrder;

constexpr int64_t kChunkUnit = 128;  // rows
constexpr int64_t kMaxChunkUnits = 65535;
constexpr int64_t kMaxConvScratchBytes = 256 << 20;  // beside the copies of the operands
constexpr int64_t kMaxChunkBytes = kMaxConvScratchBytes - kMaxWorkspaceBytes - 4 * kWorkspaceAlignment;
constexpr int64_t kLeastRoom = 16 << 20;

constexpr int kSectorBytes = 32;
constexpr double kGatheredPerCycle = 3.2;  // elements, by one SM

std::optional<Schedule> best_on(BackendId backend, const GemmTraits& traits, const DeviceModel& device,
                                const Search& search = Search()) {
  Schedules all = schedules_on(backend, traits, device, search);
  return all.empty() ? std::nullopt : std::optional(std::move(all.front()));
}

class Chunker {
 public:
  Chunker(const ConvTraits& traits, const DeviceModel& device, FilterOrder order)
      : traits_(traits),
        device_(device),
        order_(order),
        whole_(traits.filter(order).gemm),
        pitch_(round_up(whole_.k, kSectorBytes / core::element_bytes(traits.operands))),
        row_bytes_(core::bytes_of(traits.operands, pitch_)) {
    const int64_t pixel_bytes = core::bytes_of(traits.x_type, traits.shape.channels);
    strided_ = !traits.x_planar && pixel_bytes > kSectorBytes;
    if (!strided_ || traits.fp4_block == 0) return;
    // FP4 needs all the bits of FP32. What those take beyond a 16-bit copy comes out of the chunks' room.
    const int64_t bytes = traits.shape.batch * core::product(traits.shape.input) * pixel_bytes;
    const int64_t room = kMaxChunkBytes - (traits.x_type == DType::f32 ? bytes / 2 : 0);
    if (room < std::max(kLeastRoom, row_bytes_)) return;
    room_ = room;
    planar_bytes_ = bytes;
    strided_ = false;
  }

  // The chunk's size in kChunkUnit rows: as large as the room allows, in whole waves of tiles, or a half or a
  // quarter of one. A chunk that fits L2 saves no time that its launches do not cost.
  int64_t size() const {
    const int64_t all = ceil_div(whole_.batch * whole_.m, kChunkUnit);
    const int64_t units = std::clamp<int64_t>(room_ / (kChunkUnit * row_bytes_), 1, kMaxChunkUnits);
    if (units >= all) return all;
    for (const int parts : {1, 2, 4}) {
      const int wave = std::max(device_.processors / parts, 1);
      if (units >= wave) return units / wave * wave;
    }
    return units;
  }

  // Only the kernels for windows store planes at full speed. They take a chunk as the input of a
  // pointwise convolution, whose packed filter is the same matrix.
  bool may_store_planes() const {
    return traits_.out_planar && order_ == FilterOrder::channels && whole_.w.packed;
  }

  void add(BackendId backend, int64_t units, bool planes, const Search& search, Schedules& all) const {
    const int64_t most = std::min(units * kChunkUnit, room_ / row_bytes_);
    GemmTraits full = whole_;
    full.a.tma = true;  // even where all the rows would be too many
    full.m = std::min(most, whole_.m);
    full.batch = std::min(most / full.m, whole_.batch);
    full.taps = planes ? 1 : 0;
    GemmTraits last = full;
    last.m = (whole_.m - 1) % full.m + 1;
    last.batch = (whole_.batch - 1) % full.batch + 1;
    const double chunks = real(ceil_div(whole_.m, full.m)) * real(ceil_div(whole_.batch, full.batch));
    const double short_chunks = last == full ? 0 : real(last.m < full.m ? whole_.batch : 1);

    Im2colLaunch launch{order_, planes, static_cast<int>(units), 0, full.batch, full.m, pitch_};
    const std::optional<Schedule> gemm = best_for(backend, full, search.after({{{launch}}}));
    const std::optional<Schedule> last_gemm = !gemm || last == full ? gemm : best_for(backend, last);
    if (!gemm || !last_gemm) return;
    launch.full_launches = static_cast<int>(gemm->launches.size());

    Schedule& schedule =
        all.emplace_back(with_ready_operands(traits_, device_, order_, order_ == FilterOrder::taps));
    if (planar_bytes_ > 0) {
      schedule.launches.push_back(
          {CopyLaunch{CopyLaunch::planar_input}, schedule.workspace.take(planar_bytes_)});
      schedule.estimate_us += copy_us(2 * real(planar_bytes_), device_);
    }
    schedule.launches.push_back({launch, schedule.workspace.take(full.batch * full.m * row_bytes_)});
    const int64_t offset =
        schedule.workspace.take(std::max(gemm->workspace.bytes(), last_gemm->workspace.bytes()));
    schedule.append(*gemm, offset);
    schedule.append(*last_gemm, offset);
    schedule.estimate_us += read_us() + (chunks - short_chunks) * (write_us(full) + gemm->estimate_us) +
                            short_chunks * (write_us(last) + last_gemm->estimate_us) +
                            strided_stores_us(traits_, *gemm, device_);
  }

 private:
  std::optional<Schedule> best_for(BackendId backend, const GemmTraits& chunk,
                                   const Search& search = Search()) const {
    if (chunk.taps == 0) return best_on(backend, chunk, device_, search);
    const double share = real(chunk.batch * chunk.m) / real(traits_.shape.rows());
    const Schedules all = schedules_on(backend, chunk, device_, every_launch(search));
    if (all.empty()) return std::nullopt;
    return std::ranges::min(all, {}, [&](const Schedule& gemm) {
      return gemm.estimate_us + share * strided_stores_us(traits_, gemm, device_);
    });
  }

  // The time to read x, which the chunks do once between them.
  double read_us() const {
    const core::ConvShape& shape = traits_.shape;
    const int64_t elements = shape.batch * shape.channels * core::product(shape.input);
    return copy_us(real(core::bytes_of(traits_.x_type, elements)), device_) - copy_us(0, device_);
  }

  double write_us(const GemmTraits& chunk) const {
    const double rows = real(chunk.batch * chunk.m);
    const double memory_us = copy_us(rows * real(row_bytes_), device_);
    if (order_ == FilterOrder::taps) return memory_us;
    const double per_cycle = (strided_ ? kLinesPerCycle : kGatheredPerCycle) * device_.processors;
    return std::max(memory_us, copy_us(0, device_) + cycles_us(rows * real(pitch_) / per_cycle, device_));
  }

  const ConvTraits& traits_;
  const DeviceModel& device_;
  FilterOrder order_;
  const GemmTraits& whole_;
  int64_t pitch_;
  int64_t row_bytes_;
  int64_t room_ = kMaxChunkBytes;  // for a chunk
  int64_t planar_bytes_ = 0;       // of a copy of x in NCDHW, if one is made
  bool strided_;                   // neighbouring pixels of what is gathered lie in different lines
};

void add_planar_gemms(const ConvTraits& traits, const GemmTraits& planar, const DeviceModel& device,
                      const Search& search, Schedules& all) {
  Schedule start = with_ready_operands(traits, device, FilterOrder::taps, /*channels_last=*/false);
  start.launches.push_back({PointwiseLaunch{}});
  // The general route is left out, since it takes no bias by rows.
  for (const Schedule& gemm : hopper_schedules(planar, device, search)) {
    Schedule& schedule = all.emplace_back(start);
    schedule.append(gemm, schedule.workspace.take(gemm.workspace.bytes()));
    schedule.estimate_us += gemm.estimate_us;
  }
}

}  // namespace

void add_pointwise(const ConvTraits& traits, const DeviceModel& device, const Search& search,
                   Schedules& all) {
  if (!device.has(BackendId::hopper)) return;
  if (traits.planar_gemm) return add_planar_gemms(traits, *traits.planar_gemm, device, search, all);
  const bool flat = traits.x_flat || !traits.x_ready;  // a copy of x is flat
  if (!traits.shape.pointwise() || !flat || traits.fp4_block != 0 || traits.shape.channels == 0) return;
  GemmTraits whole = traits.filter(FilterOrder::taps).gemm;
  whole.k = traits.copied_channels;
  Schedule schedule = with_ready_operands(traits, device, FilterOrder::taps);
  schedule.launches.push_back({PointwiseLaunch{}});
  const std::optional<Schedule> gemm = best_on(BackendId::hopper, whole, device, search.after(schedule));
  if (!gemm) return;
  schedule.append(*gemm, schedule.workspace.take(gemm->workspace.bytes()));
  schedule.estimate_us += gemm->estimate_us + strided_stores_us(traits, *gemm, device);
  all.push_back(std::move(schedule));
}

void add_im2col(const ConvTraits& traits, const DeviceModel& device, const Search& search, Schedules& all) {
  if (traits.shape.channels == 0) return;
  for (const FilterOrder order : {FilterOrder::taps, FilterOrder::channels}) {
    if (order == FilterOrder::taps ? traits.fp4_block != 0 : core::is_fp8(traits.operands)) continue;
    const Chunker chunker(traits, device, order);
    const int forced = search.number("chunk").value_or(0);
    const int64_t units = forced > 0 ? forced : chunker.size();
    if (chunker.may_store_planes()) chunker.add(BackendId::hopper, units, /*planes=*/true, search, all);
    chunker.add(BackendId::hopper, units, /*planes=*/false, search, all);
    // On other GPUs nothing else takes FP4.
    if (traits.fp4_block != 0) chunker.add(BackendId::portable, units, /*planes=*/false, search, all);
  }
}

}  // namespace lowmm::planning
