#include "launch/launcher.hpp"

#include <algorithm>
#include <array>
#include <optional>
#include <type_traits>
#include <utility>
#include <vector>

#include "core/window.hpp"
#include "cpu/conv.hpp"
#include "cpu/cpu.hpp"
#include "cpu/grouped.hpp"
#include "cpu/linear.hpp"
#include "cuda/conv/launches.hpp"
#include "cuda/convert/convert.hpp"
#include "cuda/cuda.hpp"
#include "cuda/grouped/group_table.hpp"
#include "cuda/grouped/sort.hpp"
#include "cuda/hopper/fp4_conv.hpp"
#include "cuda/hopper/hopper.hpp"
#include "cuda/linear/linear.hpp"
#include "cuda/moe/moe.hpp"
#include "cuda/naive.hpp"
#include "cuda/portable/portable.hpp"
#include "cuda/portable/thin.hpp"
#include "cuda/quantize/transposed_source.hpp"
#include "cuda/runtime/context_guard.hpp"
#include "cuda/skinny/skinny.hpp"
#include "launch/chunks.hpp"
#include "launch/im2col.hpp"
#include "plan/moe_steps.hpp"
#include "plan/planner.hpp"
#include "plan/route_workspace.hpp"
#include "plan/sort_steps.hpp"
#include "reference/conv.hpp"
#include "reference/reference.hpp"

namespace lowmm::launch {
namespace {

using namespace planning;
using core::FilterOrder;

// A build without CUDA plans no GPU launch, and links no GPU code.
constexpr bool kWithCuda = LOWMM_WITH_CUDA;

void normalize(const core::NormProblem& problem, const DeviceModel& device, const Context& context) {
  if (device.kind == Device::cpu) return cpu::normalize(problem, device.processors);
  if constexpr (kWithCuda) cuda::normalize(problem, device, context);
}

void quantize(const core::QuantizeProblem& problem, const DeviceModel& device, const Context& context) {
  device.kind == Device::cpu ? cpu::quantize(problem, device.processors) : cuda::quantize(problem, context);
}

void route(const core::RouteProblem& problem, const DeviceModel& device, const Context& context) {
  if (device.kind == Device::cpu) return cpu::route(problem, device.processors);
  if constexpr (kWithCuda) cuda::route(problem, device, context);
}

// Calls launch() with the device's context current.
template <class Launches>
void on_device(Device device, const Launches& launch) {
  if (device.kind == Device::cpu) return launch();
  if constexpr (kWithCuda) {
    const cuda::ContextGuard guard(device.index);
    launch();
  }
}

// A launch may change the problem that the launches after it see: a copy takes the place of its operand, and
// a convolution or a layer hands over to one of its GEMMs.
class Launcher {
 public:
  Launcher(const Problem& problem, const DeviceModel& device, const Context& context)
      : problem_(problem), device_(device), workspace_(context.workspace), context_(context) {}

  void run(std::span<const Launch> launches) {
    for (rest_ = launches; !rest_.empty();) {
      const Launch& launch = rest_.front();
      rest_ = rest_.subspan(1);
      // The offset of an empty allocation may lie past the end.
      context_.workspace = workspace_.subspan(std::min<size_t>(launch.offset, workspace_.size()));
      std::visit([this](const auto& kind) { dispatch(kind); }, launch.kind);
    }
  }

 private:
  template <class Kind>
  void dispatch(const Kind& launch) {
    if constexpr (requires { on_cpu(launch); }) {
      if (device_.kind == Device::cpu) return on_cpu(launch);
    }
    if constexpr (kWithCuda && !std::is_same_v<Kind, CpuLaunch>) on_gpu(launch);
  }

  // NOLINTBEGIN(bugprone-unchecked-optional-access): the schedule has a step only if it exists
  void dispatch(const LinearLaunch& launch) {
    if (!linear_)
      linear_ = steps_of(std::get<core::LinearProblem>(problem_), launch.route, workspace_.data());
    switch (launch.step) {
      case LinearLaunch::normalize: return normalize(linear_->prologue.normalize.value(), device_, context_);
      case LinearLaunch::quantize: return quantize_tokens(linear_->prologue.quantize.value());
      case LinearLaunch::epilogue:
        return step<cpu::run_epilogue, cuda::run_epilogue>(linear_->epilogue.value());
      case LinearLaunch::gemm: problem_ = linear_->gemm.gemm;
    }
  }

