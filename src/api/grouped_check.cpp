#include "api/grouped_check.hpp"

#include <algorithm>

#include "api/overlap.hpp"
#include "core/sizes.hpp"

namespace lowmm::api {
namespace {

using core::text;

Argument check_indices(const View& view, const Name& name) {
  require_index_type(view, name);
  if (view.shape.size() != 1)
    fail(Error::value, name, "has the shape {}, but must have 1 dimension", text(view.shape));
  return check_view(view, name);
}

core::Indices indices_of(const Argument& argument) {
  return {argument.data, argument.strides[2], argument.type == DType::i64};
}

void check_layout(const Groups& groups) {
  if (groups.kind > Groups::ids) {
    fail(Error::value, {"groups.kind"}, "is {}, but must be sizes, ends, masked or ids",
         static_cast<int>(groups.kind));
  }
  if (groups.axis > Groups::k)
    fail(Error::value, {"groups.axis"}, "is {}, but must be m or k", static_cast<int>(groups.axis));
  if (groups.axis == Groups::k && groups.kind > Groups::ends)
    fail(Error::value, {"groups.axis"}, "is k, which only sizes and ends can divide");
  if (is_given(groups.scatter, {"groups.scatter"}) &&
      (groups.axis == Groups::k || groups.kind == Groups::masked))
    fail(Error::value, {"groups.scatter"}, "is given, but only groups that share the rows of a can scatter");
  if (groups.expected_size < 0)
    fail(Error::value, {"groups.expected_size"}, "is {}, but may not be negative", groups.expected_size);
}

// An operand that all groups share. With per-group scales, it is a batch with broadcast elements.
CheckedOperand check_shared_operand(const Operand& operand, int64_t groups, std::string_view name,
                                    std::string_view dims) {
  require_rank(operand.data, {name}, 2, dims);
  const bool scales_for_each = operand.scales.shape.size() == 3 || operand.offsets.shape.size() == 3 ||
                               !is_one_value(operand.global_scale);
  if (!scales_for_each || operand.packing != Packing::plain) return check_operand(operand, name);
  const Argument elements = check_view(operand.data, {name});
  Operand repeated = operand;
  repeated.data.shape = {groups, elements.rows(), elements.columns()};
  repeated.data.strides = {0, elements.strides[1], elements.strides[2]};
  return check_operand(repeated, name);
}

CheckedOperand check_batch_operand(const Operand& operand, int64_t groups, std::string_view name,
                                   std::string_view dims) {
  require_rank(operand.data, {name}, 3, dims);
  if (operand.data.shape[0] != groups) {
    fail(Error::value, {name}, "has the shape {}, but must be {}, and there are G = {} groups",
         text(operand.data.shape), dims, groups);
  }
  return check_operand(operand, name);
}

std::string member_name(size_t index, std::string_view argument) {
  return fmt::format("problems[{}].{}", index, argument);
}

// Runs a check of one member, and adds the member to the name in its error.
template <class Check>
void check_member(size_t index, const Check& check) {
  try {
    check();
  } catch (const Error& error) {
    if (error.argument == "workspace") throw;
    const size_t prefix = error.argument.size() + 2;
    throw Error(error.code, member_name(index, error.argument), std::string(error.what()).substr(prefix));
  }
}

void require_same_kernel(const Gemm& gemm, const Gemm& first) {
  const auto require_same = [](const Operand& operand, const Operand& other, std::string_view name) {
    const Format format = check_format(operand, name);
    const Format first_format = check_format(other, name);
    if (format == first_format) return;
    fail(Error::type, {name}, "is {}, but the first problem's is {}, and a list has one pair of formats",
         format.name(), first_format.name());
  };
  require_same(gemm.a, first.a, "a");
  require_same(gemm.w, first.w, "w");
  if (gemm.options.math != first.options.math)
    fail(Error::value, {"math"}, "differs from the first problem's, but a list has one");
  if (gemm.out.device != first.out.device) {
    fail(Error::device, {"out"}, "is on {}, but the first problem is on {}, and a call runs on one device",
         text(gemm.out.device), text(first.out.device));
  }
}

}  // namespace

void require_index_type(const View& view, const Name& name) {
  if (view.type == DType::i32 || view.type == DType::i64) return;
  fail(Error::type, name, "has the type {}, but must be int32 or int64", lowmm::name(view.type));
}

void require_rank(const View& view, const Name& name, size_t rank, std::string_view dims) {
  if (view.shape.size() != rank)
    fail(Error::value, name, "has the shape {}, but must be {}", text(view.shape), dims);
}

CheckedGrouped::CheckedGrouped(const GroupedGemm& gemm) {
  const Groups& groups = gemm.groups;
  check_layout(groups);
  values_ = check_indices(groups.values, {"groups.values"});
  const bool scatters = groups.scatter.type != DType::none;
  if (scatters) scatter_ = check_indices(groups.scatter, {"groups.scatter"});
  check_operands(gemm);
  out_ = check_float_matrix(gemm.out, {"out"});
  check_shapes(gemm);
  bias_ = check_bias(gemm.options.bias, count_, w_.matrix.rows, {"bias"});
  require_one_device({&a_, &w_, &out_, &bias_});
  require_one_device({&a_, &values_, &scatter_});

  core::GemmProblem& valid = problem_.gemm;
  valid = settled({.batch = count_,
                   .m = a_.matrix.rows,
                   .n = w_.matrix.rows,
                   .k = a_.matrix.k,
                   .a = a_.matrix,
                   .w = w_.matrix,
                   .out = {out_.array<void>(), bias_.array(), gemm.options.accumulate || scatters},
                   .fast_accum = gemm.options.fast_accum,
                   .device = out_.device,
                   .math = check_math(gemm.options.math)});
  problem_.groups = {.kind = groups.kind,
                     .axis = groups.axis,
                     .constant = groups.constant,
                     .count = static_cast<int>(valid.batch),
                     .extent = static_cast<int>(groups.axis == Groups::m ? valid.m : valid.k),
                     .values = indices_of(values_),
                     .scatter = indices_of(scatter_),
                     .out_rows = scatters ? std::max<int64_t>(out_.rows(), 1) : 0};
  traits_ = planning::traits_of(problem_, groups.expected_size);
}

void CheckedGrouped::check_operands(const GroupedGemm& gemm) {
  const Groups& groups = gemm.groups;
  if (groups.axis == Groups::m) require_rank(gemm.w.data, {"w"}, 3, "[G, N, K]");
  const bool by_ids = groups.kind == Groups::ids;
  count_ = by_ids ? gemm.w.data.shape[0] : values_.columns();
  if (count_ > core::kMaxGroups) {
    fail(Error::value, {by_ids ? "w" : "groups.values"}, "gives {} groups, but the most is {}", count_,
         core::kMaxGroups);
  }
  w_ = groups.axis == Groups::m ? check_batch_operand(gemm.w, count_, "w", "[G, N, K]")
                                : check_shared_operand(gemm.w, count_, "w", "[N, K], as the groups divide K");
  a_ = groups.kind == Groups::masked
           ? check_batch_operand(gemm.a, count_, "a", "[G, M, K], as the groups are masked")
           : check_shared_operand(gemm.a, count_, "a", "[M, K], unless the groups are masked");
  if (gemm.a.packing != Packing::plain) fail(Error::value, {"a"}, "is packed, but only w may be");
}

void CheckedGrouped::check_shapes(const GroupedGemm& gemm) const {
  const Groups& groups = gemm.groups;
  const Dims& a_shape = gemm.a.data.shape;
  const Dims& w_shape = gemm.w.data.shape;
  require_same_k(w_shape, a_shape, "a");
  const int64_t m = a_.matrix.rows;
  if ((groups.axis == Groups::m ? m : a_.matrix.k) > core::kMaxGroupedExtent) {
    fail(Error::value, {"a"}, "has the shape {}, but the dimension that groups divide may be at most {}",
         text(a_shape), core::kMaxGroupedExtent);
  }
  const auto require_one_for_each_row = [&](const Argument& indices) {
    if (indices.columns() == m) return;
    fail(Error::value, indices.name,
         "has the shape [{}], but must have one entry for each of the {} rows of a", indices.columns(), m);
  };
  if (groups.kind == Groups::ids) require_one_for_each_row(values_);
  const bool scatters = scatter_.type != DType::none;
  if (scatters) require_one_for_each_row(scatter_);

  const int64_t n = w_.matrix.rows;
  const bool batched = groups.kind == Groups::masked || groups.axis == Groups::k;
  const Dims expected = batched ? Dims{count_, m, n} : Dims{scatters ? out_.rows() : m, n};
  if (gemm.out.shape != expected) {
    fail(Error::value, {"out"}, "has the shape {}, but a {} and w {} in {} groups give {}",
         text(gemm.out.shape), text(a_shape), text(w_shape), count_, text(expected));
  }
}

void CheckedGrouped::check_memory(const Context& context) const {
  api::check_memory({&a_, &w_, &bias_, &values_, &scatter_}, {&out_}, context);
}

CheckedList::CheckedList(std::span<const Gemm> gemms) {
  if (gemms.empty() || gemms.size() > core::kMaxGroups) {
    fail(Error::value, {"problems"}, "has {} members, but a list to be planned has from 1 to {}",
         gemms.size(), core::kMaxGroups);
  }
  members_.reserve(gemms.size());
  std::vector<core::GemmProblem> all;
  for (size_t index = 0; index < gemms.size(); ++index) {
    check_member(index, [&] {
      members_.emplace_back(gemms[index]);
      require_same_kernel(gemms[index], gemms.front());
    });
    all.push_back(members_.back().problem());
    if (!members_.back().empty()) problems_.push_back(all.back());
  }
  traits_ = planning::traits_of(all);
}

std::vector<const Argument*> CheckedList::outputs() const {
  std::vector<const Argument*> all;
  all.reserve(members_.size());
  for (const CheckedGemm& member : members_) all.push_back(&member.output());
  return all;
}

void CheckedList::check_memory(const Context& context) const {
  for (size_t index = 0; index < members_.size(); ++index)
    check_member(index, [&] { members_[index].check_memory(context); });
  require_members_apart();
}

// Sorted by address, an argument can only overlap those that start before it ends.
void CheckedList::require_members_apart() const {
  struct Use {
    const Argument* argument;
    size_t member;
    bool written;
  };
  std::vector<Use> uses;
  for (size_t index = 0; index < members_.size(); ++index) {
    uses.push_back({&members_[index].output(), index, true});
    for (const Argument* input : members_[index].inputs()) uses.push_back({input, index, false});
  }
  std::ranges::sort(uses, {}, [](const Use& use) { return use.argument->address(); });
  for (auto first = uses.begin(); first != uses.end(); ++first) {
    const uintptr_t end = first->argument->address() + first->argument->bytes;
    for (auto second = first + 1; second != uses.end() && second->argument->address() < end; ++second) {
      if ((!first->written && !second->written) || !may_overlap(*first->argument, *second->argument))
        continue;
      const auto& [written, other] = first->written ? std::pair(*first, *second) : std::pair(*second, *first);
      fail(Error::value, {member_name(written.member, "out")},
           "overlaps {}, but what a call writes must lie apart from the rest",
           member_name(other.member, other.argument->name.text()));
    }
  }
}

}  // namespace lowmm::api
