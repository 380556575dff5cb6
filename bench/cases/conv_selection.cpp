#include "cases/conv_selection.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "cases/suggestion.hpp"
#include "cases/words.hpp"
#include "errors.hpp"

namespace lowmm::bench {
namespace {

constexpr std::string_view kCpuBaseline = "fp32";

constexpr auto kConvAliases = std::to_array<ConvAlias>({
    {"torch_baseline", "bf16", true},
    {"bf16_baseline", "bf16", true},
    {"tf32_baseline", "fp32_as_bf16", true},
    {"f8f8bf16_conv", "fp8_tensor", false},
});

void require_known(const std::string& name) {
  std::vector<std::string> known;
  for (const Conv3dKernel& kernel : conv3d_kernels()) known.emplace_back(kernel.name);
  if (std::ranges::count(known, name) > 0) return;
  for (const ConvAlias& alias : kConvAliases) known.emplace_back(alias.name);
  throw BadInput(fmt::format("--kernels: '{}' is unknown.{} The convolution kernels are {}", name,
                             suggestion(name, known), names_of(known)));
}

class ConvSelector {
 public:
  explicit ConvSelector(Device::Kind device)
      : on_cpu_(device == Device::cpu), vendor_(conv_vendor_of(device)) {
    entry(on_cpu_ ? kCpuBaseline : "bf16");
  }

  void add_word(const std::string& word) {
    const size_t slash = word.find('/');
    const std::string prefix = slash == std::string::npos ? "" : word.substr(0, slash);
    const std::string name = word.substr(slash + 1);
    if (slash != std::string::npos) require_provider(prefix);
    selection_.vendor_required |= prefix == vendor_;
    if (name == "all") {
      for (const Conv3dKernel& kernel : conv3d_kernels()) add(prefix, kernel.name, "");
    } else if (const auto* alias = std::ranges::find(kConvAliases, name, &ConvAlias::name);
               alias != kConvAliases.end()) {
      add(alias->vendor && prefix.empty() ? vendor_ : prefix, alias->kernel, word);
    } else {
      if (!on_cpu_ || prefix != vendor_ || name != kCpuBaseline) require_known(name);
      add(prefix, name, word);
    }
  }

  Selection finish() {
    SelectedKernel& first = selection_.kernels.front();
    first.baseline = first.vendor;
    if (!first.vendor && first.our_providers.empty()) selection_.kernels.erase(selection_.kernels.begin());
    return selection_;
  }

 private:
  void require_provider(const std::string& prefix) const {
    std::vector<std::string_view> known{kOurProvider, vendor_};
    if (!on_cpu_) known.emplace_back("portable");
    if (std::ranges::count(known, prefix) > 0) return;
    throw BadInput(fmt::format("--kernels: no provider '{}' of convolutions on a {}. It has: {}", prefix,
                               on_cpu_ ? "CPU" : "GPU", names_of(known)));
  }

  // On a CPU the vendor's one kernel is the peer of all ours.
  void add(const std::string& prefix, std::string_view kernel, const std::string& word) {
    const bool vendor_only = prefix == vendor_;
    const std::string provider = prefix.empty() ? std::string(kOurProvider) : prefix;
    SelectedKernel& selected = entry(vendor_only && on_cpu_ ? kCpuBaseline : kernel);
    if (!vendor_only) add_once(selected.our_providers, provider);
    selected.vendor |= vendor_only || (prefix.empty() && !on_cpu_);
    if (!word.empty() && word != selected.name && word != provider + "/" + selected.name)
      add_once(selected.aliases, {provider, word});
    if (prefix.empty()) selection_.kernels.front().vendor = true;
  }

  SelectedKernel& entry(std::string_view name) {
    const auto found = std::ranges::find(selection_.kernels, name, &SelectedKernel::name);
    if (found != selection_.kernels.end()) return *found;
    return selection_.kernels.emplace_back(SelectedKernel{.kernel = {}, .name = std::string(name)});
  }

  bool on_cpu_;
  std::string vendor_;
  Selection selection_;
};

}  // namespace

std::string_view conv_vendor_of(Device::Kind device) { return device == Device::cpu ? "onednn" : "cudnn"; }

std::span<const ConvAlias> conv_aliases() { return kConvAliases; }

Selection select_conv_kernels(const std::vector<std::string>& lists, Device::Kind device) {
  const std::vector<std::string> defaults{"bf16,fp8_tensor,fp32_as_bf16,fp32_as_fp4"};
  ConvSelector selector(device);
  for (const std::string& word : comma_separated(lists.empty() ? defaults : lists)) selector.add_word(word);
  return selector.finish();
}

Conv3dKernel conv_kernel_of(const SelectedKernel& selected) {
  if (selected.name == kCpuBaseline) return {kCpuBaseline, {DType::f32}, {DType::f32}};
  return Conv3dKernel::parse(selected.name);
}

}  // namespace lowmm::bench
