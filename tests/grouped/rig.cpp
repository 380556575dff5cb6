#include "grouped/rig.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>
#include <optional>
#include <stdexcept>

#include "support/call.hpp"
#include "support/dot.hpp"
#include "support/gpu.hpp"
#include "support/suite.hpp"

namespace lowmm::test {
namespace {

// The case with the GEMM dimensions and layouts that its sizes and grouping imply.
GroupedCase completed(GroupedCase problem) {
  GemmCase& gemm = problem.gemm;
  gemm.batch = std::ssize(problem.sizes);
  (divides_k(problem.grouping) ? gemm.k : gemm.m) =
      problem.spare + (problem.grouping == Grouping::masked
                           ? std::ranges::max(problem.sizes)
                           : std::accumulate(problem.sizes.begin(), problem.sizes.end(), int64_t{0}));
  if (problem.grouping == Grouping::wgrad) gemm.a.transposed = true;
  if (problem.grouping == Grouping::wgrad || problem.grouping == Grouping::dgrad) gemm.w.transposed = true;
  return problem;
}

Dims shape_of(const GroupedCase& problem, bool batched, int64_t rows, int64_t columns) {
  return batched ? Dims{problem.gemm.batch, rows, columns} : Dims{rows, columns};
}

// Half as many rows as a scatter has, so that some are hit twice and some never.
Dims out_shape(const GroupedCase& problem) {
  const int64_t m = problem.gemm.m;
  return shape_of(problem, problem.grouping == Grouping::masked || divides_k(problem.grouping),
                  problem.grouping == Grouping::scatter_add ? m / 2 + 1 : m, problem.gemm.n);
}

Dims bias_shape(const GemmCase& gemm) {
  if (gemm.bias_type == DType::none) return {0};
  return gemm.shared == Shared::bias ? Dims{gemm.n} : Dims{gemm.batch, gemm.n};
}

OperandLayout layout_of(const GemmCase& gemm, const Layout& elements) {
  return {elements, gemm.factors, gemm.shared == Shared::scales, gemm.scale_types};
}

uint64_t seed_of(const GemmCase& gemm) { return (gemm.m * 1000003 + gemm.n) * 1000003 + gemm.k; }

// A kernel may accumulate the offsets separately, so its error follows them even where they cancel the rest.
double norm_of(const float* values, int64_t count, const Format& format) {
  return std::sqrt(dot(values, values, count)) +
         (format.offset ? 2 * std::sqrt(static_cast<double>(count)) : 0);
}

}  // namespace

void write_integers(const Tensor& tensor, const Integers& values) {
  const MutableView& view = tensor.view();
  const size_t rank = view.shape.size();
  const int64_t row_stride = view.strides.empty() ? tensor.columns() : view.strides[0];
  const int64_t step = view.strides.empty() ? 1 : view.strides[rank - 1];
  const size_t size = bit_width(view.type) / 8;
  Bytes bytes(tensor.span().size(), kPoison);
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    const auto narrow = static_cast<int32_t>(values[i]);
    std::memcpy(&bytes[(i / tensor.columns() * row_stride + i % tensor.columns() * step) * size],
                size == sizeof(narrow) ? static_cast<const void*>(&narrow) : &values[i], size);
  }
  if (view.device == kGpu && !bytes.empty()) {
    gpu::copy(view.data, bytes.data(), bytes.size());
  } else {
    std::ranges::copy(bytes, tensor.span().begin());
  }
}

Tensor integers(Device device, DType type, const Integers& values, const Layout& layout) {
  Tensor tensor(device, type, {std::ssize(values)}, layout);
  write_integers(tensor, values);
  return tensor;
}