  void dispatch(const MoeLaunch& launch) {
    if (!moe_) {
      layer_ = std::get<core::MoeProblem>(problem_);
      moe_ = steps_of(*layer_, launch.route, workspace_.data());
    }
    const MoeSteps& moe = *moe_;
    switch (launch.step) {
      case MoeLaunch::route_tokens: return route(moe.route.value(), device_, context_);
      case MoeLaunch::quantize_tokens: return quantize(moe.quantize_tokens.value(), device_, context_);
      case MoeLaunch::quantize_rows: return quantize(moe.quantize_rows.value(), device_, context_);
      case MoeLaunch::gather: return step<cpu::gather, cuda::gather>(moe.gather);
      case MoeLaunch::activate: return step<cpu::activate, cuda::activate>(moe.activate.value());
      case MoeLaunch::combine: return step<cpu::combine, cuda::combine>(moe.combine_part(launch.part));
      case MoeLaunch::gate_up:
      case MoeLaunch::down:
        in_gate_up_ = launch.step == MoeLaunch::gate_up;
        problem_ = in_gate_up_ ? moe.gate_up : moe.down_part(launch.part);
        table_ = {};
    }
  }

  void on_gpu(const ExpertLaunch& launch) {
    using enum core::ExpertGemmProblem::Role;
    const auto role = in_gate_up_ ? gate_up : launch.combines ? combined_down : down;
    cuda::skinny::launch(expert_gemm_of(layer_.value(), moe_.value(), role), launch, context_);
  }
  // NOLINTEND(bugprone-unchecked-optional-access)

  // A layer's workspace has room to transpose its tokens.
  void quantize_tokens(const core::QuantizeProblem& problem) const {
    const core::MutableMatrix& out = problem.out;
    if (device_.kind == Device::cuda &&
        cuda::transposing_bytes(problem.source, out.format, 1, out.rows, out.k) > 0)
      return cuda::quantize_mn_major(problem, context_);
    quantize(problem, device_, context_);
  }

  template <auto kOnCpu, auto kOnGpu>
  void step(const auto& problem) const {
    if (device_.kind == Device::cpu) return kOnCpu(problem, device_.processors);
    if constexpr (kWithCuda) kOnGpu(problem, device_, context_);
  }

  // The GEMM, with whatever is fused into it.
  core::LinearProblem fused(const core::GemmProblem& gemm) const {
    if (!linear_) return {gemm};
    return {gemm, linear_->gemm.prologue, linear_->gemm.epilogue};
  }

  template <class Kind>
  Kind* as() {
    return std::get_if<Kind>(&problem_);
  }
  core::ConvProblem& conv() { return std::get<core::ConvProblem>(problem_); }
  std::byte* scratch() const { return context_.workspace.data(); }
  cuda::conv::Queue queue() const { return {device_, context_.stream}; }

  core::GemmProblem gemm() {
    if (const auto* grouped = as<core::GroupedProblem>()) return grouped->gemm;
    return as<core::ConvProblem>() != nullptr ? conv().gemm(FilterOrder::taps)
                                              : std::get<core::GemmProblem>(problem_);
  }

  void on_cpu(const CpuLaunch& launch) {
    const int threads = device_.processors;
    const bool exact = launch.kind == CpuLaunch::reference;
    const int64_t dot_rows = launch.kind == CpuLaunch::dot ? INT64_MAX : launch.dot_rows.value_or(0);
    if (const auto* windows = as<core::ConvProblem>()) {
      exact ? reference::conv3d(*windows, threads) : cpu::conv3d(*windows, launch.order, threads);
    } else if (const auto* grouped = as<core::GroupedProblem>()) {
      exact ? reference::grouped_gemm(*grouped, threads) : cpu::grouped_gemm(*grouped, dot_rows, threads);
    } else {
      for (const core::GemmProblem& each :
           as<GemmList>() ? *as<GemmList>() : GemmList(as<core::GemmProblem>(), 1))
        exact ? reference::gemm(each, threads) : cpu::gemm(each, dot_rows, threads);
    }
  }

  void on_cpu(const CopyLaunch& launch) {
    const core::ConvProblem from = conv();
    if (launch.kind == CopyLaunch::filter) {
      conv().filter = from.filter.reordered(scratch(), launch.order, from.operands, Device::cpu);
      cpu::reorder_filter({from.filter, conv().filter, from.device}, device_.processors);
    } else {
      conv().x = from.input_copy(scratch()).readable();
      cpu::copy_volume(from.x, conv().x.writable(), device_.processors);
    }
  }

