// The schema mirrors core/config/resolver.cpp. It requires no key, since `model.from` or --set may give any.

#include <algorithm>
#include <map>

#include "tools/describe/describe.hpp"

namespace m3d::describe {
namespace {

Json any_of(const std::vector<Json>& schemas) { return {{"anyOf", schemas}}; }

Json closed_table(const Json& properties) {
  return {{"type", "object"}, {"properties", properties}, {"additionalProperties", false}};
}

Json scalar(const OptionSpec& option) {
  Json schema = {{"type", option.type == OptionType::path ? "string" : option.type_name()}};
  if (option.min) schema["minimum"] = *option.min;
  if (option.max) schema["maximum"] = *option.max;
  if (option.above) schema["exclusiveMinimum"] = *option.above;
  if (option.below) schema["exclusiveMaximum"] = *option.below;
  for (const core::Setting& choice : option.choices) schema["enum"].push_back(core::json_of(choice));
  return schema;
}

Json flags(const OptionSpec& option) {
  const Json boolean = {{"type", "boolean"}};
  Json each = Json::object();
  for (const std::string& name : option.flags) each[name] = boolean;
  return any_of({boolean, closed_table(each)});
}

/// The component of a table that names none, or "" if that is up to other settings.
std::string usual_type(const OptionSpec& option) {
  const auto key = std::ranges::find(option.options, "type", &OptionSpec::name);
  if (key != option.options.end() && key->default_value) return key->default_value->text;
  return option.default_value && option.default_from.empty() ? option.default_value->text : "";
}

class SchemaWriter {
 public:
  explicit SchemaWriter(const core::Catalog& catalog) : catalog_(catalog) {}

  Json write(const std::vector<OptionSpec>& sections) {
    Json schema = {{"$schema", "http://json-schema.org/draft-07/schema#"}, {"title", "m3d's train.toml"}};
    schema.update(table(sections));
    schema["definitions"] = definitions_;
    return schema;
  }

 private:
  Json table(const std::vector<OptionSpec>& options) {
    Json properties = Json::object();
    for (const OptionSpec& option : options) properties[option.name] = described(option);
    return closed_table(properties);
  }

  Json described(const OptionSpec& option) {
    Json schema = {{"description", option.description}};
    if (option.default_value) schema["default"] = core::json_of(*option.default_value);
    const Json one = element(option);
    if (!option.keys.empty()) {
      Json keys = Json::object();
      for (const ComponentSpec* key : catalog_.of_kind(option.keys)) keys[key->name] = one;
      schema.update(closed_table(keys));
    } else if (option.list) {
      Json list = {{"type", "array"}, {"items", one}};
      if (option.length > 0) list["minItems"] = list["maxItems"] = option.length;
      schema.update(option.length > 1 ? list : any_of({list, one}));
    } else {
      schema.update(one);
    }
    return schema;
  }

  Json element(const OptionSpec& option) {
    if (option.type == OptionType::table) return table(option.options);
    if (option.type == OptionType::flags) return flags(option);
    if (option.type != OptionType::component) return scalar(option);
    // Components nest, as a blend's sources do, so each choice is written once and referred to.
    const auto [known, is_new] = names_.emplace(&option, fmt::format("choice{}", names_.size()));
    if (is_new) {
      Json made = choice(option);
      definitions_[known->second] = std::move(made);
    }
    const Json reference = {{"$ref", "#/definitions/" + known->second}};
    return {{"allOf", Json::array({reference})}};
  }

  /// A name, or a table whose `type` decides its other keys.
  Json choice(const OptionSpec& option) {
    const ComponentSpec automatic{option.kind, option.automatic, "Leaves the choice to the run."};
    std::vector<const ComponentSpec*> offered = candidates(option, catalog_);
    if (!option.automatic.empty()) offered.push_back(&automatic);
    if (offered.empty()) return {{"not", Json::object()}};
    std::vector<Json> names;
    std::vector<Json> rules;
    for (const ComponentSpec* picked : offered) {
      names.push_back({{"const", picked->name}, {"description", picked->description}});
      Json keys = {{"type", {{"type", "string"}}}};
      for (const OptionSpec& shared : option.options) {  // The component's own keys hide these.
        if (shared.name != "type" && std::ranges::count(picked->options, shared.name, &OptionSpec::name) == 0)
          keys[shared.name] = described(shared);
      }
      for (const OptionSpec& own : picked->options) keys[own.name] = described(own);
      rules.push_back({{"if", picks(option, picked->name)}, {"then", closed_table(keys)}});
    }
    const Json as_table = {{"type", "object"}, {"properties", {{"type", any_of(names)}}}, {"allOf", rules}};
    names.push_back(as_table);
    return any_of(names);
  }

  /// What holds of a table that picks this component. With `from`, the imported model may imply another.
  static Json picks(const OptionSpec& option, const std::string& name) {
    Json named = {{"properties", {{"type", {{"const", name}}}}}, {"required", Json::array({"type"})}};
    if (name != usual_type(option)) return named;
    return any_of({named, Json{{"properties", {{"type", false}, {"from", false}}}}});
  }

  const core::Catalog& catalog_;
  std::map<const OptionSpec*, std::string> names_;
  Json definitions_ = Json::object();
};

}  // namespace

Json json_schema(const std::vector<OptionSpec>& sections, const core::Catalog& catalog) {
  return SchemaWriter(catalog).write(sections);
}

}  // namespace m3d::describe
