// Follows the tools' tables, whose form tool.hpp describes.
#include <m3d/support/text/ascii.hpp>

#include "draft.hpp"
#include "tool.hpp"

namespace m3d::convert {
namespace {

constexpr const char* neutral_reason = "Off, unset, or as m3d does it anyway";
constexpr int most_suggestions = 200;

bool is_empty(const Node& value) { return value.text.empty() && value.children.empty(); }

bool is_off(const Node& value) { return value.number() == 0.0 || value.flag() == false || is_empty(value); }

const Node* find_case(const Node& cases, const Node& value) {
  const double number = value.number().value_or(0);
  const bool fraction = number > 0 && number <= 1 && value.text.find('.') != std::string::npos;
  for (const Node& each : cases.children) {
    if (each.key == "to" || each.key == "*") continue;
    const Node name = Node::of_text(text::to_lower(each.key));
    const bool matches = each.key == "fraction" ? fraction
                         : each.key == "list"
                             ? value.form == Node::Form::list
                             : name.same({value.form, text::to_lower(text::trim(value.text))});
    if (matches) return &each;
  }
  return cases["*"] ? &cases["*"] : nullptr;
}

/// Applies one tool's keys.
class KeyTranslator {
 public:
  KeyTranslator(const Tool& tool, Draft& draft) : tool_(tool), draft_(draft), keys_(tool.keys()) {}

  /// A key that is given again replaces itself.
  void declare(const Entry& entry) {
    const auto [at, fresh] = latest_.emplace(tool_.canonical(entry.name), &entry);
    if (fresh) return;
    const Entry& old = *at->second;
    if (!old.value.same(entry.value) && old.value && old.value.text != "???")
      draft_.note(Note::conflict, concat(entry.str(), " wins over ", old.str()));
    draft_.explained.insert(&old);
    at->second = &entry;
  }

  void offer_defaults(const Node& defaults, const Entry* entry = nullptr) {
    const Rank rank = tool_.has("yields") ? Rank::yielding_default : Rank::tool_default;
    for (const Node& value : defaults.children) {
      if (value.text == "$" && entry != nullptr) {
        draft_.offer(value.key, {entry->value, rank, {entry}});
      } else {
        draft_.offer(value.key, {value, rank, {}, tool_.name() + "'s default"});
      }
    }
  }

  void imply(const std::string& key, const Node& value) {
    if (latest_.contains(tool_.canonical(key))) return;
    const Entry& entry = draft_.implied.emplace_back(Entry{.name = key, .value = value, .implied = true});
    declare(entry);
    apply(entry);
  }

  void apply(const Entry& entry) {
    if (latest_.at(tool_.canonical(entry.name)) != &entry) return;
    const Rule* rule = tool_.rule(entry.name);
    if (rule == nullptr) return unknown(entry);
    if (rule->kind == Rule::Kind::no_effect) return draft_.no_effect(entry, rule->part->key);
    if (!entry.value) return draft_.no_effect(entry, neutral_reason);
    if (rule->kind == Rule::Kind::changes) {
      const bool neutral = rule->neutral ? rule->neutral.same(entry.value) : is_off(entry.value);
      return neutral ? draft_.no_effect(entry, neutral_reason)
                     : draft_.note(Note::changes, entry, rule->part->key);
    }
    // Transformers' Trainer fills in "auto", and Hydra's command line "???".
    if (entry.value.text == "auto" || entry.value.text == "???")
      return draft_.note(Note::supply, entry, "the file leaves this to the command that starts the run");
    follow(*rule->part, entry);
  }

 private:
  void unknown(const Entry& entry) {
    const std::string section = tool_.canonical(entry.name) + ".";
    const bool is_section =
        std::ranges::any_of(keys_, [&](const std::string& key) { return key.starts_with(section); }) ||
        tool_.rule(section + "*") != nullptr;
    if (is_section && is_off(entry.value)) return draft_.no_effect(entry, neutral_reason);
    if (is_section) throw bad_input(entry.str(), ": must be a table of keys");
    draft_.note(Note::unknown, entry,
                concat("not a known key of ", tool_.name(),
                       ++unknown_ <= most_suggestions ? suggestion(entry.name, keys_) : ""));
  }

  void offer(const std::string& target, const Node& value, const Entry& entry) {
    if (entry.implied)
      return draft_.offer(target, {value, Rank::tool_default, {}, tool_.name() + "'s default"});
    draft_.offer(target, {value, Rank::stated, {&entry}});
  }

