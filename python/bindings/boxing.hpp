// Adapts an operator to torch's boxed calling convention. TORCH_BOX is not used because the headers of some
// torch versions leak every `str` argument.
#pragma once

#include <torch/csrc/stable/library.h>

#include <string>
#include <tuple>
#include <type_traits>
#include <utility>

#include "arguments.hpp"

namespace lowmm::bindings {

// Takes ownership of a value on torch's stack.
template <class T>
T unbox(StableIValue value) {
  return torch::stable::detail::to<T>(value);
}

template <>
inline std::string unbox<std::string>(StableIValue value) {
  auto* handle = unbox<StringHandle>(value);
  const char* data = nullptr;
  size_t length = 0;
  TORCH_ERROR_CODE_CHECK(torch_string_c_str(handle, &data));
  TORCH_ERROR_CODE_CHECK(torch_string_length(handle, &length));
  std::string copy(data, length);
  TORCH_ERROR_CODE_CHECK(torch_delete_string(handle));
  return copy;
}

// Which Python exception a C++ one becomes differs between versions of torch, so the message names the type,
// and lowmm/_native.py raises it.
[[noreturn]] inline void rethrow(const Error& error) {
  const char* type = "ValueError";
  if (error.code == Error::type) type = "TypeError";
  if (error.code == Error::workspace) type = "OutOfMemoryError";
  if (error.argument == "device") type = "RuntimeError";  // CUDA itself has failed
  throw std::runtime_error(text("lowmm ", type, ": ", error.what()));
}

template <class Result, class... Parameters>
void call_from_stack(Result (*op)(Arguments&, Parameters...), StableIValue* stack, uint64_t count) {
  STD_TORCH_CHECK(count == sizeof...(Parameters), "an operator of lowmm does not match its schema");
  const auto values = [stack]<size_t... index>(std::index_sequence<index...>) {
    return std::tuple<std::decay_t<Parameters>...>(unbox<std::decay_t<Parameters>>(stack[index])...);
  }(std::index_sequence_for<Parameters...>());
  Arguments arguments;
  const auto run = [&](const auto&... value) { return op(arguments, value...); };
  if constexpr (std::is_void_v<Result>) {
    std::apply(run, values);
  } else {
    stack[0] = torch::stable::detail::from(std::apply(run, values));
  }
  arguments.copy_back();
}

// `op` takes an Arguments, and then the parameters of its schema.
template <auto op>
void boxed(StableIValue* stack, uint64_t count, uint64_t /*results*/) {
  try {
    call_from_stack(op, stack, count);
  } catch (const Error& error) {
    rethrow(error);
  }
}

}  // namespace lowmm::bindings
