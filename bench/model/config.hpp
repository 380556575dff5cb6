// The settings of a model's language part in its config.json. A setting that is left out has its default, and
// one that is null has no value. Every function throws BadInput for a value of the wrong kind.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

namespace lowmm::bench {

class Config {
 public:
  // Spellings of one setting. The first that the file has counts, and a default has the first of all.
  using Keys = std::initializer_list<const char*>;

  Config(std::string_view text, std::string what);

  void set_defaults(const std::string& json_object);

  [[noreturn]] void refuse(const std::string& cause) const;
  // For a sound config of a model that cannot be counted. It names the way to use the weights instead.
  [[noreturn]] void refuse_unknown(const std::string& cause) const;

  std::optional<int64_t> count(Keys keys, int64_t least = 1) const;
  int64_t required(Keys keys) const;
  std::optional<std::set<int64_t>> indices(const char* key) const;
  bool is_list(const char* key) const;
  // The items of a list, or the letters of a string, as text. Empty if there is none.
  std::vector<std::string> sequence(Keys keys) const;
  // Those that per_layer_config gives this layer. Empty if the file has no per_layer_config.
  std::optional<Config> overrides(int64_t layer) const;

  // These also look outside "text_config".
  std::optional<bool> flag(const char* key) const;  // and for this one, outside counts first
  std::string text(Keys keys) const;
  bool has(const char* key) const;  // and it is not false or 0

  // The file's settings that nothing has asked for and that have no default, unless they are null, false, 0
  // or empty.
  std::vector<std::string> unread() const;

 private:
  struct Found {
    const char* key = nullptr;
    const nlohmann::json* value = nullptr;
  };

  Found find(Keys keys, bool anywhere = false) const;
  int64_t whole(const nlohmann::json& value, const char* key, int64_t least) const;

  std::string what_;
  std::shared_ptr<const nlohmann::json> root_;
  std::shared_ptr<const nlohmann::json> defaults_;
  const nlohmann::json* language_;
  mutable std::set<std::string_view> asked_;
};

}  // namespace lowmm::bench
