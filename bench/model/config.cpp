#include "model/config.hpp"

#include <fmt/core.h>

#include <cmath>
#include <nlohmann/json.hpp>

#include "errors.hpp"
#include "model/input_file.hpp"

namespace lowmm::bench {
namespace {

using Json = nlohmann::json;

// Far past any model, and small enough that a product of two cannot overflow.
constexpr double kLargestCount = 1 << 24;
constexpr size_t kLongestSequence = 1 << 16;

bool is_set(const Json& value) { return !value.empty() && value != false && value != 0; }

}  // namespace

Config::Config(std::string_view text, std::string what)
    : what_(std::move(what)),
      root_(std::make_shared<Json>(parse_json_file(text, what_))),
      defaults_(std::make_shared<Json>()),
      language_(root_.get()) {
  if (const Json* nested = find({"text_config"}).value) {
    if (!nested->is_object()) refuse("its text_config is not an object");
    language_ = nested;
  }
}

void Config::set_defaults(const std::string& json_object) {
  defaults_ = std::make_shared<Json>(Json::parse(json_object));
}

void Config::refuse(const std::string& cause) const { throw BadInput(what_ + ": " + cause); }

void Config::refuse_unknown(const std::string& cause) const {
  refuse(cause +
         ", so its GEMMs are not known here. `lowmm bench gemm --model FOLDER` takes their shapes from the "
         "weights instead, and `lowmm bench moe` times an expert layer of any sizes");
}

Config::Found Config::find(Keys keys, bool anywhere) const {
  asked_.insert(keys.begin(), keys.end());
  bool is_null = false;
  for (const Json* level : {language_, anywhere ? root_.get() : language_}) {
    for (const char* key : keys) {
      const auto found = level->find(key);
      if (found == level->end()) continue;
      if (!found->is_null()) return {key, &*found};
      is_null = is_null || key == *keys.begin();
    }
  }
  const auto usual = defaults_->find(*keys.begin());
  return is_null || usual == defaults_->end() || usual->is_null() ? Found{} : Found{*keys.begin(), &*usual};
}

int64_t Config::whole(const Json& value, const char* key, int64_t least) const {
  const double number = value.is_number() ? value.get<double>() : -HUGE_VAL;
  if (number < static_cast<double>(least) || number > kLargestCount || number != std::floor(number)) {
    refuse(fmt::format("{} is {}, not a whole number from {} to {:.0f}", key, value.dump().substr(0, 40),
                       least, kLargestCount));
  }
  return static_cast<int64_t>(number);
}

std::optional<int64_t> Config::count(Keys keys, int64_t least) const {
  const auto [key, value] = find(keys);
  return value == nullptr ? std::nullopt : std::optional(whole(*value, key, least));
}

int64_t Config::required(Keys keys) const {
  const std::optional<int64_t> value = count(keys);
  if (!value) refuse_unknown(fmt::format("has no {}", *keys.begin()));
  return *value;
}

std::optional<std::set<int64_t>> Config::indices(const char* key) const {
  const Json* list = find({key}).value;
  if (list == nullptr) return std::nullopt;
  if (!list->is_array()) refuse(fmt::format("{} is not a list", key));
  std::set<int64_t> values;
  for (const Json& value : *list) values.insert(whole(value, key, 0));
  return values;
}

bool Config::is_list(const char* key) const {
  const Json* value = find({key}).value;
  return value != nullptr && value->is_array();
}

std::vector<std::string> Config::sequence(Keys keys) const {
  const auto [key, value] = find(keys);
  if (value == nullptr) return {};
  if (!value->is_array() && !value->is_string()) refuse(fmt::format("{} is not a list", key));
  const std::string letters = value->is_string() ? value->get<std::string>() : "";
  if (std::max(value->size(), letters.size()) > kLongestSequence)
    refuse(fmt::format("{} has more than {} items", key, kLongestSequence));
  std::vector<std::string> items;
  for (const char letter : letters) items.emplace_back(1, letter);
  if (value->is_array()) {
    for (const Json& item : *value) items.push_back(item.is_string() ? item.get<std::string>() : item.dump());
  }
  return items;
}

std::optional<Config> Config::overrides(int64_t layer) const {
  static const Json kNone = Json::object();
  const Json* layers = find({"per_layer_config"}).value;
  if (layers == nullptr) return std::nullopt;
  if (!layers->is_object()) refuse("per_layer_config is not an object");
  Config own = *this;
  own.defaults_ = std::make_shared<Json>();
  own.language_ = &kNone;
  own.asked_.clear();
  // transformers pads the layers' numbers with zeros.
  for (int digits = 1; digits <= 4; ++digits) {
    const auto found = layers->find(fmt::format("{:0{}}", layer, digits));
    if (found != layers->end()) own.language_ = &*found;
  }
  if (!own.language_->is_object()) refuse(fmt::format("per_layer_config has no object for layer {}", layer));
  return own;
}

std::optional<bool> Config::flag(const char* key) const {
  const Json* value = find({key}).value;
  if (const auto outer = root_->find(key); outer != root_->end() && !outer->is_null()) value = &*outer;
  if (value == nullptr) return std::nullopt;
  if (!value->is_boolean()) refuse(fmt::format("{} is neither true nor false", key));
  return value->get<bool>();
}

std::string Config::text(Keys keys) const {
  const auto [key, value] = find(keys, true);
  if (value != nullptr && !value->is_string()) refuse(fmt::format("{} is not text", key));
  return value == nullptr ? "" : value->get<std::string>();
}

bool Config::has(const char* key) const {
  const Json* value = find({key}, true).value;
  return value != nullptr && *value != false && *value != 0;
}

std::vector<std::string> Config::unread() const {
  std::vector<std::string> keys;
  for (const auto& [key, value] : language_->items()) {
    if (is_set(value) && !asked_.contains(key) && !defaults_->contains(key)) keys.push_back(key);
  }
  return keys;
}

}  // namespace lowmm::bench
