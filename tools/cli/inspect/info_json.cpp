#include "inspect/info_json.hpp"

#include <type_traits>

#include "common/item_json.hpp"
#include "common/text.hpp"
#include "inspect/failure_text.hpp"
#include "weir/info_fields.hpp"

namespace weir::cli {
namespace {

template <class Info>
Json fields_to_json(const Info& info);

template <class T>
void set_field(Json& json, const std::string& name, const T& value) {
  if constexpr (std::is_enum_v<T>) {
    json[name] = to_string(value);
  } else {
    json[name] = value;
  }
}

void set_field(Json& json, const std::string& name, std::chrono::milliseconds duration) {
  json[name + "_ms"] = duration.count();
}

void set_field(Json& json, const std::string& name,
               std::optional<std::chrono::milliseconds> duration) {
  json[name + "_ms"] = duration ? Json(duration->count()) : Json(nullptr);
}

void set_field(Json& json, const std::string& name, const ItemInfo& item) {
  json[name] = item.bytes;
  json["size"] = item.size;
}

/// JSON cannot represent invalid UTF-8, so such a label also gets a field in hexadecimal.
void set_field(Json& json, const std::string& name, const std::string& text) {
  json[name] = text;
  if (!is_utf8(text)) json[name + "_hex"] = encode_hex(text);
}

template <class T>
void set_field(Json& json, const std::string& name, const std::optional<T>& value) {
  json[name] = value ? Json(*value) : Json(nullptr);
}

template <class T>
void set_field(Json& json, const std::string& name, const std::vector<T>& elements) {
  Json& array = json[name] = Json::array();
  for (const T& element : elements) {
    if constexpr (std::is_same_v<T, ItemInfo>) {
      array.push_back(element.bytes);
    } else {
      array.push_back(fields_to_json(element));
    }
  }
}

template <class Info>
Json fields_to_json(const Info& info) {
  Json json;
  for_each_field(info,
                 [&json](const char* name, const auto& value) { set_field(json, name, value); });
  return json;
}

}  // namespace

Json to_summary_json(const QueueInfo& info) {
  const Json fields = fields_to_json(info);
  Json summary;
  for (const auto& field : fields.items()) {
    if (!field.value().is_array()) summary[field.key()] = field.value();
  }
  summary["late"] = count_late_messages(info);
  summary["evicted"] = count_evicted_consumers(info);
  return summary;
}

Json to_json(const QueueInfo& info) {
  return fields_to_json(info);
}

Json to_json(const ItemInfo& item) {
  Json json{{"sequence", item.sequence}, {"attempts", item.attempts}, {"size", item.size}};
  set_field(json, "id", item.id);
  set_field(json, "key", item.key);
  set_field(json, "type", item.type);
  json["item"] = item.bytes;
  if (!is_utf8(item.bytes)) json["hex"] = encode_hex(item.bytes);
  set_field(json, "retry_in", item.retry_in);
  json["blocked"] = item.blocked;
  return json;
}

}  // namespace weir::cli