  void on_gpu(const CopyLaunch& launch) {
    const core::ConvProblem from = conv();
    if (launch.kind == CopyLaunch::filter) {
      conv().filter = from.filter.reordered(scratch(), launch.order, from.operands, Device::cuda);
      cuda::conv::pack_filter(from.filter, conv().filter, queue());
    } else if (launch.kind == CopyLaunch::input) {
      conv().x = from.input_copy(scratch()).readable();
      cuda::conv::copy_channels_last(from.x, conv().x.writable(), queue());
    } else {
      conv().x =
          core::channels_first(scratch(), from.x.type, from.x.outer, from.x.channels, from.x.dims).readable();
      cuda::conv::copy_to_planes(from.x, scratch(), queue());
    }
  }

  void on_gpu(const Fp4Launch& launch) { cuda::hopper::launch(conv(), launch, device_, context_); }

  void on_gpu(const PointwiseLaunch& /*launch*/) { problem_ = pointwise_gemm(conv()); }

  void on_gpu(const Im2colLaunch& launch) {
    const core::ConvProblem whole = conv();
    const cuda::conv::WindowMap map(whole.shape, whole.x);
    const std::span<const Launch> gemms = rest_;
    std::byte* const rows = scratch();
    for_each_chunk(whole, launch, rows, [&](int64_t first_row, const core::GemmProblem& chunk) {
      const cuda::conv::WindowRows out{first_row, chunk.batch * chunk.m, rows, whole.operands, launch.pitch};
      if (launch.order == FilterOrder::taps) {
        cuda::conv::copy_windows(map, whole.filter_layout(launch.order).tap_channels, out, queue());
      } else {
        cuda::conv::gather_windows(map, {whole.fp4_block, whole.act_amax}, out, queue());
      }
      problem_ = launch.planes ? Problem(one_tap_conv(whole, chunk)) : Problem(chunk);
      const bool full = chunk.batch == launch.batches && chunk.m == launch.rows;
      run(full ? gemms.first(launch.full_launches) : gemms.subspan(launch.full_launches));
    });
  }

  // Takes the next launches, as runs of these lengths.
  template <size_t kCount>
  std::array<std::span<const Launch>, kCount> take(const std::array<int, kCount>& lengths) {
    std::array<std::span<const Launch>, kCount> runs;
    for (size_t i = 0; i < kCount; ++i)
      runs[i] = std::exchange(rest_, rest_.subspan(lengths[i])).first(lengths[i]);
    return runs;
  }

  // Runs launches on another problem, and leaves all as it was.
  void run_inner(const Problem& inner, std::span<const Launch> launches) {
    const Problem outer = std::exchange(problem_, inner);
    const std::span<const Launch> rest = rest_;
    const Context context = context_;
    table_ = {};
    run(launches);
    problem_ = outer;
    rest_ = rest;
    context_ = context;
  }

  void on_gpu(const RewriteLaunch& launch) {
    const auto runs = take(launch.launches);
    const auto* grouped = as<core::GroupedProblem>();
    if (grouped == nullptr) {
      return rewrite_chunks(
          gemm(), {}, launch, device_, context_,
          [&](const core::GemmProblem& chunk, int shape) { run_inner(chunk, runs.at(shape)); });
    }
    core::GroupedProblem inner = *grouped;
    inner.groups = rewritten_groups(*grouped, launch, context_);
    rewrite_chunks(gemm(), inner.groups, launch, device_, context_,
                   [&](const core::GemmProblem& chunk, int shape) {
                     inner.gemm = chunk;
                     run_inner(inner, runs.at(shape));
                   });
  }

  void on_gpu(const PartsLaunch& launch) {
    const auto runs = take(launch.launches);
    for_each_part(gemm(), launch, scratch(),
                  [&](const core::GemmProblem& parts, int shape) { run_inner(parts, runs.at(shape)); });
  }

  void on_gpu(const SortLaunch& launch) {
    const auto runs = take(launch.launches);
    const auto& whole = std::get<core::GroupedProblem>(problem_);
    const SortSteps steps = sort_steps_of(whole, scratch());
    cuda::deal_ids(whole.groups, steps.ids_in_place, steps.ids_to_sort, context_);
    run_inner(steps.in_place, runs[0]);
    cuda::gather(steps.gather, device_, context_);
    run_inner(steps.sorted, runs[1]);
    cuda::unsort(core::read_only(steps.sorted.gemm.out.values), steps.gather.table.rows, gemm(), device_,
                 context_);
  }

