// The functions of cuDNN's graph interface, looked up at run time, and its descriptors.
#pragma once

#include <cudnn_graph.h>

#include <array>
#include <cstdint>
#include <memory>
#include <string>
#include <type_traits>
#include <vector>

#include "errors.hpp"
#include "peers/shared_library.hpp"

namespace lowmm::bench {

struct CudnnApi {
  // The major version is the header's, so that enumerators agree.
  const std::string file = "libcudnn.so." + std::to_string(CUDNN_MAJOR);
  const SharedLibrary library{file, LOWMM_BENCH_CUDNN "/" + file, "/usr/local/cuda/lib64/" + file};

#define LOWMM_CUDNN_FUNCTION(name) \
  decltype(cudnn##name)* const name = library.get<decltype(cudnn##name)>("cudnn" #name)
  LOWMM_CUDNN_FUNCTION(Create);
  LOWMM_CUDNN_FUNCTION(Destroy);
  LOWMM_CUDNN_FUNCTION(SetStream);
  LOWMM_CUDNN_FUNCTION(GetVersion);
  LOWMM_CUDNN_FUNCTION(GetErrorString);
  LOWMM_CUDNN_FUNCTION(GetLastErrorString);
  LOWMM_CUDNN_FUNCTION(BackendCreateDescriptor);
  LOWMM_CUDNN_FUNCTION(BackendDestroyDescriptor);
  LOWMM_CUDNN_FUNCTION(BackendSetAttribute);
  LOWMM_CUDNN_FUNCTION(BackendGetAttribute);
  LOWMM_CUDNN_FUNCTION(BackendFinalize);
  LOWMM_CUDNN_FUNCTION(BackendExecute);
#undef LOWMM_CUDNN_FUNCTION

  void check(cudnnStatus_t status, const std::string& what) const {
    if (status == CUDNN_STATUS_SUCCESS) return;
    std::array<char, 256> reason{};
    GetLastErrorString(reason.data(), reason.size());
    throw Unsupported("cuDNN refuses " + what + " (" + GetErrorString(status) + (reason[0] != 0 ? ": " : "") +
                      reason.data() + ")");
  }
};

// Copies share one descriptor. It keeps alive those that it was given. Each step throws Unsupported.
class CudnnDescriptor {
 public:
  using Name = cudnnBackendAttributeName_t;

  // `what` names it in errors.
  CudnnDescriptor(const CudnnApi& api, cudnnBackendDescriptorType_t type, const char* what)
      : api_(&api), what_(what) {
    cudnnBackendDescriptor_t made = nullptr;
    api.check(api.BackendCreateDescriptor(type, &made), what);
    handle_ = {made, api.BackendDestroyDescriptor};
  }

  cudnnBackendDescriptor_t get() const { return handle_.get(); }

  CudnnDescriptor& set(Name name, cudnnBackendAttributeType_t type, size_t count, const void* values) {
    api_->check(api_->BackendSetAttribute(get(), name, type, static_cast<int64_t>(count), values),
                "attribute " + std::to_string(name) + " of " + what_);
    return *this;
  }
  template <class Value>
  CudnnDescriptor& set(Name name, cudnnBackendAttributeType_t type, const Value& value) {
    return set(name, type, 1, static_cast<const void*>(&value));
  }
  template <class Range>
  CudnnDescriptor& set_sizes(Name name, const Range& range) {
    const std::vector<int64_t> values(range.begin(), range.end());
    return set(name, CUDNN_TYPE_INT64, values.size(), values.data());
  }
  CudnnDescriptor& set_parts(Name name, const std::vector<CudnnDescriptor>& parts) {
    parts_.insert(parts_.end(), parts.begin(), parts.end());
    return set(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, parts.size(),
               static_cast<const void*>(handles_of(parts).data()));
  }

  CudnnDescriptor& finalize() {
    api_->check(api_->BackendFinalize(get()), what_);
    return *this;
  }

  int64_t number(Name name) const {
    int64_t value = 0;
    read(name, CUDNN_TYPE_INT64, 1, &value);
    return value;
  }

  // The first `most` of the descriptors that an attribute holds.
  std::vector<CudnnDescriptor> parts(Name name, cudnnBackendDescriptorType_t type, size_t most) const {
    std::vector<CudnnDescriptor> found;
    while (found.size() < most) found.emplace_back(*api_, type, what_).parts_ = {*this};
    const size_t count =
        read(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, most, static_cast<void*>(handles_of(found).data()));
    while (found.size() > count) found.pop_back();
    return found;
  }

 private:
  static std::vector<cudnnBackendDescriptor_t> handles_of(const std::vector<CudnnDescriptor>& descriptors) {
    std::vector<cudnnBackendDescriptor_t> handles;
    handles.reserve(descriptors.size());
    for (const CudnnDescriptor& each : descriptors) handles.push_back(each.get());
    return handles;
  }

  size_t read(Name name, cudnnBackendAttributeType_t type, size_t most, void* values) const {
    int64_t count = 0;
    api_->check(api_->BackendGetAttribute(get(), name, type, static_cast<int64_t>(most), &count, values),
                "to give attribute " + std::to_string(name) + " of " + what_);
    return count;
  }

  const CudnnApi* api_;
  const char* what_;
  std::vector<CudnnDescriptor> parts_;
  std::shared_ptr<std::remove_pointer_t<cudnnBackendDescriptor_t>> handle_;
};

}  // namespace lowmm::bench
