#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <utility>

namespace lowmm {

namespace planning {
struct Planned;
}

// The launches that compute a problem. It holds no tensor pointers, and serves any problem of the same kind,
// sizes, formats, strides and alignment. Copies are cheap.
class Plan {
 public:
  explicit Plan(std::shared_ptr<const planning::Planned> planned) : planned_(std::move(planned)) {}

  size_t workspace_bytes() const;
  std::string describe() const;  // text that plan() and its like take as `force`
  const planning::Planned& planned() const { return *planned_; }

 private:
  std::shared_ptr<const planning::Planned> planned_;
};

}  // namespace lowmm
