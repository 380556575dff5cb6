#include "ops/grouped_fixture.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "check/sampled_rows.hpp"
#include "core/element.hpp"
#include "device/random.hpp"
#include "errors.hpp"
#include "lowmm/pack.hpp"
#include "lowmm/quantize.hpp"
#include "plan/schedule.hpp"
#include "reference/reference.hpp"

namespace lowmm::bench {
namespace {

constexpr uint64_t kScatterSeed = 5;
constexpr int64_t kSampledGroups = 5;
constexpr int64_t kSampledRows = 12;
constexpr int64_t kSampledColumns = 48;

bool is_empty(const Shape& member) { return member.m == 0 || member.k == 0; }

// Some of the groups that have an output, the first and the last among them.
std::vector<int64_t> sampled_groups(const std::vector<Shape>& members) {
  std::vector<int64_t> written;
  for (int64_t group = 0; group < std::ssize(members); ++group) {
    if (!is_empty(members[group])) written.push_back(group);
  }
  std::vector<int64_t> groups = pick(std::ssize(written), kSampledGroups);
  for (int64_t& group : groups) group = written[group];
  return groups;
}

// The transposed view of the same bytes, in which K is the strided dimension.
MutableOperand as_stored(MutableOperand operand, bool transposed) {
  if (!transposed) return operand;
  const Dims& shape = operand.data.shape;
  operand.data.strides = shape.size() == 2 ? Dims{1, shape[0]} : Dims{shape[1] * shape[2], 1, shape[1]};
  return operand;
}

int64_t count_of(const Dims& shape) { return static_cast<int64_t>(dense_bytes(DType::i8, shape)); }

}  // namespace

Work grouped_work(std::span<const Shape> members, const GemmSetup& setup, const Peaks& peaks) {
  Work total{.peak_tflops = peak_for(setup.kernel, peaks)};
  for (const Shape& member : members) {
    if (member.m == 0) continue;
    const Work work = gemm_work(member, setup, peaks);
    total.flops += work.flops;
    total.bytes += work.bytes;
  }
  return total;
}

View uploaded(Machine& machine, std::span<const int32_t> values) {
  const std::span<std::byte> memory = machine.arena().allocate(values.size_bytes());
  machine.copy(memory.data(), values.data(), memory.size());
  return {memory.data(), DType::i32, {std::ssize(values)}, {}, machine.device()};
}

GroupedFixture::GroupedFixture(Machine& machine, const std::vector<Shape>& members, GroupLayout layout,
                               const GemmSetup& setup)
    : Fixture(cold_cache_copies(grouped_work(members, setup, {}).bytes, machine.info(), 0)),
      machine_(machine),
      layout_(layout),
      setup_(setup) {
  if (((layout == GroupLayout::dgrad || layout == GroupLayout::wgrad) &&
       core::is_4bit(setup.kernel.w.element)) ||
      (layout == GroupLayout::wgrad && core::is_4bit(setup.kernel.a.element)))
    throw Unsupported("4-bit elements lie along the summed dimension, so they cannot be stored transposed");
  for (const Shape& member : members) deepest_ = std::max(deepest_, member.k);
  const bool is_list = layout == GroupLayout::list;
  is_list ? add_own_parts(members) : add_shared_part(members);
  const size_t needed = is_list ? grouped_workspace_bytes(list(0)) : grouped_workspace_bytes(problem(0));
  if (needed > context_.workspace.size()) context_.workspace = machine.arena().allocate(needed);
  poisoned_bytes_ = std::max(needed, planning::kMaxWorkspaceBytes);
}

void GroupedFixture::add_own_parts(const std::vector<Shape>& members) {
  const std::vector<int64_t> sampled = sampled_groups(members);
  for (int64_t group = 0; group < std::ssize(members); ++group) {
    const Place place{members[group]};
    const auto [m, n, k, batch] = place.shape;
    add_part({m, k}, {n, k}, {m, n}, std::span(&place, std::ranges::count(sampled, group)));
  }
}

void GroupedFixture::add_shared_part(const std::vector<Shape>& members) {
  const bool along_k = divides_k(layout_);
  const bool masked = layout_ == GroupLayout::masked;
  const auto count = std::ssize(members);
  std::vector<int32_t> sizes;
  sizes.reserve(count);
  for (const Shape& member : members) sizes.push_back(static_cast<int32_t>(along_k ? member.k : member.m));
  std::vector<int32_t> ends(count);
  std::partial_sum(sizes.begin(), sizes.end(), ends.begin());
  const int64_t total = ends.back();
  const int64_t m = along_k ? members[0].m : masked ? std::ranges::max(sizes) : total;
  const int64_t n = members[0].n;
  const int64_t k = along_k ? total : members[0].k;

  std::vector<int32_t> values = layout_ == GroupLayout::offsets ? ends : sizes;
  groups_.axis = along_k ? Groups::k : Groups::m;
  if (layout_ == GroupLayout::offsets) groups_.kind = Groups::ends;
  if (masked) {
    groups_.kind = Groups::masked;
    groups_.expected_size = ceil_div(total, count);  // a server knows this from its batch size
  } else if (layout_ == GroupLayout::indexed) {
    groups_.kind = Groups::ids;
    values.clear();
    for (int32_t group = 0; group < count; ++group) values.resize(ends[group], group);
  } else if (layout_ == GroupLayout::scatter_add) {
    scatter_.resize(m);
    std::iota(scatter_.begin(), scatter_.end(), 0);
    for (int64_t row = 1; row < m; ++row)
      std::swap(scatter_[row], scatter_[random_bits(machine_.seeded(kScatterSeed), row) % (row + 1)]);
    groups_.scatter = uploaded(machine_, scatter_);
  }
  groups_.values = uploaded(machine_, values);

  std::vector<Place> places;
  for (const int64_t group : sampled_groups(members)) {
    const int64_t first = masked ? 0 : ends[group] - sizes[group];
    places.push_back(
        along_k ? Place{members[group], 0, 0, 0, first, group * m}
                : Place{members[group], masked ? group : 0, group, first, 0, masked ? group * m : first});
  }
  add_part(masked ? Dims{count, m, k} : Dims{m, k}, along_k ? Dims{n, k} : Dims{count, n, k},
           masked || along_k ? Dims{count, m, n} : Dims{m, n}, places);
  if (masked) parts_[0].unwritten = (count * m - total) * n;
  if (scatter_.empty()) return;
  const std::vector<std::byte> zeros(dense_bytes(parts_[0].out[0].data.type, {m, n}));
  zeros_ = machine_.arena().allocate(zeros.size());
  machine_.copy(zeros_.data(), zeros.data(), zeros.size());
}

void GroupedFixture::add_part(const Dims& a_shape, const Dims& w_shape, const Dims& out_shape,
                              std::span<const Place> sampled) {
  const Kernel& kernel = setup_.kernel;
  const Context& context = machine_.context();
  const int copies = rotation.copies;
  const bool packs =
      layout_ != GroupLayout::dgrad && !divides_k(layout_);  // gradients take weights as stored
  const uint64_t seeds = 16 * parts_.size();
  Part& part = parts_.emplace_back(Part{
      Copies(machine_, kernel.a, a_shape, copies), Copies(machine_, kernel.w, w_shape, packs ? 1 : copies),
      Copies(machine_, {kernel.a.scaled ? DType::bf16 : kernel.a.element}, out_shape, copies)});
  if (setup_.with_quantize) part.unquantized_a.emplace(machine_, Format{DType::bf16}, a_shape, copies);
  std::vector<std::span<std::byte>> packed_memory;
  for (int copy = 0; packs && copy < copies; ++copy)
    packed_memory.push_back(machine_.arena().allocate(packed_bytes(part.w[0], kernel.a)));

  // The work is queued in order, so whatever takes this memory next finds it free.
  const Arena::Scope sources(machine_.arena());
  // An unscaled operand is drawn in its own type, with all its bits.
  const auto drawn = [&](const Format& format, const Dims& shape, uint64_t seed) {
    Copies source(machine_, format.scaled ? Format{DType::bf16} : format, shape, 1);
    if (count_of(shape) > 0) source.fill_normal(seeds + seed);
    return source[0];
  };
  const Operand a = drawn(kernel.a, a_shape, kActivationSeed);
  const Operand w = drawn(kernel.w, w_shape, kWeightSeed);
  quantize(a.data, part.a[0], context);
  quantize(w.data, part.w[0], context);
  for (const Place& place : sampled) {
    sample(place, a, w, unquantized_);
    sample(place, part.a[0], part.w[0], expected_);
    for (const int64_t row : pick(place.shape.m, kSampledRows)) {
      const int64_t out_row =
          scatter_.empty() ? place.first_out_row + row : scatter_[place.first_out_row + row];
      for (const int64_t column : pick(place.shape.n, kSampledColumns))
        part.sampled.push_back(out_row * place.shape.n + column);
    }
  }
  if (layout_ == GroupLayout::wgrad) quantize(a.data, as_stored(part.a[0], true), context);
  if (layout_ == GroupLayout::wgrad || layout_ == GroupLayout::dgrad)
    quantize(w.data, as_stored(part.w[0], true), context);
  for (const std::span<std::byte> memory : packed_memory)
    part.packed.push_back(pack(part.w[0], kernel.a, memory, context));
  if (count_of(w_shape) > 0) part.w.replicate();
  if (count_of(out_shape) > 0)
    part.out.poison_all();  // on a CPU this also takes the page faults out of the time
  if (count_of(a_shape) == 0) return;
  part.a.replicate();
  if (!part.unquantized_a) return;
  part.unquantized_a->convert(a);
  part.unquantized_a->replicate();
}

void GroupedFixture::sample(const Place& place, const Operand& a, const Operand& w,
                            SampledOutput& output) const {
  std::vector<int64_t> rows = pick(place.shape.m, kSampledRows);
  for (int64_t& row : rows) row += place.first_row;
  const std::vector<double> left = dequantized_rows(machine_, a, {&place.a_matrix, 1}, rows);
  const std::vector<double> right =
      dequantized_rows(machine_, w, {&place.w_matrix, 1}, pick(place.shape.n, kSampledColumns));
  const size_t pitch = left.size() / rows.size();
  const int64_t k = place.shape.k;
  for (size_t row = place.first_k; row < left.size(); row += pitch) {
    for (size_t column = place.first_k; column < right.size(); column += pitch) {
      output.values.push_back(dot(&left[row], &right[column], k));
      output.typical.push_back(std::sqrt(dot(&left[row], &left[row], k) *
                                         dot(&right[column], &right[column], k) / static_cast<double>(k)));
    }
  }
}

Gemm GroupedFixture::gemm_of(const Part& part, int copy) const {
  return {as_stored(part.a[copy], layout_ == GroupLayout::wgrad),
          part.packed.empty() ? Operand(as_stored(part.w[copy], layout_ != GroupLayout::split_k))
                              : part.packed[copy],
          part.out[copy].data, setup_.options()};
}

GroupedGemm GroupedFixture::problem(int copy) const {
  const Gemm gemm = gemm_of(parts_.front(), copy);
  return {gemm.a, gemm.w, gemm.out, groups_, gemm.options};
}

std::vector<Gemm> GroupedFixture::list(int copy) const {
  std::vector<Gemm> gemms;
  gemms.reserve(parts_.size());
  for (const Part& part : parts_) gemms.push_back(gemm_of(part, copy));
  return gemms;
}

void GroupedFixture::prepare(int copy) const {
  if (!zeros_.empty()) machine_.parallel_copy(parts_[0].out[copy].data.data, zeros_.data(), zeros_.size());
  for (const Part& part : parts_) {
    if (!part.unquantized_a) continue;
    quantize((*part.unquantized_a)[copy].data, as_stored(part.a[copy], layout_ == GroupLayout::wgrad),
             machine_.context());
  }
}

void GroupedFixture::poison() {
  for (Part& part : parts_) {
    if (count_of(part.out[0].data.shape) == 0) continue;
    part.out.poison_last();
    if (setup_.with_quantize) part.a.poison_last();
  }
  if (machine_.device().kind == Device::cuda) machine_.poison(context_.workspace.data(), poisoned_bytes_);
}

Verdict GroupedFixture::check() {
  const DType type = parts_.front().out[0].data.type;
  std::vector<double> values;
  for (const Part& part : parts_) {
    const View out = part.out.last().data;
    if (count_of(out.shape) == 0) continue;
    if (const int64_t bad = machine_.count_non_finite(out.data, type, count_of(out.shape));
        bad != part.unwritten) {
      return {.fault = fmt::format("{} outputs are unwritten or not finite, and {} lie in no group", bad,
                                   part.unwritten)};
    }
    if (part.sampled.empty()) continue;
    const std::vector<std::byte> fetched = machine_.gather(out.data, dense_bytes(type, {1}), part.sampled);
    for (int64_t i = 0; i < std::ssize(part.sampled); ++i)
      values.push_back(reference::decode(fetched.data(), type, i));
  }
  return judge_samples(values, type, expected_, unquantized_, error_limit(type, deepest_, setup_.options()),
                       [](size_t sample) { return fmt::format("sample {}", sample); });
}

}  // namespace lowmm::bench
