#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>
#include <utility>

namespace lowmm {

// Thrown before anything is written. what() reads "<argument>: <its value, and the rule>".
struct Error : std::runtime_error {
  enum Code : uint8_t { type, value, workspace, device };

  Error(Code error_code, std::string argument_name, const std::string& rule)
      : std::runtime_error(argument_name + ": " + rule),
        code(error_code),
        argument(std::move(argument_name)) {}

  Code code;
  std::string argument;  // as the caller would spell it, such as "w.scales"
};

}  // namespace lowmm
