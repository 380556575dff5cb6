// The settings of a model's language part in its config.json. Null counts as left out, and every function
// throws BadInput for a value of the wrong kind.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <set>
#include <string>
#include <string_view>

namespace lowmm::bench {

class Config {
 public:
  using Keys =
      std::initializer_list<const char*>;  // spellings of one setting; the first that is there counts

  Config(std::string_view text, std::string what);

  [[noreturn]] void refuse(const std::string& cause) const;

  std::optional<int64_t> count(Keys keys, int64_t least = 1) const;
  int64_t required(Keys keys) const;
  std::optional<std::set<int64_t>> indices(const char* key) const;
  std::optional<std::string> key_above_one(std::string_view part) const;  // a number's, with this in its name

  // These also look outside "text_config".
  std::optional<bool> flag(const char* key) const;  // and for this one, outside counts first
  std::string text(const char* key) const;
  bool has(const char* key) const;                           // and it is not false or 0
  bool lists(const char* key, std::string_view part) const;  // a list of names, one of which has this part

 private:
  const nlohmann::json* find(const char* key, bool anywhere) const;
  int64_t whole(const nlohmann::json& value, const char* key, int64_t least) const;

  std::string what_;
  std::shared_ptr<const nlohmann::json> root_;
  const nlohmann::json* language_;
};

}  // namespace lowmm::bench
