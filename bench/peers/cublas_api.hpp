// The functions of cuBLASLt that the peer calls, looked up at run time.
#pragma once

#include <cublasLt.h>

#include <memory>
#include <string>
#include <type_traits>

#include "errors.hpp"
#include "peers/shared_library.hpp"

namespace lowmm::bench {

struct CublasApi {
  template <class Handle>
  using Owned = std::shared_ptr<std::remove_pointer_t<Handle>>;

  // The major version is the header's, so that structures and enumerators agree.
  const std::string file = "libcublasLt.so." + std::to_string(CUBLAS_VER_MAJOR);
  const SharedLibrary library{file, LOWMM_BENCH_CUBLAS "/" + file, "/usr/local/cuda/lib64/" + file};

#define LOWMM_CUBLAS_FUNCTION(name) \
  decltype(cublasLt##name)* const name = library.get<decltype(cublasLt##name)>("cublasLt" #name)
  LOWMM_CUBLAS_FUNCTION(Create);
  LOWMM_CUBLAS_FUNCTION(Destroy);
  LOWMM_CUBLAS_FUNCTION(GetVersion);
  LOWMM_CUBLAS_FUNCTION(GetStatusName);
  LOWMM_CUBLAS_FUNCTION(Matmul);
  LOWMM_CUBLAS_FUNCTION(MatmulAlgoGetHeuristic);
  LOWMM_CUBLAS_FUNCTION(MatmulDescCreate);
  LOWMM_CUBLAS_FUNCTION(MatmulDescDestroy);
  LOWMM_CUBLAS_FUNCTION(MatmulDescSetAttribute);
  LOWMM_CUBLAS_FUNCTION(MatmulPreferenceCreate);
  LOWMM_CUBLAS_FUNCTION(MatmulPreferenceDestroy);
  LOWMM_CUBLAS_FUNCTION(MatmulPreferenceSetAttribute);
  LOWMM_CUBLAS_FUNCTION(MatrixLayoutCreate);
  LOWMM_CUBLAS_FUNCTION(MatrixLayoutDestroy);
  LOWMM_CUBLAS_FUNCTION(MatrixLayoutSetAttribute);
#undef LOWMM_CUBLAS_FUNCTION

  void check(cublasStatus_t status, const char* what) const {
    if (status != CUBLAS_STATUS_SUCCESS) {
      throw Unsupported(std::string("cuBLASLt refuses ") + what + " (" + GetStatusName(status) + ")");
    }
  }

  template <class Handle, class Make, class... Arguments>
  Owned<Handle> create(Make make, cublasStatus_t (*destroy)(Handle), Arguments... arguments) const {
    Handle handle = nullptr;
    check(make(&handle, arguments...), "to set up");
    return {handle, destroy};
  }

  template <class Setter, class Handle, class Attribute, class Value>
  void set(Setter setter, const Handle& handle, Attribute attribute, const Value& value) const {
    check(setter(handle.get(), attribute, static_cast<const void*>(&value), sizeof(Value)), "a setting");
  }
};

}  // namespace lowmm::bench
