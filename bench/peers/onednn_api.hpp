// The part of oneDNN's C interface that a convolution needs, looked up at run time. It is declared here so
// that the build needs no header, and one program serves versions 2 and 3.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>

#include "errors.hpp"
#include "peers/shared_library.hpp"

namespace lowmm::bench {

class OneDnnApi {
 public:
  using Handle = std::shared_ptr<void>;
  using Sizes = std::array<int64_t, 12>;

  struct Version {
    int major;
    int minor;
    int patch;
  };
  struct Argument {
    int role;
    void* memory;
  };

  static constexpr int kSource = 1;  // roles
  static constexpr int kDestination = 17;
  static constexpr int kWeights = 33;
  static constexpr int kSourceLayout = 129;  // queries
  static constexpr int kWeightsLayout = 131;
  static constexpr int kDestinationLayout = 133;
  static constexpr int kImplementationName = 8;

  const SharedLibrary library{"libdnnl.so.3", "libdnnl.so.2", "libdnnl.so"};
  const Version version = *library.get<const Version*()>("dnnl_version")();

  // For the functions that return a status.
  template <class... Arguments>
  void call(const char* name, Arguments... arguments) const {
    if (const int status = library.get<int(Arguments...)>(name)(arguments...))
      throw Unsupported(std::string(name) + " returned status " + std::to_string(status));
  }

  // `kind` names the function that destroys it, as "engine" does.
  template <class... Arguments>
  Handle create(const std::string& kind, const char* name, Arguments... arguments) const {
    void* made = nullptr;
    call(name, &made, arguments...);
    return {made, library.get<int(void*)>(("dnnl_" + kind + "_destroy").c_str())};
  }

  // An FP32 layout of five dimensions. Without strides, a primitive chooses them.
  Handle layout(const Sizes& shape, const Sizes* strides) const {
    constexpr int kFp32 = 3;
    constexpr int kAnyOrder = 1;
    if (version.major >= 3) {
      return strides != nullptr
                 ? create("memory_desc", "dnnl_memory_desc_create_with_strides", 5, &shape, kFp32, strides)
                 : create("memory_desc", "dnnl_memory_desc_create_with_tag", 5, &shape, kFp32, kAnyOrder);
    }
    Handle room = std::make_shared<Structure>();
    strides != nullptr ? call("dnnl_memory_desc_init_by_strides", room.get(), 5, &shape, kFp32, strides)
                       : call("dnnl_memory_desc_init_by_tag", room.get(), 5, &shape, kFp32, kAnyOrder);
    return room;
  }

  // The descriptor of a primitive. `gaps` is the dilation less 1.
  Handle convolution(void* engine, void* x, void* filter, void* out, const Sizes& stride, const Sizes& gaps,
                     const Sizes& before, const Sizes& after) const {
    constexpr int kInference = 96;
    constexpr int kDirect = 1;
    void* const none = nullptr;
    if (version.major >= 3) {
      return create("primitive_desc", "dnnl_convolution_forward_primitive_desc_create", engine, kInference,
                    kDirect, x, filter, none, out, &stride, &gaps, &before, &after, none);
    }
    Structure operation{};
    call("dnnl_dilated_convolution_forward_desc_init", &operation, kInference, kDirect, x, filter, none, out,
         &stride, &gaps, &before, &after);
    return create("primitive_desc", "dnnl_primitive_desc_create", &operation, none, engine, none);
  }

 private:
  // Larger than any descriptor of version 2, which are structures that the caller holds.
  using Structure = std::array<int64_t, 2048>;
};

}  // namespace lowmm::bench