  /// Offers the key's own value, unless it is a flag that lost its value to an empty shell variable.
  void pass_on(const std::string& target, const Entry& entry) {
    const Node& spec = table("targets")[target];
    const bool is_flag = spec.text == "flag" || spec["type"].text == "flag";
    if (entry.bare && !is_flag) return draft_.note(Note::supply, entry, "has no value");
    if (is_empty(entry.value)) return draft_.no_effect(entry, neutral_reason);
    offer(target, entry.value, entry);
  }

  void follow(const Node& part, const Entry& entry) {
    if (part.form == Node::Form::scalar) return pass_on(part.text, entry);
    if (part.form == Node::Form::list) {
      if (entry.value.children.size() != part.children.size())
        throw bad_input(entry.str(), ": must be a list of ", part.children.size(), " numbers");
      for (std::size_t i = 0; i < part.children.size(); ++i)
        offer(part.children[i].text, entry.value.children[i], entry);
      return;
    }
    if (!entry.missing.empty() && entry.value.text.find("${") != std::string::npos)
      return draft_.note(Note::supply, entry, entry.missing + "; give it with --define NAME=VALUE");
    if (!part["each"]) return choose(part, entry.value, entry);
    choose_for_words(part["each"], entry.value, entry);
    draft_.no_effect(entry, neutral_reason);
  }

  void choose_for_words(const Node& cases, const Node& value, const Entry& entry) {
    for (const Node& child : value.children) choose_for_words(cases, child, entry);
    if (value.form != Node::Form::scalar || value.number()) return;
    if (const Node& warning = (*find_case(cases, value))["warn"])
      draft_.note(Note::changes, entry, warning.text);
  }

  void choose(const Node& cases, const Node& value, const Entry& entry) {
    const Node* chosen = find_case(cases, value);
    if (chosen == nullptr) return no_case(cases, entry);
    if (chosen->form == Node::Form::scalar) return offer(cases["to"].text, *chosen, entry);
    if (chosen->children.empty()) return draft_.no_effect(entry, neutral_reason);
    for (const Node& action : chosen->children) {
      if (action.key == "warn") {
        draft_.note(Note::changes, entry, action.text);
      } else if (action.key == "defaults") {
        offer_defaults(action, &entry);
      } else if (action.key == "implies") {
        for (const Node& implied : action.children) imply(implied.key, implied);
      } else if (action.text == "$") {
        pass_on(action.key, entry);
      } else {
        const auto size = static_cast<double>(value.children.size());
        offer(action.key, action.text == "$size" ? Node::of_number(size) : action, entry);
      }
    }
  }

  void no_case(const Node& cases, const Entry& entry) {
    if (cases["true"])
      throw bad_input(entry.str(), cases["false"] ? ": must be true or false" : ": takes no value");
    if (entry.bare) return draft_.note(Note::supply, entry, "has no value");
    if (is_empty(entry.value)) return draft_.no_effect(entry, neutral_reason);
    std::vector<std::string> names;
    std::string listed;
    for (const Node& each : cases.children) {
      if (each.key == "to") continue;
      listed += (names.empty() ? "" : ", ") + each.key;
      names.push_back(each.key);
    }
    const std::string advice = entry.value.number() ? "" : suggestion(entry.value.text, names);
    draft_.note(Note::changes, entry,
                "m3d has no match for this" + (advice.empty() ? ", only for " + listed : advice));
  }

  const Tool& tool_;
  Draft& draft_;
  std::vector<std::string> keys_;
  std::map<std::string, const Entry*> latest_;
  int unknown_ = 0;
};

}  // namespace

void carry(const std::vector<Source>& sources, Draft& draft) {
  // The first tool that describes a whole run gives the defaults. The others only amend it.
  const auto leader =
      std::ranges::find_if(sources, [](const Source& source) { return !source.tool->has("yields"); });
  const Tool* leading = leader == sources.end() ? nullptr : leader->tool;
  std::map<const Tool*, KeyTranslator> carriers;
  for (const Source& source : sources) {
    const auto [at, fresh] = carriers.try_emplace(source.tool, *source.tool, draft);
    if (fresh && (source.tool == leading || source.tool->has("yields")))
      at->second.offer_defaults(source.tool->defaults());
    for (const Entry& entry : source.entries) at->second.declare(entry);
  }
  if (leading == &Tool::named("megatron")) {
    const std::string& type = draft["model.type"].text;
    const std::string script =
        type == "gpt" || type == "bert" ? concat("pretrain_", type, ".py") : guess_script(*leader);
    if (type.empty() && std::ranges::count(leader->entries, "script", &Entry::name) == 0)
      draft.note(Note::supply, "model.type: the flags name no script, so this is a guess: " + script);
    carriers.at(leading).imply("script", Node::of_text(script));
  }
  for (const Source& source : sources) {
    for (const Entry& entry : source.entries) carriers.at(source.tool).apply(entry);
  }
}

}  // namespace m3d::convert
