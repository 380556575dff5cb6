// The operators for GEMMs: plain, grouped and listed.
#include <sstream>

#include "operators.hpp"

namespace lowmm::bindings {
namespace {

void gemm_op(Arguments& args, const Parts& a, const std::string& a_layout, const Parts& w,
             const std::string& w_layout, const Tensor& out, const OptionalTensor& bias, int64_t flags,
             int64_t max_sms) {
  const bool as_rows = (flags & kAsRows) != 0;
  const Gemm problem{as_rows ? Operand{args.input_rows(a.at(0), "a")} : args.input(a, a_layout, "a"),
                     args.input(w, w_layout, "w"),
                     as_rows ? args.output_rows(out, "out") : args.output(out, "out"),
                     options_of(args, bias, flags)};
  Call call(problem.a.data.device, "a", max_sms);
  call.run<const Gemm&>(problem, plan, plans, gemm);
}

void grouped_gemm_op(Arguments& args, const Parts& a, const std::string& a_layout, const Parts& w,
                     const std::string& w_layout, const Tensor& out, const OptionalTensor& bias,
                     const Tensor& groups, const OptionalTensor& scatter, int64_t kind, bool along_k,
                     int64_t expected_size, int64_t flags, int64_t max_sms) {
  const GroupedGemm problem{args.input(a, a_layout, "a"),
                            args.input(w, w_layout, "w"),
                            args.output(out, "out"),
                            {static_cast<Groups::Kind>(kind), args.input(groups, "groups.values"),
                             along_k ? Groups::k : Groups::m, args.input(scatter, "scatter"), expected_size},
                            options_of(args, bias, flags)};
  Call call(problem.a.data.device, "a", max_sms);
  call.run<const GroupedGemm&>(problem, grouped_plan, grouped_plans, grouped_gemm);
}

// `parts` holds the tensors of a[0], w[0], a[1] and so on. Each operand has an entry in `counts`, and one in
// the comma-separated `layouts`.
void gemm_list_op(Arguments& args, const Parts& parts, const std::vector<int64_t>& counts,
                  const std::string& layouts, const Parts& out, const Parts& bias, int64_t flags,
                  int64_t max_sms) {
  std::istringstream layout_list(layouts);
  size_t operands = 0;
  size_t used = 0;
  const auto next_operand = [&](std::string_view name) {
    std::string layout;
    std::getline(layout_list, layout, ',');
    Parts own;
    for (int64_t left = counts.at(operands++); left > 0; --left) own.push_back(parts.at(used++));
    return args.input(own, layout, name);
  };
  std::vector<Gemm> problems;
  problems.reserve(out.size());
  for (size_t i = 0; i < out.size(); ++i) {
    problems.push_back({next_operand("a"), next_operand("w"), args.output(out[i], "out"),
                        options_of(args, bias.empty() ? OptionalTensor() : bias.at(i), flags)});
  }
  Call call(problems.at(0).a.data.device, "a", max_sms);
  call.run<std::span<const Gemm>>(problems, grouped_plan, grouped_plans, grouped_gemm);
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(lowmm, library) {
  library.def(
      "gemm(Tensor[] a, str a_layout, Tensor[] w, str w_layout, Tensor(a!) out, Tensor? bias, int flags, "
      "int max_sms) -> ()");
  library.def(
      "grouped_gemm(Tensor[] a, str a_layout, Tensor[] w, str w_layout, Tensor(a!) out, Tensor? bias, Tensor "
      "groups, Tensor? scatter, int kind, bool along_k, int expected_size, int flags, int max_sms) -> ()");
  library.def(
      "gemm_list(Tensor[] parts, int[] counts, str layouts, Tensor(a!)[] out, Tensor[] bias, int flags, int "
      "max_sms) -> ()");
}

STABLE_TORCH_LIBRARY_IMPL(lowmm, CompositeExplicitAutograd, library) {
  library.impl("gemm", boxed<gemm_op>);
  library.impl("grouped_gemm", boxed<grouped_gemm_op>);
  library.impl("gemm_list", boxed<gemm_list_op>);
}

}  // namespace lowmm::bindings
