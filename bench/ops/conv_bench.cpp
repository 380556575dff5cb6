#include "ops/conv_bench.hpp"

#include <algorithm>
#include <utility>

#include "errors.hpp"

namespace lowmm::bench {
namespace {

Fields size_fields(const ConvSizes& sizes) {
  Fields fields{{"N", sizes.batch}};
  const auto add_three = [&](std::string_view names, const ConvSizes::Three& values) {
    for (size_t axis = 0; axis < values.size(); ++axis)
      fields.push_back({{names[axis]}, int64_t{values[axis]}});
  };
  add_three("DHW", sizes.input);
  fields.insert(fields.end(), {{"C", sizes.channels}, {"K", sizes.filters}});
  add_three("TRS", sizes.window);
  fields.insert(fields.end(), {{"pad", sizes.pad_text()},
                               {"stride", ConvSizes::text(sizes.stride)},
                               {"dilation", ConvSizes::text(sizes.dilation)}});
  return fields;
}

// The peer and we share their operands, unless the peer computes something else from them.
std::vector<ConvSetup> setups_for(const ConvBench& bench, const SelectedKernel& selected) {
  const ConvSettings& settings = bench.settings;
  const Conv3dKernel kernel = conv_kernel_of(selected);
  ConvSetup setup{
      .kernel = kernel,
      .channels_last = settings.layout.empty() ? kernel.x.element != DType::f32 : settings.layout == "ndhwc",
      .fp4_block_size = kernel.fp4 ? settings.fp4_block_size : 0,
      .fast_accum = settings.fast_accum && kernel.x.scaled,
      .with_quantize = settings.with_quantize && kernel.x.scaled,
      .for_us = !selected.our_providers.empty(),
      .for_peer = bench.peer != nullptr && selected.vendor};
  ConvSetup peers = setup;
  const bool fused = !settings.fused.empty() && !kernel.fp4;
  if (fused) {
    setup.norm = settings.fused == "rms" ? ChannelNorm::rms : ChannelNorm::group;
    setup.with_quantize = kernel.x.scaled;
  }
  if (!setup.for_peer || (kernel.x.element != DType::f32 && !fused)) return {setup};
  peers.for_us = setup.for_peer = false;
  peers.fp4_block_size = 0;
  return {peers, setup};
}

// The peer's row comes first.
std::vector<Result> rows_for(const SelectedKernel& selected, const ConvSetup& setup, const NamedConv& shape,
                             const DeviceInfo& device) {
  Result row{.op = Op::conv,
             .shape = shape.gemm_shape(),
             .tensor = shape.name,
             .kernel = selected.name,
             .fast_accum = setup.fast_accum,
             .with_quantize = setup.with_quantize,
             .work = conv_work(shape, setup, device.peaks),
             .label = shape.label(),
             .sizes = size_fields(shape)};
  row.details = {{"layout", std::string(setup.channels_last ? "ndhwc" : "ncdhw")},
                 {"implicit_m", row.shape.m},
                 {"implicit_k", row.shape.k},
                 {"implicit_n", row.shape.n}};
  if (setup.fp4_block_size != 0) row.details.push_back({"fp4_block_size", int64_t{setup.fp4_block_size}});
  if (setup.fused())
    row.details.push_back({"fused", std::string(setup.norm == ChannelNorm::rms ? "rms" : "group")});
  std::vector<Result> rows;
  const auto add = [&](std::string_view provider, Role role) {
    row.provider = provider;
    row.role = role;
    row.aliases = selected.aliases_for(provider);
    rows.push_back(row);
  };
  if (setup.for_peer)
    add(conv_vendor_of(device.device.kind), selected.baseline ? Role::baseline : Role::peer);
  for (const std::string& provider : selected.our_providers) {
    if (setup.for_us) add(provider, Role::ours);
  }
  return rows;
}

// A row with its ways to run, or with the reason why it has none.
struct Candidate {
  Result row;
  std::vector<Variant> variants{};
  std::string why_unsupported{};
};

void add_peer(ConvBench& bench, const Result& row, ConvFixture& fixture, std::vector<Candidate>& candidates) {
  try {
    candidates.push_back({row, bench.peer->variants(fixture)});
  } catch (const Unsupported& error) {
    candidates.push_back({row, {}, error.what()});
  }
}

void add_plans(ConvBench& bench, Result row, ConvFixture& fixture, std::vector<Candidate>& candidates) {
  Context context = bench.machine.context();
  const auto plans = bench.plans.resolve(fixture.packed_problem(0), row.provider, context);
  size_t bytes = 0;
  for (const auto& chosen : plans) bytes = std::max(bytes, chosen.plan ? chosen.plan->workspace_bytes() : 0);
  context.workspace = fixture.add_workspace(bytes);
  for (const auto& chosen : plans) {
    row.plan = chosen.text;
    row.forced_plan = chosen.forced;
    Candidate& candidate = candidates.emplace_back(Candidate{row, {}, chosen.why_illegal});
    if (!chosen.plan) continue;
    candidate.row.details.push_back(
        {"workspace_bytes", static_cast<int64_t>(chosen.plan->workspace_bytes())});
    candidate.variants.push_back({chosen.text, [context, &fixture, plan = *chosen.plan](int copy) {
                                    fixture.prepare_input(copy);
                                    conv3d(fixture.packed_problem(copy), context, &plan);
                                  }});
  }
}

// All memory is taken before the first row is entered.
void enter(ConvBench& bench, const ConvSizes& sizes, const ConvSetup& setup,
           const std::vector<Result>& rows) {
  const auto fixture = std::make_shared<ConvFixture>(bench.machine, sizes, setup);
  std::vector<Candidate> candidates;
  for (const Result& row : rows) {
    row.role == Role::ours ? add_plans(bench, row, *fixture, candidates)
                           : add_peer(bench, row, *fixture, candidates);
  }
  for (Candidate& candidate : candidates) {
    if (candidate.variants.empty()) {
      bench.runner.refuse(candidate.row, Status::unsupported, candidate.why_unsupported);
    } else {
      bench.runner.enter(candidate.row, fixture, std::move(candidate.variants));
    }
  }
}

}  // namespace

void ConvBench::run(const NamedConv& shape) {
  std::vector<Runner::Entry> entries;
  for (const SelectedKernel& selected : kernels) {
    for (const ConvSetup& setup : setups_for(*this, selected)) {
      const std::vector<Result> rows = rows_for(selected, setup, shape, machine.info());
      if (!rows.empty())
        entries.push_back({rows, [this, &shape, setup, rows] { enter(*this, shape, setup, rows); }});
    }
  }
  runner.run_shape([] {}, entries);
}

}  // namespace lowmm::bench
