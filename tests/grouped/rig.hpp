#pragma once

#include <gtest/gtest.h>

#include <optional>
#include <string_view>
#include <vector>

#include "grouped/cases.hpp"
#include "lowmm/grouped.hpp"
#include "lowmm/registry.hpp"
#include "support/owned_operand.hpp"

namespace lowmm::test {

// Sets an INT32 or INT64 tensor of one or two dimensions.
void write_integers(const Tensor& tensor, const Integers& values);
Tensor integers(Device device, DType type, const Integers& values, const Layout& layout = {});

// A case's tensors on a device, with random contents, and the result that plain FP64 loops expect.
class GroupedRig {
 public:
  GroupedRig(const GroupedCase& problem, Device device);

  GroupedGemm gemm() const;
  Context context() const;
  const Tensor& out() const { return out_; }

  std::vector<GroupedPlan> plans(std::string_view backend) const;  // the best first

  // Other sizes, which must fit the tensors.
  void regroup(const Integers& sizes);

  void reset_out() const { out_.restore(initial_out_); }

  // Whether every element is within its bound, the error is small overall, and nothing else was written.
  testing::AssertionResult out_is_right() const;

  // With no plan the library chooses. A failure, or an exception, comes back with the case and the plan.
  testing::AssertionResult right_under(const GroupedPlan* plan) const;

 private:
  // One row of A against one group's W. Rows are numbered through their batch.
  struct Row {
    int64_t group;
    int64_t a;
    int64_t out;
    int64_t k_begin;
    int64_t k_end;
  };

  std::vector<Row> write_groups() const;
  std::vector<Row> write_ids() const;
  void expect(const std::vector<Row>& rows);

  GroupedCase problem_;
  Device device_;
  Kernel kernel_;
  OwnedOperand a_;
  OwnedOperand w_;
  Tensor bias_;
  Tensor out_;
  Tensor values_;
  Tensor scatter_;
  std::optional<PackedOperand> packed_;
  Bytes initial_out_;
  std::vector<double> expected_;
  std::vector<double> bounds_;  // 0 where nothing may be written
  int most_additions_ = 1;      // into one row
};

}  // namespace lowmm::test
