// The operators for routing and MoE layers.
#include "operators.hpp"

namespace lowmm::bindings {
namespace {

// `rule` is the top k, the scoring, whether to renormalize, the groups and the top groups.
Routing routing_of(Arguments& args, const OptionalTensor& bias, const std::vector<int64_t>& rule,
                   double scale) {
  return {saturated(rule.at(0)),    static_cast<Routing::Scoring>(rule.at(1)),
          rule.at(2) != 0,          args.input(bias, "routing.bias"),
          saturated(rule.at(3)),    saturated(rule.at(4)),
          static_cast<float>(scale)};
}

void route_op(Arguments& args, const Tensor& logits, const OptionalTensor& bias,
              const std::vector<int64_t>& rule, double scale, const Tensor& ids, const Tensor& weights) {
  const View rows = args.input_rows(logits, "logits");
  route(rows, routing_of(args, bias, rule, scale), args.output_rows(ids, "topk_ids"),
        args.output_rows(weights, "topk_weights"), Call(rows.device, "logits").context());
}

// With a `rule`, the router's two tensors are the logits and any bias. Without, the ids and their weights.
void moe_op(Arguments& args, const Parts& x, const std::string& x_layout, const Tensor& router,
            const OptionalTensor& router_values, const std::vector<int64_t>& rule, double scale,
            const Parts& gate_up, const std::string& gate_up_layout, const Parts& down,
            const std::string& down_layout, const Tensor& out, const OptionalTensor& gate_up_bias,
            const OptionalTensor& down_bias, const OptionalTensor& residual, const OptionalTensor& expert_map,
            int64_t shared_experts, const OptionalTensor& shared_weights, const std::string& activations,
            double alpha, double limit, int64_t flags, int64_t max_sms) {
  const GemmOptions gemm_options = options_of(args, {}, flags);
  Moe problem{
      .x = (flags & kAsRows) != 0 ? Operand{args.input_rows(x.at(0), "x")} : args.input(x, x_layout, "x"),
      .gate_up = args.input(gate_up, gate_up_layout, "gate_up"),
      .down = args.input(down, down_layout, "down"),
      .out = args.output_rows(out, "out"),
      .options = {.activations = activations.empty() ? Format{} : Layout::parse(activations).format,
                  .gate_up_bias = args.input(gate_up_bias, "gate_up_bias"),
                  .down_bias = args.input(down_bias, "down_bias"),
                  .accumulate = gemm_options.accumulate,
                  .fast_accum = gemm_options.fast_accum,
                  .math = gemm_options.math,
                  .act = {static_cast<Activation::Kind>(flags >> kActivationShift),
                          (flags & kInterleaved) != 0, static_cast<float>(limit), static_cast<float>(alpha)},
                  .residual = args.input_rows(residual, "residual"),
                  .expert_map = args.input(expert_map, "expert_map"),
                  .shared_experts = saturated(shared_experts),
                  .shared_weights = args.input(shared_weights, "shared_weights")}};
  if (rule.empty()) {
    problem.topk_ids = args.input_rows(router, "topk_ids");
    problem.topk_weights = args.input_rows(router_values, "topk_weights");
  } else {
    problem.logits = args.input_rows(router, "logits");
    problem.routing = routing_of(args, router_values, rule, scale);
  }
  Call call(problem.x.data.device, "x", max_sms);
  call.run<const Moe&>(problem, moe_plan, moe_plans, moe);
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(lowmm, library) {
  library.def(
      "route(Tensor logits, Tensor? bias, int[] rule, float scale, Tensor(a!) ids, Tensor(b!) weights) -> "
      "()");
  library.def(
      "moe(Tensor[] x, str x_layout, Tensor router, Tensor? router_values, int[] rule, float scale, "
      "Tensor[] gate_up, str gate_up_layout, Tensor[] down, str down_layout, Tensor(a!) out, "
      "Tensor? gate_up_bias, Tensor? down_bias, Tensor? residual, Tensor? expert_map, int shared_experts, "
      "Tensor? shared_weights, str activations, float alpha, float limit, int flags, int max_sms) -> ()");
}

STABLE_TORCH_LIBRARY_IMPL(lowmm, CompositeExplicitAutograd, library) {
  library.impl("route", boxed<route_op>);
  library.impl("moe", boxed<moe_op>);
}

}  // namespace lowmm::bindings
