#pragma once

#include <fmt/core.h>

#include <algorithm>
#include <memory>

#include "cases/plans.hpp"
#include "cases/selection.hpp"
#include "cli/flags.hpp"
#include "peers/peer.hpp"

namespace lowmm::bench {

// Throws BadInput for a sweep that is too long, or a --plan with no kernel to apply to.
inline void require_runnable(const Selection& selection, const PlanRequests& plans, size_t shapes) {
  const auto ours = std::ranges::count_if(
      selection.kernels, [](const SelectedKernel& kernel) { return !kernel.our_providers.empty(); });
  require_few_cases(static_cast<double>(shapes) * static_cast<double>(ours));
  if (plans.forces_any() && ours == 0)
    throw BadInput("--plan: applies to our kernels, and --kernels names none");
}

// The vendor's library, named in `environment`. Null if the selection has no use for it, or, with a notice,
// if it is missing. Throws BadInput if it was asked for by its prefix.
template <class Library>
std::unique_ptr<Library> open_vendor(Machine& machine, const Selection& selection, Environment& environment,
                                     std::string_view vendor, std::unique_ptr<Library> (*open)(Machine&)) {
  if (std::ranges::none_of(selection.kernels, &SelectedKernel::vendor)) return nullptr;
  try {
    std::unique_ptr<Library> peer = open(machine);
    environment.peer = vendor;
    environment.peer_version = peer->version();
    return peer;
  } catch (const Unsupported& error) {
    if (selection.vendor_required) throw BadInput(fmt::format("--kernels {}/: {}", vendor, error.what()));
    notice(fmt::format("no peer, as {} is unavailable: {}", vendor, error.what()));
    return nullptr;
  }
}

// Opens the vendor's GEMM library.
inline std::unique_ptr<Peer> open_vendor(Machine& machine, const Selection& selection,
                                         Environment& environment) {
  return open_vendor(machine, selection, environment, vendor_of(machine.device().kind), open_peer);
}

}  // namespace lowmm::bench
