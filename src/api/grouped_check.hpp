// Validates a caller's GroupedGemm, or list of Gemms, into problems for the back ends.
#pragma once

#include <span>
#include <vector>

#include "api/gemm_check.hpp"
#include "core/grouped_problem.hpp"
#include "lowmm/grouped.hpp"

namespace lowmm::api {

void require_index_type(const View& view, const Name& name);  // INT32 or INT64

// `dims` names the dimensions, as in "[G, N, K]".
void require_rank(const View& view, const Name& name, size_t rank, std::string_view dims);

// Construction checks all that planning needs, and so allows null pointers.
class CheckedGrouped {
 public:
  explicit CheckedGrouped(const GroupedGemm& gemm);

  void check_memory(const Context& context) const;

  bool empty() const { return out_.bytes == 0 || count_ == 0 || a_.matrix.rows == 0; }
  const Argument& first_argument() const { return a_.elements; }
  Arguments outputs() const { return {&out_}; }
  Arguments constants() const { return problem_.groups.constant ? Arguments{&w_, &values_} : Arguments{&w_}; }
  const core::GroupedProblem& problem() const { return problem_; }
  const planning::GemmTraits& traits() const { return traits_; }

 private:
  void check_operands(const GroupedGemm& gemm);
  void check_shapes(const GroupedGemm& gemm) const;

  Argument values_;
  Argument scatter_;
  int64_t count_ = 0;
  CheckedOperand a_;
  CheckedOperand w_;
  Argument out_;
  Argument bias_;
  core::GroupedProblem problem_;
  planning::GemmTraits traits_;
};

// As CheckedGrouped, for a list of GEMMs. Errors name the member, as in "problems[2].w".
class CheckedList {
 public:
  explicit CheckedList(std::span<const Gemm> gemms);

  void check_memory(const Context& context) const;

  bool empty() const { return problems_.empty(); }
  const Argument& first_argument() const { return members_.front().first_argument(); }
  std::vector<const Argument*> outputs() const;
  static Arguments constants() { return {}; }  // its kernel waits before it reads anything
  std::span<const core::GemmProblem> problem() const { return problems_; }  // those that are not empty
  const planning::GemmTraits& traits() const { return traits_; }

 private:
  void require_members_apart() const;

  std::vector<CheckedGemm> members_;
  std::vector<core::GemmProblem> problems_;
  planning::GemmTraits traits_;
};

}  // namespace lowmm::api
