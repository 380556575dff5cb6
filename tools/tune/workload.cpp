#include "tune/workload.hpp"

#include <algorithm>
#include <cmath>
#include <memory>

#include "api/gemm_check.hpp"
#include "api/grouped_check.hpp"
#include "api/linear_check.hpp"
#include "api/moe_check.hpp"
#include "cases/moe_shape.hpp"
#include "lowmm/pack.hpp"
#include "ops/grouped_fixture.hpp"

namespace lowmm::tune {
namespace {

using bench::Copies;

constexpr int kRepeatsOfGemm = 3;  // as for Q, K and V
constexpr int kRepeatsInChain = 10;
constexpr int64_t kMostRepeatedTokens = 1024;
constexpr int64_t kMostNeighbourWeights = 20 << 20;
constexpr int64_t kLeastNeighbourK = 1024;
constexpr double kSkew = 0.7;
constexpr size_t kWorkspaceBytes = size_t{3} << 30;
constexpr uintptr_t kNoData = 1024;

template <class... Kinds>
struct Overloaded : Kinds... {
  using Kinds::operator()...;
};

struct Matrix {
  int part;
  int64_t n;
  int64_t k;
};

// The weights of a dense case's calls. A layer starts after attention, so that each norm follows a GEMM.
std::vector<Matrix> matrices_of(const Case& one, int part) {
  const auto& [a, b, c, d] = one.sizes;
  if (one.kind == Case::chain) return {{0, c, d}};
  std::vector<Matrix> all{{0, a, b}, {1, c, d}};
  if (one.kind == Case::layer) all = {{0, a, d}, {1, 2 * b, a}, {2, a, b}, {3, c, a}};
  if (one.tokens > planning::kMostDecodedTokens) return {all.at(part)};
  for (Matrix& each : all) {
    const int64_t most = std::max(kMostNeighbourWeights / each.n / 128 * 128, kLeastNeighbourK);
    if (each.part != part) each.k = std::min(each.k, most);
  }
  return all;
}

int copies_for(const Case& one, int part, int repeats, const bench::DeviceInfo& device) {
  const auto& [groups, top_k, n, k] = one.sizes;
  int64_t weights = 0;  // that one run reads
  if (one.kind >= Case::moe) {
    weights = std::min(groups, one.tokens * top_k) * n * k * (one.kind == Case::moe ? 3 : 1);
  } else {
    for (const Matrix& each : matrices_of(one, part))
      weights += each.n * each.k * (each.part == part ? repeats : 1);
  }
  const int64_t bytes = weights * bit_width(one.kernel.w.element) / 8;
  return static_cast<int>(
      std::min<int64_t>(ceil_div(5 * static_cast<int64_t>(device.cache_bytes) / 2, bytes), 16));
}

// Formats that another family of kernels serves.
Kernel unlike(const Kernel& kernel) {
  return Kernel::parse(kernel.a.element == DType::e4m3 && bit_width(kernel.w.element) == 8
                           ? "bf16:int4_g32"
                           : "fp8_group:fp8_block");
}

const planning::HopperKernel* kernel_of(const planning::Schedule& schedule) {
  const auto* launch = schedule.find<planning::HopperLaunch>();
  return launch == nullptr ? nullptr : launch->kernel;
}

bench::MoeShape routing_of(const Case& one) {
  return {
      .tokens = one.tokens, .experts = one.sizes[0], .top_k = one.sizes[1], .skew = one.skewed ? kSkew : 0};
}

}  // namespace

Workload::Workload(const Case& one, int part, const planning::DeviceModel& device, bench::Machine* machine)
    : case_(one),
      part_(part),
      model_(device),
      machine_(machine),
      token_format_(bench::token_format(one.kernel)),
      copies_(machine == nullptr ? 1 : copies_for(one, part, repeats(), machine->info())) {
  if (machine != nullptr) {
    context_ = machine->context();
    context_.workspace = machine->arena().allocate(kWorkspaceBytes);
  }
  constexpr int64_t kColumns = 1024;
  const auto row = [&] { return values(token_format_, {1, kColumns}).data.data; };
  foreign_ = {token_format_.element, 1, kColumns, row(), kColumns, row()};
  if (one.kind < Case::moe) add_dense();
  if (one.kind == Case::moe) add_moe();
  if (one.kind == Case::grouped) add_grouped();
  if (machine != nullptr) plan_neighbours();
}

int Workload::repeats() const {
  if (case_.kind == Case::chain) return kRepeatsInChain;
  return case_.kind == Case::gemms && case_.tokens <= kMostRepeatedTokens ? kRepeatsOfGemm : 1;
}

Device Workload::device() const { return machine_ == nullptr ? Device{model_.kind} : machine_->device(); }

MutableOperand Workload::values(const Format& format, const Dims& shape, float deviation) const {
  if (machine_ == nullptr) return bench::dense_operand(format, shape, device());
  Copies stored(*machine_, format, shape, 1);
  const bench::Arena::Scope scratch(machine_->arena());
  Copies source = format.scaled ? Copies(*machine_, {DType::bf16}, shape, 1) : stored;
  source.fill_normal(machine_->arena().used(), deviation);
  if (format.scaled) stored.convert(source[0]);
  return stored[0];
}

// Their deviation keeps the results near 1.
std::vector<Operand> Workload::weights(const Kernel& kernel, const Dims& shape, int count) const {
  const Operand plain = values(kernel.w, shape, 1 / std::sqrt(static_cast<float>(shape[shape.size() - 1])));
  const size_t bytes = packed_bytes(plain, kernel.a);
  std::vector<Operand> all(count);
  for (Operand& packed : all) {
    packed = machine_ == nullptr
                 ? as_packed(plain, kernel.a, {reinterpret_cast<const std::byte*>(kNoData), bytes})
                 : pack(plain, kernel.a, machine_->arena().allocate(bytes), context_);
  }
  return all;
}

View Workload::indices(std::span<const int32_t> values, const Dims& shape) const {
  return {machine_ == nullptr ? nullptr : bench::uploaded(*machine_, values).data,
          DType::i32,
          shape,
          {},
          device()};
}

template <class Kind>
void Workload::add_step(Kind call, const Kernel& kernel, const Dims& shape, bool timed) {
  Step& step = steps_.emplace_back(Step{timed, {}});
  for (const Operand& each : weights(kernel, shape, copies_ * (timed ? repeats() : 1))) {
    call.w = each;
    step.calls.emplace_back(call);
  }
}

void Workload::add_dense() {
  const auto rows = [&](int64_t columns) { return values(token_format_, {case_.tokens, columns}).data; };
  for (const auto& [part, n, k] : matrices_of(case_, part_)) {
    if (case_.kind != Case::layer) {
      const Kernel kernel = part == part_ ? case_.kernel : unlike(case_.kernel);
      add_step(Gemm{.a = values(kernel.a, {case_.tokens, k}),
                    .out = rows(n),
                    .options = {.fast_accum = case_.fast_accum}},
               kernel, {n, k}, part == part_);
      continue;
    }
    Linear call{
        .x = {rows(k)}, .out = rows(part == 1 ? n / 2 : n), .options = {.activations = case_.kernel.a}};
    if (part % 2 == 0) call.options.residual = rows(n);
    if (part % 2 == 1) call.options.norm = RmsNorm{values(token_format_, {k}).data};
    if (part == 1) call.options.act = {Activation::silu_mul};
    add_step(call, case_.kernel, {n, k}, part == part_);
  }
}

void Workload::add_moe() {
  const auto& [experts, top_k, hidden, intermediate] = case_.sizes;
  Moe call{.x = values(token_format_, {case_.tokens, hidden}),
           .topk_weights = values({DType::f32}, {case_.tokens, top_k}).data,
           .out = values(token_format_, {case_.tokens, hidden}).data,
           .options = {.activations = case_.kernel.a}};
  const std::vector<Operand> gate_up = weights(case_.kernel, {experts, 2 * intermediate, hidden}, copies_);
  const std::vector<Operand> down = weights(case_.kernel, {experts, hidden, intermediate}, copies_);
  Step& step = steps_.emplace_back(Step{true, {}});
  for (int copy = 0; copy < copies(); ++copy) {
    const auto ids = machine_ == nullptr ? std::vector<int32_t>() : routing_of(case_).routing(copy);
    call.topk_ids = indices(ids, {case_.tokens, top_k});
    call.gate_up = gate_up[copy];
    call.down = down[copy];
    step.calls.emplace_back(call);
  }
}

void Workload::add_grouped() {
  const auto& [groups, top_k, n, k] = case_.sizes;
  std::vector<int32_t> sizes(groups, static_cast<int32_t>(case_.skewed ? 0 : case_.tokens / groups));
  if (case_.skewed && machine_ != nullptr) {
    for (const int32_t id : routing_of(case_).routing(0)) ++sizes[id];
  }
  add_step(GroupedGemm{.a = values(case_.kernel.a, {case_.tokens, k}),
                       .out = values(token_format_, {case_.tokens, n}).data,
                       .groups = {.values = indices(sizes, {groups})}},
           case_.kernel, {groups, n, k}, /*timed=*/true);
}

planning::Request Workload::request_for(const Step& step) const {
  using planning::Request;
  return std::visit(
      Overloaded{[&](const Linear& one) { return Request{api::CheckedLinear(one).traits(), model_}; },
                 [&](const Gemm& one) { return Request{api::CheckedGemm(one).traits(), model_}; },
                 [&](const Moe& one) { return Request{api::CheckedMoe(one).traits(), model_}; },
                 [&](const GroupedGemm& one) { return Request{api::CheckedGrouped(one).traits(), model_}; }},
      step.calls.front());
}

planning::Request Workload::request() const {
  return request_for(*std::ranges::find(steps_, true, &Step::timed));
}

void Workload::plan_neighbours() {
  for (int part = 0; part < std::ssize(steps_); ++part) {
    Step& step = steps_[part];
    if (step.timed) continue;
    const planning::Request request = request_for(step);
    const planning::Schedules all = planning::candidates(request);
    auto chosen = all.begin();
    if (case_.kind == Case::layer)
      chosen = std::ranges::find(all, kernel_of(planning::choose(Workload(case_, part, model_).request())),
                                 kernel_of);
    step.plan = plan_of(request, chosen == all.end() ? all.front() : *chosen);
  }
}

bool Workload::shares(const planning::Schedule& schedule) const {
  return kernel_of(schedule) != nullptr && std::ranges::any_of(steps_, [&](const Step& step) {
           return step.plan && kernel_of(step.plan->planned().schedule) == kernel_of(schedule);
         });
}

void Workload::run(int copy, const std::optional<Plan>& plan) const {
  machine_->elementwise(foreign_);
  for (const Step& step : steps_) {
    const std::optional<Plan>& own = step.timed ? plan : step.plan;
    if (!own) continue;
    const Plan* forced = &*own;
    const size_t count = step.calls.size() / copies_;
    for (const Call& call : std::span(step.calls).subspan(copy * count, count)) {
      std::visit(Overloaded{[&](const Linear& one) { linear(one, context_, forced); },
                            [&](const Gemm& one) { gemm(one, context_, forced); },
                            [&](const Moe& one) { moe(one, context_, forced); },
                            [&](const GroupedGemm& one) { grouped_gemm(one, context_, forced); }},
                 call);
    }
  }
}

Plan plan_of(const planning::Request& request, const planning::Schedule& schedule) {
  return Plan(std::make_shared<planning::Planned>(planning::Planned{request, schedule}));
}

}  // namespace lowmm::tune
