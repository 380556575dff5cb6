// The operands of one grouped shape in one layout and one pair of formats, with the right result.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "cases/grouped_shapes.hpp"
#include "lowmm/grouped.hpp"
#include "ops/gemm_fixture.hpp"

namespace lowmm::bench {

// An empty group adds no FLOPs and no bytes, not even for its weights.
Work grouped_work(std::span<const Shape> members, const GemmSetup& setup, const Peaks& peaks);

// A copy on the device.
View uploaded(Machine& machine, std::span<const int32_t> values);

class GroupedFixture final : public Fixture {
 public:
  // Throws OutOfMemory, or Unsupported for formats that the layout cannot store.
  GroupedFixture(Machine& machine, const std::vector<Shape>& members, GroupLayout layout,
                 const GemmSetup& setup);

  GroupedGemm problem(int copy) const;  // of any layout but `list`
  std::vector<Gemm> list(int copy) const;
  const Context& context() const { return context_; }

  // What a call needs first: its activations quantized, if the set-up asks for it, and a scatter's output
  // cleared.
  void prepare(int copy) const;

  void poison() override;
  Verdict check() override;

 private:
  // The `list` layout has a Part for each group, and any other layout has one in all.
  struct Part {
    Copies a;
    Copies w;
    Copies out;
    std::optional<Copies> unquantized_a{};
    std::vector<Operand> packed{};
    std::vector<int64_t> sampled{};  // elements of the output
    int64_t unwritten = 0;           // output elements that belong to no group
  };

  // Where one group lies in its part. Rows and columns of K are counted within a matrix.
  struct Place {
    Shape shape;
    int64_t a_matrix = 0;
    int64_t w_matrix = 0;
    int64_t first_row = 0;
    int64_t first_k = 0;
    int64_t first_out_row = 0;  // through all matrices
  };

  void add_own_parts(const std::vector<Shape>& members);
  void add_shared_part(const std::vector<Shape>& members);
  void add_part(const Dims& a_shape, const Dims& w_shape, const Dims& out_shape,
                std::span<const Place> sampled);
  void sample(const Place& place, const Operand& a, const Operand& w, SampledOutput& output) const;
  Gemm gemm_of(const Part& part, int copy) const;

  Machine& machine_;
  Context context_ = machine_.context();
  size_t poisoned_bytes_ = 0;
  GroupLayout layout_;
  GemmSetup setup_;
  std::vector<Part> parts_;
  Groups groups_;
  std::vector<int32_t> scatter_;
  std::span<std::byte> zeros_;
  int64_t deepest_ = 1;
  SampledOutput expected_;
  SampledOutput unquantized_;
};

}  // namespace lowmm::bench