  void on_gpu(const MembersLaunch& /*launch*/) {
    const GemmList list = std::get<GemmList>(problem_);
    const size_t room = std::min<size_t>(member_room(traits_of(list), device_), context_.workspace.size());
    for (core::GemmProblem member : list) {
      if (!is_large_member(member, std::ssize(list))) {
        small_members_.push_back(member);
        continue;
      }
      member.w.constant = false;  // nobody has checked that for a list
      Launcher(member, device_, context_)
          .run(cached_choice({traits_of(member), device_, room})->schedule.launches);
    }
    problem_ = GemmList(small_members_);
    if (small_members_.empty()) rest_ = {};
  }

  void on_gpu(const GroupTableLaunch& launch) {
    table_ =
        cuda::launch_group_table(std::get<core::GroupedProblem>(problem_).groups, launch.block_m, context_);
  }

  void on_gpu(const ConvertLaunch& launch) { converted_ = cuda::convert(gemm(), launch, device_, context_); }

  void on_gpu(const HopperLaunch& launch) {
    if (const auto* windows = as<core::ConvProblem>())
      return cuda::hopper::launch(*windows, launch, context_);
    const core::GemmProblem problem = launch.converted ? converted_ : gemm();
    if (const auto* grouped = as<core::GroupedProblem>())
      return cuda::hopper::launch({problem, grouped->groups, grouped->act, grouped->sources}, table_.entries,
                                  launch, context_);
    cuda::hopper::launch(fused(problem), launch, context_);
  }

  void on_gpu(const SkinnyLaunch& launch) { cuda::skinny::launch(fused(gemm()), launch, context_); }

  void on_gpu(const PortableLaunch& launch) {
    if (const auto* windows = as<core::ConvProblem>())
      return cuda::conv::launch_portable(*windows, launch, device_, context_);
    if (const auto* grouped = as<core::GroupedProblem>())
      return cuda::portable::launch(*grouped, table_, launch, context_);
    cuda::portable::launch(gemm(), launch, device_, context_);
  }

  void on_gpu(const ThinLaunch& launch) {
    const auto* grouped = as<core::GroupedProblem>();
    cuda::portable::launch(grouped != nullptr ? *grouped : core::GroupedProblem{gemm(), {}}, table_, launch,
                           context_);
  }

  void on_gpu(const ReduceLaunch& launch) { cuda::portable::launch(gemm(), launch, device_, context_); }

  void on_gpu(const PortableListLaunch& /*launch*/) {
    const auto* grouped = as<core::GroupedProblem>();
    cuda::portable::launch(grouped != nullptr ? GemmList(&grouped->gemm, 1) : std::get<GemmList>(problem_),
                           table_, device_, context_);
  }

  void on_gpu(const NaiveLaunch& /*launch*/) {
    if (const auto* grouped = as<core::GroupedProblem>())
      return cuda::launch_naive(*grouped, table_, device_, context_);
    cuda::launch_naive(gemm(), device_, context_);
  }

  Problem problem_;
  const DeviceModel& device_;
  std::span<std::byte> workspace_;
  Context context_;  // with the current launch's part of the workspace
  std::span<const Launch> rest_;
  std::optional<core::MoeProblem> layer_;
  std::optional<MoeSteps> moe_;
  bool in_gate_up_ = false;
  std::optional<LinearSteps> linear_;
  core::GemmProblem converted_;  // by the latest conversion
  core::GroupTable table_{};
  std::vector<core::GemmProblem> small_members_;
};

}  // namespace

void drop_constants(Problem& problem) {
  if (auto* gemm = std::get_if<core::GemmProblem>(&problem)) gemm->w.constant = false;
  if (auto* grouped = std::get_if<core::GroupedProblem>(&problem))
    grouped->gemm.w.constant = grouped->groups.constant = false;
  if (auto* linear = std::get_if<core::LinearProblem>(&problem)) linear->gemm.w.constant = false;
  if (auto* conv = std::get_if<core::ConvProblem>(&problem)) conv->filter.constant = false;
  if (auto* moe = std::get_if<core::MoeProblem>(&problem)) moe->gate_up.constant = moe->down.constant = false;
}

void run(const Problem& problem, const Schedule& schedule, const DeviceModel& model, Device device,
         const Context& context) {
  on_device(device, [&] { Launcher(problem, model, context).run(schedule.launches); });
}

void run(const core::RouteProblem& problem, const DeviceModel& model, Device device, const Context& context) {
  on_device(device, [&] { route(problem, model, context); });
}

void run(const PrologueSteps& steps, const DeviceModel& model, Device device, const Context& context) {
  on_device(device, [&] {
    if (steps.normalize) normalize(*steps.normalize, model, context);
    if (steps.quantize) quantize(*steps.quantize, model, context);
  });
}

}  // namespace lowmm::launch
