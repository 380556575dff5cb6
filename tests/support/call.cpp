#include "support/call.hpp"

#include <optional>
#include <stdexcept>

#include "support/gpu.hpp"
#include "support/tensor.hpp"

namespace lowmm::test {

void with_workspace(Device device, Context context, size_t bytes,
                    const std::function<void(const Context&)>& run) {
  std::optional<Tensor> workspace;
  if (bytes > 0) context.workspace = workspace.emplace(raw_memory(device, bytes, 1)).span();
  run(context);
  if (device == kGpu) gpu::wait();
  if (workspace && !workspace->guards_intact()) throw std::runtime_error("a write outside the workspace");
}

testing::AssertionResult labelled(const std::string& label,
                                  const std::function<testing::AssertionResult()>& check) {
  try {
    SCOPED_TRACE(label);  // for a fault or a hang, which ends the process
    const testing::AssertionResult result = check();
    return result ? result : testing::AssertionFailure() << label << "\n    " << result.message();
  } catch (const std::exception& error) {
    return testing::AssertionFailure() << label << "\n    " << error.what();
  }
}

float unit_roundoff(DType type) {
  if (type == DType::f32) return 0x1p-24F;
  return type == DType::f16 ? 0x1p-11F : 0x1p-8F;
}

}  // namespace lowmm::test
