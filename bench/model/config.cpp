#include "model/config.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "errors.hpp"
#include "model/input_file.hpp"

namespace lowmm::bench {
namespace {

using Json = nlohmann::json;

// Far past any model, and small enough that a product of two cannot overflow.
constexpr double kLargestCount = 1 << 24;

}  // namespace

Config::Config(std::string_view text, std::string what)
    : what_(std::move(what)),
      root_(std::make_shared<Json>(parse_json_file(text, what_))),
      language_(root_.get()) {
  if (const Json* nested = find("text_config", false)) {
    if (!nested->is_object()) refuse("its text_config is not an object");
    language_ = nested;
  }
}

void Config::refuse(const std::string& cause) const { throw BadInput(what_ + ": " + cause); }

const Json* Config::find(const char* key, bool anywhere) const {
  for (const Json* level : {language_, anywhere ? root_.get() : language_}) {
    const auto found = level->find(key);
    if (found != level->end() && !found->is_null()) return &*found;
  }
  return nullptr;
}

int64_t Config::whole(const Json& value, const char* key, int64_t least) const {
  const double number = value.is_number() ? value.get<double>() : -1;
  if (number < static_cast<double>(least) || number > kLargestCount || number != std::floor(number)) {
    refuse(fmt::format("{} is {}, not a whole number from {} to {:.0f}", key, value.dump().substr(0, 40),
                       least, kLargestCount));
  }
  return static_cast<int64_t>(number);
}

std::optional<int64_t> Config::count(Keys keys, int64_t least) const {
  for (const char* key : keys) {
    if (const Json* value = find(key, false)) return whole(*value, key, least);
  }
  return std::nullopt;
}

int64_t Config::required(Keys keys) const {
  const std::optional<int64_t> value = count(keys);
  if (!value) {
    refuse(fmt::format(
        "has no {}. For a model that is not a plain transformer, `lowmm bench gemm --model` times "
        "the matrices of its weights",
        *keys.begin()));
  }
  return *value;
}

std::optional<std::set<int64_t>> Config::indices(const char* key) const {
  const Json* list = find(key, false);
  if (list == nullptr) return std::nullopt;
  if (!list->is_array()) refuse(fmt::format("{} is not a list", key));
  std::set<int64_t> values;
  for (const Json& value : *list) values.insert(whole(value, key, 0));
  return values;
}

std::optional<std::string> Config::key_above_one(std::string_view part) const {
  for (const auto& [key, value] : language_->items()) {
    if (key.find(part) != std::string::npos && value.is_number() && value > 1) return key.substr(0, 40);
  }
  return std::nullopt;
}

std::optional<bool> Config::flag(const char* key) const {
  const auto outer = root_->find(key);
  const Json* value = outer != root_->end() && !outer->is_null() ? &*outer : find(key, false);
  if (value == nullptr) return std::nullopt;
  if (!value->is_boolean()) refuse(fmt::format("{} is neither true nor false", key));
  return value->get<bool>();
}

std::string Config::text(const char* key) const {
  const Json* value = find(key, true);
  if (value != nullptr && !value->is_string()) refuse(fmt::format("{} is not text", key));
  return value == nullptr ? "" : value->get<std::string>();
}

bool Config::has(const char* key) const {
  const Json* value = find(key, true);
  return value != nullptr && *value != false && *value != 0;
}

bool Config::lists(const char* key, std::string_view part) const {
  const Json* list = find(key, true);
  return list != nullptr && std::any_of(list->begin(), list->end(), [&](const Json& name) {
           return name.is_string() && name.get<std::string>().find(part) != std::string::npos;
         });
}

}  // namespace lowmm::bench