GroupedRig::GroupedRig(const GroupedCase& problem, Device device)
    : problem_(completed(problem)),
      device_(device),
      kernel_(Kernel::parse(problem.gemm.kernel)),
      a_(device, kernel_.a,
         shape_of(problem_, problem.grouping == Grouping::masked, problem_.gemm.m, problem_.gemm.k),
         layout_of(problem.gemm, problem_.gemm.a)),
      w_(device, kernel_.w, shape_of(problem_, !divides_k(problem.grouping), problem.gemm.n, problem_.gemm.k),
         layout_of(problem.gemm, problem_.gemm.w)),
      bias_(device, problem.gemm.bias_type, bias_shape(problem_.gemm), problem.gemm.factors),
      out_(device, problem.gemm.out_type, out_shape(problem_), problem.gemm.out),
      values_(device, problem.index_type,
              {problem.grouping == Grouping::indexed ? problem_.gemm.m : problem_.gemm.batch},
              problem.gemm.factors),
      scatter_(device, problem.index_type, {problem.grouping == Grouping::scatter_add ? problem_.gemm.m : 0},
               problem.gemm.factors) {
  const GemmCase& gemm = problem_.gemm;
  a_.fill(random_contents(kernel_.a, seed_of(gemm)));
  w_.fill(random_contents(kernel_.w, seed_of(gemm) + 1));
  if (gemm.bias_type != DType::none) bias_.fill(normal(seed_of(gemm) + 2, 8));
  if (gemm.accumulate || problem.grouping == Grouping::scatter_add) out_.fill(normal(seed_of(gemm) + 3, 8));
  initial_out_ = out_.image();
  if (gemm.packed) packed_.emplace(w_.operand(), kernel_.a);
  regroup(problem.sizes);
}

GroupedGemm GroupedRig::gemm() const {
  const GemmCase& gemm = problem_.gemm;
  GroupedGemm result{a_.operand(), packed_ ? packed_->operand : Operand(w_.operand()), out_.view()};
  Groups& groups = result.groups;
  groups = {.values = values_.view(), .expected_size = problem_.expected_size, .constant = gemm.constant};
  if (problem_.grouping == Grouping::offsets || problem_.grouping == Grouping::wgrad)
    groups.kind = Groups::ends;
  if (problem_.grouping == Grouping::masked) groups.kind = Groups::masked;
  if (problem_.grouping == Grouping::indexed) groups.kind = Groups::ids;
  if (problem_.grouping == Grouping::scatter_add) groups.scatter = scatter_.view();
  if (divides_k(problem_.grouping)) groups.axis = Groups::k;
  if (gemm.constant) result.a.constant = result.w.constant = true;
  if (gemm.bias_type != DType::none) result.options.bias = bias_.view();
  result.options.accumulate = gemm.accumulate;
  result.options.fast_accum = gemm.fast_accum;
  result.options.math = kernel_.math;
  return result;
}

Context GroupedRig::context() const { return context_for(device_, problem_.gemm.cap); }

std::vector<GroupedPlan> GroupedRig::plans(std::string_view backend) const {
  return only_of(backend, lowmm::grouped_plans(gemm(), context()));
}

void GroupedRig::regroup(const Integers& sizes) {
  problem_.sizes = sizes;
  expect(problem_.grouping == Grouping::indexed ? write_ids() : write_groups());
}

std::vector<GroupedRig::Row> GroupedRig::write_groups() const {
  const GemmCase& gemm = problem_.gemm;
  Integers ends(gemm.batch);
  std::partial_sum(problem_.sizes.begin(), problem_.sizes.end(), ends.begin());
  write_integers(values_, this->gemm().groups.kind == Groups::ends ? ends : problem_.sizes);

  // Some lie just outside the output.
  Random random(seed_of(gemm));
  Integers targets(scatter_.columns());
  for (int64_t& target : targets) target = random.below(out_.rows() + 2) - 1;
  write_integers(scatter_, targets);

  std::vector<Row> rows;
  for (int64_t group = 0; group < gemm.batch; ++group) {
    const int64_t size = problem_.sizes[group];
    if (divides_k(problem_.grouping)) {
      for (int64_t row = 0; row < gemm.m; ++row)
        rows.push_back({group, row, group * gemm.m + row, ends[group] - size, ends[group]});
      continue;
    }
    const int64_t first = problem_.grouping == Grouping::masked ? group * gemm.m : ends[group] - size;
    for (int64_t row = first; row < first + size; ++row) {
      const int64_t target = targets.empty() ? row : targets[row];
      if (target >= 0 && target < out_.rows()) rows.push_back({group, row, target, 0, gemm.k});
    }
  }
  return rows;
}

// The groups come in any order, with the spare rows among them.
std::vector<GroupedRig::Row> GroupedRig::write_ids() const {
  const GemmCase& gemm = problem_.gemm;
  Random random(seed_of(gemm));
  std::vector<Integers> runs;
  int64_t spare = gemm.m;
  for (int64_t group = 0; group < gemm.batch; ++group) {
    runs.emplace_back(problem_.sizes[group], group);
    spare -= problem_.sizes[group];
  }
  runs.resize(runs.size() + spare, {-1});
  random.shuffle(runs);
  Integers ids;
  for (const Integers& run : runs) ids.insert(ids.end(), run.begin(), run.end());
  if (problem_.shuffled) random.shuffle(ids);
  write_integers(values_, ids);

  std::vector<Row> rows;
  for (int64_t row = 0; row < gemm.m; ++row) {
    if (ids[row] >= 0) rows.push_back({ids[row], row, row, 0, gemm.k});
  }
  return rows;
}

