// `lowmm list`.
#include <fmt/core.h>

#include "cases/aliases.hpp"
#include "cases/conv_selection.hpp"
#include "cases/conv_shapes.hpp"
#include "cases/grouped_shapes.hpp"
#include "cases/selection.hpp"
#include "cases/shape_sets.hpp"
#include "cases/words.hpp"
#include "cli/commands.hpp"
#include "lowmm/registry.hpp"
#include "peers/peer.hpp"

namespace lowmm::bench {
namespace {

void print_item(std::string_view name, std::string_view text) { fmt::print("  {:22}  {}\n", name, text); }

void print_device(Device device) {
  const auto machine = open_machine(device, 0);
  const DeviceInfo& info = machine->info();
  std::string peer;
  try {
    peer = open_peer(*machine)->version();
  } catch (const Unsupported& error) {
    peer = fmt::format("is unavailable: {}", error.what());
  }
  print_item(device_label(device),
             fmt::format("{}, {} {}; its peer {} {}", info.name, info.processors,
                         device.kind == Device::cpu ? "threads" : "SMs", vendor_of(device.kind), peer));
}

void list_devices() {
  fmt::print("\nDevices\n");
  print_device({});
  Device gpu{Device::cuda};
  for (; why_unavailable(gpu).empty(); ++gpu.index) print_device(gpu);
  if (gpu.index == 0) print_item("cuda", "unavailable: " + why_unavailable(gpu));

  fmt::print("\nBack ends (the first word of a plan)\n");
  for (const Backend& backend : backends()) {
    const std::string obstacle = why_unavailable(backend, {backend.device});
    std::string state = obstacle.empty() ? "runs here" : obstacle;
    if (backend.device == Device::cuda && gpu.index == 0) state = "needs a GPU";
    print_item(backend.name, fmt::format("{} [{}]", backend.summary, state));
  }
}

void list_gemms() {
  fmt::print("\nFormats\n");
  for (const NamedFormat& format : formats()) print_item(format.name, format.summary);

  fmt::print(
      "\nTuned kernels (ACTIVATIONS:WEIGHTS; tf32 is fp32 with TF32 arithmetic; any other pair of formats "
      "runs too)\n");
  for (const TunedKernel& tuned : tuned_kernels()) {
    print_item(tuned.kernel.name(),
               fmt::format("{}{}", tuned.family, tuned.representative ? ", a default" : ""));
  }

  fmt::print("\nFBGEMM's operator names, which --kernels takes too\n");
  for (const Alias& alias : gemm_aliases()) {
    fmt::print("  {:44}  {}{}{}{}\n", alias.name, alias.vendor ? "the vendor's " : "", alias.kernel,
               alias.group_layout.empty() ? "" : ", grouped as ", alias.group_layout);
  }

  fmt::print("\nGroup layouts, for any pair of formats\n  {}\n", names_of(kGroupLayoutNames));

  fmt::print("\nShape sets\n");
  for (const ShapeSet& set : shape_sets()) {
    print_item(set.name, fmt::format("{} shapes: {}", set.shapes.size(), set.summary));
  }
  print_item(kGroupedSetName, fmt::format("{} shapes: the experts' grouped GEMMs", grouped_set().size()));
}

void list_convolutions() {
  fmt::print("\nConvolution back ends\n");
  for (const Backend& backend : conv3d_backends()) {
    print_item(backend.name,
               fmt::format("{} [{}]", backend.summary, backend.device == Device::cpu ? "CPU" : "GPU"));
  }
  fmt::print("\nConvolution kernels, and other tools' names for them\n");
  for (const Conv3dKernel& kernel : conv3d_kernels()) {
    print_item(kernel.name, fmt::format("{} input, {} filter{}", kernel.x.name(), kernel.filter.name(),
                                        kernel.fp4 ? "; each window is fake-quantized to FP4" : ""));
  }
  for (const ConvAlias& alias : conv_aliases())
    print_item(alias.name, fmt::format("{}{}", alias.vendor ? "the vendor's peer of " : "", alias.kernel));
  fmt::print("\nConvolution shape sets\n");
  for (const ConvSet& set : conv_sets())
    print_item(set.name, fmt::format("{} shape{}: {}", set.shapes.size(), set.shapes.size() == 1 ? "" : "s",
                                     set.summary));
}

}  // namespace

Command list_command() {
  const auto run = [](const std::vector<std::string>& /*arguments*/) {
    fmt::print("lowmm {} ({})\n", version(), build_commit());
    list_devices();
    list_gemms();
    list_convolutions();
    return kDone;
  };
  return {"list", "Show the kernels, back ends and shape sets, and what runs here", {"list"}, {}, run};
}

}  // namespace lowmm::bench
