// A command's flags, as data. Each stores what is typed in a variable that must outlive it, and throws
// BadInput for a value that it cannot take.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace lowmm::bench {

struct Flag {
  enum Arity : uint8_t { no_value, optional_value, one_value, repeated };

  std::string name;  // with dashes, as in "--pair-NK"; without any for a positional argument
  std::string kind;  // what the help calls its value
  std::string help;
  Arity arity;
  std::function<void(const std::string& value)> store;
  std::string group{};  // its heading in the help
};

class Flags {
 public:
  void group(std::string heading) { group_ = std::move(heading); }  // of the flags that follow
  void add(Flag flag);

  void toggle(const std::string& name, bool& value, const std::string& help, bool becomes = true);
  // May be repeated. comma_separated() takes the values apart.
  void list(const std::string& name, std::vector<std::string>& values, const std::string& kind,
            const std::string& help);
  void text(const std::string& name, std::optional<std::string>& value, const std::string& kind,
            const std::string& help);
  void choice(const std::string& name, std::string& value, const std::vector<std::string>& choices,
              const std::string& help);
  void count(const std::string& name, int& value, int least, int most, const std::string& help);
  void number(const std::string& name, std::optional<double>& value, const std::string& kind,
              const std::string& help);
  // Another tool's flag that means nothing here. It is accepted with a notice.
  void ignored(const std::string& name, const std::string& why);

  const std::vector<Flag>& all() const { return flags_; }

 private:
  std::string group_ = "Options";
  std::vector<Flag> flags_;
};

// A finite number. `flag` names it in the error.
double parse_number(const std::string& text, const std::string& flag);

// One line on standard error.
void notice(std::string_view text);

}  // namespace lowmm::bench