void GroupedRig::expect(const std::vector<Row>& rows) {
  const GemmCase& gemm = problem_.gemm;
  const int64_t n = gemm.n;
  const std::vector<float> a = a_.values();
  const std::vector<float> w = w_.values();
  const std::vector<float> bias = bias_.values();
  const std::vector<float> before = out_.values(initial_out_);
  const bool adds = gemm.accumulate || problem_.grouping == Grouping::scatter_add;
  // Either operand may be rounded to 16 bits or TF32 on its way, and FP8 accumulators keep about 14 bits.
  const double per_norm = gemm.kernel == "fp32" ? 0x1p-16 : 0x1p-8 + 0x1p-9;
  expected_.assign(before.begin(), before.end());
  bounds_.assign(before.size(), 0);
  std::vector<int> additions(out_.rows());
  std::vector<std::optional<double>> right_norms(gemm.batch * n);  // a group's rows share a range of K
  for (const Row& row : rows) {
    most_additions_ = std::max(most_additions_, ++additions[row.out]);
    const int64_t depth = row.k_end - row.k_begin;
    const float* left = a.data() + row.a * gemm.k + row.k_begin;
    const double left_norm = norm_of(left, depth, kernel_.a);
    for (int64_t column = 0; column < n; ++column) {
      const float* right = w.data() + (row.group * n + column) % w_.elements().rows() * gemm.k + row.k_begin;
      const double sum =
          dot(left, right, depth) + (bias.empty() ? 0 : bias[(row.group * n + column) % std::ssize(bias)]);
      std::optional<double>& right_norm = right_norms[row.group * n + column];
      if (!right_norm) right_norm = norm_of(right, depth, kernel_.w);
      double& value = expected_[row.out * n + column];
      const double old = adds ? value : 0;
      value = old + sum;
      // A scatter rounds each term and each sum, in any order.
      const double rounded =
          additions[row.out] > 1 ? 4 * (std::abs(old) + std::abs(sum)) : std::abs(value) + std::abs(sum);
      bounds_[row.out * n + column] +=
          per_norm * left_norm * *right_norm + 2 * unit_roundoff(gemm.out_type) * rounded + 0x1p-18;
    }
  }
}

testing::AssertionResult GroupedRig::out_is_right() const {
  const Bytes image = out_.image();
  const std::vector<float> actual = out_.values(image);
  Mismatches wrong(problem_.gemm.n);
  double error_squares = 0;
  double value_squares = 0;
  int64_t written = 0;
  for (int64_t i = 0; i < std::ssize(actual); ++i) {
    const double error = std::abs(actual[i] - expected_[i]);
    if (std::isnan(expected_[i]) ? !std::isnan(actual[i]) : std::isnan(error) || error > bounds_[i])
      wrong.add(i, actual[i], expected_[i]);
    if (bounds_[i] == 0) continue;
    ++written;
    error_squares += error * error;
    value_squares += expected_[i] * expected_[i];
  }
  if (testing::AssertionResult result = wrong.result(actual.size()); !result) return result;
  if (!out_.only_elements_written(image)) return testing::AssertionFailure() << "a write beside the output";
  // The relative error of only a few elements is mostly noise.
  const double relative_error = std::sqrt(error_squares / value_squares);
  if (written >= 128 && relative_error > 4e-3 * std::sqrt(most_additions_))
    return testing::AssertionFailure() << "the relative L2 error is " << relative_error;
  return testing::AssertionSuccess();
}

testing::AssertionResult GroupedRig::right_under(const GroupedPlan* plan) const {
  const GroupedGemm call = gemm();
  const GroupedPlan chosen = plan != nullptr ? *plan : lowmm::grouped_plan(call, {}, context());
  return labelled(text(problem_) + " | " + chosen.describe(), [&] {
    if (chosen.workspace_bytes() > grouped_workspace_bytes(call))
      throw std::runtime_error("too much workspace");
    reset_out();
    with_workspace(device_, context(), chosen.workspace_bytes(),
                   [&](const Context& context) { grouped_gemm(call, context, plan); });
    return out_is_right();
  });
}

}  // namespace lowmm::test
