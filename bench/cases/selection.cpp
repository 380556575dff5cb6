#include "cases/selection.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "cases/words.hpp"
#include "core/element.hpp"
#include "errors.hpp"
#include "lowmm/error.hpp"

namespace lowmm::bench {
namespace {

template <class T>
void add_once(std::vector<T>& list, const T& item) {
  if (std::ranges::find(list, item) == list.end()) list.push_back(item);
}

template <class T>
T parse_name(const std::string& name) {
  try {
    return T::parse(name);
  } catch (const Error& error) {
    throw BadInput(fmt::format("--kernels: {}", error.what()));
  }
}

std::vector<Kernel> tuned(bool representatives_only) {
  std::vector<Kernel> kernels;
  for (const TunedKernel& entry : tuned_kernels()) {
    if (entry.representative || !representatives_only) kernels.push_back(entry.kernel);
  }
  return kernels;
}

void require_provider(const std::string& prefix, Device::Kind device) {
  std::vector<std::string_view> known{kOurProvider, vendor_of(device)};
  if (device == Device::cuda) known.insert(known.end(), {"portable", "naive"});
  if (std::ranges::find(known, prefix) != known.end()) return;
  throw BadInput(fmt::format("--kernels: no provider '{}' on a {}. It has: {}", prefix,
                             device == Device::cpu ? "CPU" : "GPU", names_of(known)));
}

class Selector {
 public:
  explicit Selector(Device::Kind device) : device_(device) {
    const Format format{device == Device::cpu ? DType::f32 : DType::bf16};
    selection_.kernels.push_back({{format, format}, device == Device::cpu ? "fp32" : "bf16"});
  }

  void add_word(const std::string& word) {
    const size_t slash = word.find('/');
    const std::string prefix = slash == std::string::npos ? "" : word.substr(0, slash);
    const std::string name = word.substr(slash + 1);
    if (slash != std::string::npos) require_provider(prefix, device_);
    for (const Kernel& kernel : name == "all" ? tuned(false) : std::vector{parse_name<Kernel>(name)}) {
      add(prefix, kernel);
    }
  }

  void add(const std::string& prefix, const Kernel& kernel) {
    const bool vendor_only = prefix == vendor_of(device_);
    selection_.vendor_required |= vendor_only;
    if (!vendor_only)
      add_once(entry(kernel).our_providers, prefix.empty() ? std::string(kOurProvider) : prefix);
    // On a CPU the vendor's one kernel is the peer of all ours.
    if (vendor_only || (prefix.empty() && has_cublas_peer(kernel)))
      (device_ == Device::cpu ? baseline() : entry(kernel)).vendor = true;
    if (prefix.empty()) baseline().vendor = true;
  }

  Selection finish() {
    baseline().baseline = baseline().vendor;
    if (!baseline().vendor && baseline().our_providers.empty()) {
      selection_.kernels.erase(selection_.kernels.begin());
    }
    return selection_;
  }

 private:
  SelectedKernel& baseline() { return selection_.kernels.front(); }

  SelectedKernel& entry(const Kernel& kernel) {
    auto& kernels = selection_.kernels;
    const auto found = std::ranges::find(kernels, kernel, &SelectedKernel::kernel);
    return found != kernels.end() ? *found : kernels.emplace_back(SelectedKernel{kernel, kernel.name()});
  }

  Device::Kind device_;
  Selection selection_;
};

}  // namespace

std::string_view vendor_of(Device::Kind device) { return device == Device::cpu ? "onednn" : "cublas"; }

bool has_cublas_peer(const Kernel& kernel) {
  const auto both = [&kernel](const auto& holds) { return holds(kernel.a) && holds(kernel.w); };
  return (!kernel.a.scaled && kernel.a == kernel.w) ||
         both([](const Format& format) { return format.element == DType::i8; }) ||
         both([](const Format& format) { return format.scaled && core::is_16bit_or_fp8(format); });
}

Selection select_kernels(const std::vector<std::string>& lists, Device::Kind device) {
  Selector selector(device);
  for (const std::string& word : comma_separated(lists)) selector.add_word(word);
  if (lists.empty()) {
    for (const Kernel& kernel : tuned(true)) selector.add("", kernel);
  }
  return selector.finish();
}

std::vector<Format> select_formats(const std::vector<std::string>& lists) {
  std::vector<Format> selected;
  const std::vector<std::string> defaults{
      "fp8_tensor,fp8_row,fp8_group,fp8_block,int8_row,int4_g128,mxfp8,mxfp4,nvfp4"};
  for (const std::string& word : comma_separated(lists.empty() ? defaults : lists)) {
    if (word != "all") {
      add_once(selected, parse_name<Format>(word));
      continue;
    }
    for (const NamedFormat& named : formats()) {
      if (named.format.scaled) add_once(selected, named.format);
    }
  }
  return selected;
}

}  // namespace lowmm::bench
