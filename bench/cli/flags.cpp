#include "cli/flags.hpp"

#include <fmt/core.h>

#include <charconv>
#include <cmath>

#include "cases/shapes.hpp"
#include "cases/suggestion.hpp"
#include "cases/words.hpp"
#include "errors.hpp"

namespace lowmm::bench {

void Flags::add(Flag flag) {
  flag.group = group_;
  flags_.push_back(std::move(flag));
}

void Flags::toggle(const std::string& name, bool& value, const std::string& help, bool becomes) {
  add({name, "", help, Flag::no_value, [&value, becomes](const std::string&) { value = becomes; }});
}

void Flags::list(const std::string& name, std::vector<std::string>& values, const std::string& kind,
                 const std::string& help) {
  add({name, kind, help, Flag::repeated, [&values](const std::string& text) { values.push_back(text); }});
}

void Flags::text(const std::string& name, std::optional<std::string>& value, const std::string& kind,
                 const std::string& help) {
  add({name, kind, help, Flag::one_value, [&value, name](const std::string& text) {
         if (text.empty()) throw BadInput(name + ": is empty");
         value = text;
       }});
}

void Flags::choice(const std::string& name, std::string& value, const std::vector<std::string>& choices,
                   const std::string& help) {
  add({name, "NAME", fmt::format("{}: {}", help, names_of(choices)), Flag::one_value,
       [&value, name, choices](const std::string& text) {
         if (std::ranges::find(choices, text) == choices.end()) {
           throw BadInput(fmt::format("{}: '{}' is not one of {}.{}", name, text, names_of(choices),
                                      suggestion(text, choices)));
         }
         value = text;
       }});
}

void Flags::count(const std::string& name, int& value, int least, int most, const std::string& help) {
  add({name, "N", help, Flag::one_value, [&value, name, least, most](const std::string& text) {
         const int64_t given = parse_size(text, name, least);
         if (given > most) throw BadInput(fmt::format("{}: {} is past the limit of {}", name, text, most));
         value = static_cast<int>(given);
       }});
}

void Flags::number(const std::string& name, std::optional<double>& value, const std::string& kind,
                   const std::string& help) {
  add({name, kind, help, Flag::one_value,
       [&value, name](const std::string& text) { value = parse_number(text, name); }});
}

void Flags::ignored(const std::string& name, const std::string& why) {
  add({name, "", "No effect: " + why, Flag::no_value,
       [name, why](const std::string&) { notice(fmt::format("{} has no effect: {}", name, why)); }});
}

double parse_number(const std::string& text, const std::string& flag) {
  double value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc{} || end != text.data() + text.size() || !std::isfinite(value)) {
    throw BadInput(fmt::format("{}: '{}' is not a number", flag, text));
  }
  return value;
}

void notice(std::string_view text) { (void)std::fprintf(stderr, "lowmm: %s\n", printable(text).c_str()); }

}  // namespace lowmm::bench
