#include "ops/kernel_bench.hpp"

namespace lowmm::bench {
namespace {

Result row_for(Result row, const SelectedKernel& selected, const GemmSetup& setup,
               std::string_view provider) {
  row.kernel = selected.name;
  row.fast_accum = setup.fast_accum;
  row.with_quantize = setup.with_quantize;
  row.provider = provider;
  row.aliases = selected.aliases_for(provider);
  return row;
}

}  // namespace

GemmSetup KernelBench::setup_for(const Kernel& kernel, bool with_quantize) const {
  return {.kernel = kernel,
          .fast_accum = fast_accum && takes_fast_accum(kernel),
          .with_quantize = with_quantize && kernel.a.scaled};
}

bool KernelBench::has_peer(const SelectedKernel& selected) const {
  return peer != nullptr && (selected.vendor || (selected.vendor_if_native && peer->has_microscaling()));
}

void KernelBench::add_peer(const SelectedKernel& selected, const GemmSetup& setup, const Result& common,
                           const std::function<void(const Result&)>& enter,
                           std::vector<Runner::Entry>& entries) const {
  if (!has_peer(selected)) return;
  Result row = row_for(common, selected, setup, vendor_of(machine.device().kind));
  row.role = selected.baseline ? Role::baseline : Role::peer;
  entries.push_back({{row}, [this, row, enter] {
                       try {
                         enter(row);
                       } catch (const Unsupported& error) {
                         runner.refuse(row, Status::unsupported, error.what());
                       }
                     }});
}

void KernelBench::add_ours(const SelectedKernel& selected, const GemmSetup& setup, const Result& common,
                           const std::function<void(const Rows&)>& enter,
                           std::vector<Runner::Entry>& entries) {
  Rows rows;
  for (const std::string& provider : selected.our_providers)
    rows.push_back(row_for(common, selected, setup, provider));
  if (!rows.empty()) entries.push_back({rows, [=] { enter(rows); }});
}

}  // namespace lowmm::bench
