#include "plan/hopper_shortlist.hpp"
namespace lowmm::planning {
void keep_shortlist(std::vector<const HopperKernel*>&, const GemmTraits&, const DeviceModel&) {}
}  // namespace lowmm::planning
