#include "grouped/cases.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "support/suite.hpp"

namespace lowmm::test {
namespace {

GemmCase aligned(std::string kernel, int64_t n, int64_t depth) {
  return {.kernel = std::move(kernel), .m = depth, .n = n, .k = depth, .a = kAlignedRows, .w = kAlignedRows};
}

Integers sparse_sizes(int64_t groups, int64_t one_in, int64_t most, Random& random) {
  Integers sizes(groups);
  for (int64_t& size : sizes) size = random.one_in(one_in) ? 1 + random.below(most) : 0;
  return sizes;
}

Layout any_layout(Random& random) {
  if (!random.one_in(4)) return kAlignedRows;
  const auto up_to = [&](int most) { return static_cast<int>(random.below(most + 1)); };
  return {.offset = up_to(3), .pad = up_to(9), .step = 1 + up_to(1), .transposed = random.one_in(2)};
}

}  // namespace

std::string text(const GroupedCase& problem) {
  constexpr std::array kNames{"stacked",     "offsets", "masked", "indexed",
                              "scatter_add", "dgrad",   "wgrad",  "split_k"};
  const auto shown = std::min<int64_t>(std::ssize(problem.sizes), 12);
  return fmt::format("{}{} {} of {} groups [{}] +{}: {}", problem.shuffled ? "shuffled " : "",
                     kNames.at(static_cast<size_t>(problem.grouping)), name(problem.index_type),
                     problem.sizes.size(),
                     fmt::join(problem.sizes.begin(), problem.sizes.begin() + shown, ","), problem.spare,
                     text(problem.gemm));
}

std::vector<GroupedCase> grouped_size_cases() {
  Random random(1);
  std::vector<GroupedCase> cases;
  for (const Grouping grouping : kGroupings) {
    for (const char* kernel : {"bf16", "fp8_group:fp8_block"}) {
      cases.push_back({grouping, {1}, aligned(kernel, 8, 16)});
      cases.push_back({grouping, {0, 17, 0, 0, 1, 130, 64, 0}, aligned(kernel, 136, 272), 5});
      if (quick() && kernel[0] == 'f') continue;
      cases.push_back({grouping, {128, 256, 128}, aligned(kernel, 128, 128)});
      cases.push_back({grouping, {3, 1200, 2}, aligned(kernel, 200, 32), 0, DType::i64});
      cases.push_back({grouping, {0, 0, 0}, aligned(kernel, 24, 48), 7});
      cases.push_back({grouping, {2, 5, 0, 9}, aligned(kernel, 15, 17), 1});
      cases.push_back({grouping, sparse_sizes(1024, 8, 3, random), aligned(kernel, 8, 16), 2});
    }
    cases.push_back({grouping, {301, 0, 203}, aligned("fp8_group:fp8_block", 136, 1536), 3});
    cases.push_back({grouping, {301, 0, 203, 5, 1030, 0}, aligned("fp8_group", 136, 400), 3});
    cases.push_back({grouping, {256, 128, 1152, 0}, aligned("fp8_group", 264, 520)});
    cases.push_back({grouping, sparse_sizes(33, 1, 40, random), aligned("fp8_row", 72, 64), 0, DType::i64});
    cases.push_back({grouping, sparse_sizes(1500, 300, 20, random), aligned("fp16", 8, 8)});
    cases.push_back({grouping, {4, 0, 6}, aligned("fp8_row", 16, divides_k(grouping) ? 1 : 0), 1});
    cases.back().gemm.bias_type = DType::f32;
  }
  // Few rows and a long K, as in decoding.
  for (const char* kernel : {"bf16", "fp8_group:fp8_block", "bf16:int4_g128", "bf16:mxfp4"}) {
    cases.push_back({Grouping::stacked, {0, 1, 0, 0, 2, 1}, aligned(kernel, 192, 2880)});
    cases.back().gemm.packed = true;
  }
  return cases;
}

// Each pair takes the groupings in turn, and always one of K, whose groups start inside blocks of scales.
std::vector<GroupedCase> grouped_format_cases() {
  std::vector<std::string> kernels{"int4z_g32:mxfp8", "fp8_block:nvfp4", "nvfp4:int4_row", "mxfp4:fp32"};
  for (const TunedKernel& tuned : tuned_kernels()) kernels.push_back(tuned.kernel.name());
  std::vector<GroupedCase> cases;
  for (size_t i = 0; i < kernels.size(); i += quick() ? 3 : 1) {
    GemmCase gemm = aligned(kernels[i], 72, 160);
    gemm.scale_types = kScaleTypes[i % kScaleTypes.size()];
    gemm.packed = true;
    cases.push_back({Grouping::stacked, {5, 0, 131, 1}, gemm, 2});
    gemm.packed = i % 2 == 0;
    cases.push_back({kGroupings[1 + i % 5], {20, 3, 0}, gemm, 3});
    gemm.m = 9;
    cases.push_back({kGroupings[6 + i / 2 % 2], {33, 0, 7, 150, 66, 128}, gemm, 5});
  }
  return cases;
}

std::vector<GroupedCase> grouped_sort_cases() {
  Random random(5);
  std::vector<GroupedCase> cases;
  for (const char* kernel : {"bf16", "fp8_block", "nvfp4", "fp16:int4z_g32", "int8_g32:fp8_row"}) {
    for (const bool shuffled : {false, true}) {
      cases.push_back({Grouping::indexed, {120, 0, 150, 3}, aligned(kernel, 264, 96), 9});
      cases.back().shuffled = shuffled;
      cases.back().gemm.accumulate = random.one_in(2);
      cases.back().gemm.bias_type = DType::bf16;
    }
  }
  return cases;
}

std::vector<GroupedCase> grouped_option_cases() {
  std::vector<GroupedCase> cases;
  for (const Grouping grouping : kGroupings) {
    const auto add = [&](const char* kernel, const auto& change) {
      cases.push_back({grouping, {70, 0, 3, 18}, aligned(kernel, 88, 96), 4});
      change(cases.back(), cases.back().gemm);
    };
    for (const DType type : {DType::f32, DType::bf16, DType::f16}) {
      add("fp8_row", [&](GroupedCase& /*problem*/, GemmCase& gemm) {
        gemm.out_type = gemm.bias_type = type;
        gemm.fast_accum = gemm.accumulate = type != DType::bf16;
      });
    }
    add("bf16", [](GroupedCase& problem, GemmCase& gemm) {
      gemm.bias_type = DType::f32;
      gemm.shared = Shared::bias;
      gemm.cap = 1;
      problem.expected_size = 1;
    });
    add("nvfp4", [](GroupedCase& problem, GemmCase& gemm) {
      gemm.shared = Shared::scales;
      gemm.constant = true;
      problem.expected_size = 1000;
    });
    add("fp8_group:fp8_block", [](GroupedCase& problem, GemmCase& gemm) {
      gemm.out = {.offset = 1, .pad = 3};
      gemm.factors = {.pad = 1, .step = 2};
      problem.shuffled = problem.grouping == Grouping::indexed;
    });
    add("int8_row", [](GroupedCase& /*problem*/, GemmCase& gemm) {
      gemm.a = {.offset = 1, .pad = 2};
      gemm.w = {.step = 2};
      gemm.out = {.transposed = true};
    });
    add("bf16", [](GroupedCase& problem, GemmCase& gemm) {
      gemm.a = gemm.w = gemm.out = gemm.factors = {.exact = true};
      problem.spare = 0;
    });
  }
  return cases;
}

GemmCase any_gemm(Random& random) {
  const auto any_format = [&] { return formats()[random.below(std::ssize(formats()))].format; };
  const Kernel tuned = tuned_kernels()[random.below(std::ssize(tuned_kernels()))].kernel;
  return {.kernel = (random.one_in(3) ? Kernel{any_format(), any_format()} : tuned).name(),
          .m = 1 + random.below(80),
          .n = 1 + random.below(150),
          .k = random.below(300),
          .shared = random.pick({Shared::nothing, Shared::nothing, Shared::scales, Shared::bias}),
          .out_type = random.pick({DType::f32, DType::bf16, DType::f16}),
          .bias_type = random.pick({DType::none, DType::f32, DType::bf16}),
          .accumulate = random.one_in(3),
          .fast_accum = random.one_in(2),
          .packed = random.one_in(2),
          .constant = random.one_in(2),
          .cap = static_cast<int>(random.below(4)),
          .a = any_layout(random),
          .w = any_layout(random),
          .out = any_layout(random),
          .factors = any_layout(random),
          .scale_types = kScaleTypes[random.below(kScaleTypes.size())]};
}

GroupedCase any_grouped_case(Random& random) {
  GroupedCase problem{.grouping = kGroupings[random.below(kGroupings.size())],
                      .gemm = any_gemm(random),
                      .spare = random.below(20),
                      .index_type = random.pick({DType::i32, DType::i64}),
                      .expected_size = random.pick({0, 0, 1, 200})};
  problem.shuffled = problem.grouping == Grouping::indexed && random.one_in(3);
  if (random.one_in(6)) {
    problem.sizes = sparse_sizes(random.pick({257, 1000, 1024}), random.pick({2, 50}), 4, random);
    for (int64_t* dim : {&problem.gemm.m, &problem.gemm.n, &problem.gemm.k}) *dim = 1 + *dim % 20;
  } else {
    problem.sizes = sparse_sizes(1 + random.below(8), random.pick({1, 2}), random.pick({4, 40, 200}), random);
  }
  return problem;
}

}  // namespace lowmm::test
