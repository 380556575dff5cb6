#include "cases/selection.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "cases/aliases.hpp"
#include "cases/suggestion.hpp"
#include "cases/words.hpp"
#include "core/element.hpp"
#include "errors.hpp"
#include "lowmm/error.hpp"

namespace lowmm::bench {
namespace {

// For a model, the name of INT4 or of INT8 in groups leaves the activations unquantized.
bool is_weight_only(const Format& format) {
  return format.element == DType::i4 || (format.element == DType::i8 && format.block_k != 0);
}

std::string suggestion_for(const std::string& name, bool is_kernel) {
  std::vector<std::string> known;
  for (const NamedFormat& format : formats()) known.emplace_back(format.name);
  if (!is_kernel) return suggestion(name, known);
  for (const TunedKernel& tuned : tuned_kernels()) known.push_back(tuned.kernel.name());
  for (const Alias& alias : gemm_aliases()) known.emplace_back(alias.name);
  return suggestion(name, known);
}

template <class T>
T parse_name(const std::string& name) {
  try {
    return T::parse(name);
  } catch (const Error&) {
    constexpr bool kIsKernel = std::is_same_v<T, Kernel>;
    throw BadInput(fmt::format("--kernels: '{}' is unknown.{} The formats are {}{}", name,
                               suggestion_for(name, kIsKernel), names_of(formats(), &NamedFormat::name),
                               kIsKernel
                                   ? ". A kernel is one of them, tf32, a pair such as bf16:int4_g128, or "
                                     "an operator's name from `lowmm list`"
                                   : ""));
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
  Selector(Device::Kind device, KernelNames names) : device_(device), names_(names) {
    const Format format{device == Device::cpu ? DType::f32 : DType::bf16};
    selection_.kernels.push_back({{format, format}, device == Device::cpu ? "fp32" : "bf16"});
  }

  void add_word(const std::string& word) {
    const size_t slash = word.find('/');
    const std::string prefix = slash == std::string::npos ? "" : word.substr(0, slash);
    const std::string name = word.substr(slash + 1);
    if (slash != std::string::npos) require_provider(prefix, device_);
    selection_.vendor_required |= prefix == vendor_of(device_);
    const auto aliases = gemm_aliases();
    if (name == "all") {
      for (const Kernel& kernel : tuned(false)) add(prefix, kernel);
    } else if (const auto alias = std::ranges::find(aliases, name, &Alias::name); alias != aliases.end()) {
      const bool vendors = alias->vendor && prefix.empty();
      add(vendors ? std::string(vendor_of(device_)) : prefix, Kernel::parse(alias->kernel), word,
          alias->group_layout);
    } else {
      auto kernel = parse_name<Kernel>(name);
      const bool weights_alone = is_weight_only(kernel.w) && name.find(':') == std::string::npos;
      if (weights_alone && names_ == KernelNames::of_models) kernel.a = {DType::bf16};
      add(prefix, kernel, word);
    }
  }

  void add(const std::string& prefix, const Kernel& kernel, const std::string& word = "",
           std::string_view group_layout = "") {
    const bool vendor_only = prefix == vendor_of(device_);
    const std::string provider = prefix.empty() ? std::string(kOurProvider) : prefix;
    // On a CPU the vendor's one kernel is the peer of all ours.
    const bool on_cpu = device_ == Device::cpu;
    SelectedKernel& selected = vendor_only && on_cpu ? baseline() : entry(kernel, group_layout);
    if (!vendor_only) add_once(selected.our_providers, provider);
    const bool with_peer = prefix.empty() && !on_cpu;
    selected.vendor |= vendor_only || (with_peer && has_cublas_peer(kernel));
    selected.vendor_if_native |= with_peer && is_native_from_blackwell(kernel);
    if (!word.empty() && word != selected.name && word != provider + "/" + selected.name) {
      add_once(selected.aliases, {provider, word});
    }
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

  SelectedKernel& entry(const Kernel& kernel, std::string_view group_layout) {
    for (SelectedKernel& selected : selection_.kernels) {
      if (selected.kernel == kernel && selected.group_layout == group_layout) return selected;
    }
    const std::string name = names_ == KernelNames::of_models ? model_kernel_name(kernel) : kernel.name();
    return selection_.kernels.emplace_back(
        SelectedKernel{.kernel = kernel, .name = name, .group_layout = std::string(group_layout)});
  }

  Device::Kind device_;
  KernelNames names_;
  Selection selection_;
};

}  // namespace

std::string_view vendor_of(Device::Kind device) { return device == Device::cpu ? "onednn" : "cublas"; }

bool has_cublas_peer(const Kernel& kernel) {
  const auto both = [&kernel](const auto& holds) { return holds(kernel.a) && holds(kernel.w); };
  return (!kernel.a.scaled && kernel.a == kernel.w) ||
         both([](const Format& format) { return format.element == DType::i8 && format.block_k == 0; }) ||
         both([](const Format& format) { return format.scaled && core::is_16bit_or_fp8(format); });
}

bool is_native_from_blackwell(const Kernel& kernel) {
  return kernel.a == kernel.w && (kernel.a.name() == "mxfp8" || kernel.a.name() == "nvfp4");
}

std::vector<std::string> SelectedKernel::aliases_for(std::string_view provider) const {
  std::vector<std::string> words;
  for (const auto& [its_provider, word] : aliases) {
    if (its_provider == provider) words.push_back(word);
  }
  return words;
}

void require_ungrouped(const Selection& selection) {
  for (const SelectedKernel& kernel : selection.kernels) {
    if (kernel.group_layout.empty()) continue;
    throw BadInput(fmt::format("--kernels: {} is a grouped operator, and needs --grouped or --groups",
                               kernel.aliases.at(0).second));
  }
}

Selection select_kernels(const std::vector<std::string>& lists, Device::Kind device, KernelNames names) {
  Selector selector(device, names);
  for (const std::string& word : comma_separated(lists)) selector.add_word(word);
  if (lists.empty()) {
    for (const Kernel& kernel : tuned(true)) selector.add("", kernel);
  }
  return selector.finish();
}

std::string model_kernel_name(const Kernel& kernel) {
  const std::string name = kernel.name();
  return kernel.a == kernel.w && is_weight_only(kernel.w) ? name + ":" + name : name;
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
