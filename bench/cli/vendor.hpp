#pragma once

#include <fmt/core.h>

#include <algorithm>
#include <memory>

#include "cases/selection.hpp"
#include "cli/flags.hpp"
#include "peers/peer.hpp"

namespace lowmm::bench {

// The vendor's library for products, named in `environment`. Null if the selection has no use for it, or,
// with a notice, if it is missing. Throws BadInput if it was asked for by its prefix.
inline std::unique_ptr<Peer> open_vendor(Machine& machine, const Selection& selection,
                                         Environment& environment) {
  if (std::ranges::none_of(selection.kernels, &SelectedKernel::vendor)) return nullptr;
  const std::string_view vendor = vendor_of(machine.device().kind);
  try {
    std::unique_ptr<Peer> peer = open_peer(machine);
    environment.peer = vendor;
    environment.peer_version = peer->version();
    return peer;
  } catch (const Unsupported& error) {
    if (selection.vendor_required) throw BadInput(fmt::format("--kernels {}/: {}", vendor, error.what()));
    notice(fmt::format("no peer, as {} is unavailable: {}", vendor, error.what()));
    return nullptr;
  }
}

}  // namespace lowmm::bench
