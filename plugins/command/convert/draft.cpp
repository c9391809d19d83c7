// Type checks and precedence for the draft's values.
#include "draft.hpp"

#include <algorithm>
#include <cmath>
#include <m3d/support/text/utf8.hpp>

#include "tool.hpp"

namespace m3d::convert {
namespace {

std::string origin_of(const Fact& fact) {
  if (fact.entries.empty()) return concat(fact.value.brief(), " (", fact.how, ")");
  return fact.entries.front()->str();
}

/// The value in the spelling of TOML, if it has the type.
std::optional<Node> typed(const Node& value, std::string_view type) {
  if (type.ends_with(" or list"))
    return typed(value, concat(type.substr(0, type.find(' ')), value.form == Node::Form::list ? "s" : ""));
  if (type == "tables") return value.form == Node::Form::list ? std::optional(value) : std::nullopt;
  if (type.ends_with('s')) {
    type.remove_suffix(1);
    std::vector<Node> elements;
    for (const Node& part : value.form == Node::Form::list ? value.children : std::vector{value}) {
      // Megatron's split is one string: "969, 30, 1" or "969/30/1". Some scripts leave quotes in it.
      const bool several = type != "text" && part.form == Node::Form::scalar;
      for (const std::string& piece : several ? split(part.text, ",/ '\"") : std::vector{part.text}) {
        const std::optional<Node> element = typed({part.form, piece}, type);
        if (!element) return {};
        elements.push_back(*element);
      }
    }
    return Node::of_list(std::move(elements));
  }
  if (value.form != Node::Form::scalar) return {};
  if (type == "text")
    return text::is_utf8(value.text) ? std::optional(Node::of_text(value.text)) : std::nullopt;
  if (type == "flag") {
    const std::optional<bool> flag = value.flag();
    return flag ? std::optional(Node::of_flag(*flag)) : std::nullopt;
  }
  const double number = value.number().value_or(-1);
  const bool whole = number == std::floor(number) && number < 9e15;
  if (number < (type == "count" ? 1 : 0) || (type != "number" && !whole)) return {};
  return Node::of_number(number);
}

std::string expectation(const std::string& type) {
  if (type.ends_with('s')) return "a list, in which each is " + expectation(type.substr(0, type.size() - 1));
  if (type.starts_with("count")) return "a whole number from 1 to 9e15";
  if (type == "whole") return "a whole number from 0 to 9e15";
  if (type == "number") return "a number that is not negative";
  return type == "flag" ? "true or false" : "one " + type;
}

const std::string& type_of(const std::string& key) {
  const Node& target = table("targets")[key];
  if (!target) throw failure("tables/targets.yaml lacks ", key);
  return target.form == Node::Form::table ? target["type"].text : target.text;
}

}  // namespace

void Draft::offer(const std::string& key, Fact fact) {
  const std::string& type = type_of(key);
  const Entry* entry = fact.entries.empty() ? nullptr : fact.entries.front();
  const std::optional<Node> value = typed(fact.value, type);
  if (entry != nullptr && !entry->missing.empty()) {
    const Fact* given = find(key);
    if (given != nullptr && given->rank == Rank::user) return;
    // A path is kept, for the user to finish.
    if (!value) return note(Note::supply, *entry, entry->missing + "; give it with --define NAME=VALUE");
  }
  if (!value) throw bad_input(origin_of(fact), ": must be ", expectation(type));
  fact.value = *value;

  const auto [at, fresh] = facts_.emplace(key, fact);
  Fact& old = at->second;
  if (fresh || fact.rank < old.rank) return;
  if (old.rank == Rank::stated && fact.rank == Rank::stated) {
    if (old.value.same(fact.value)) {
      old.entries.insert(old.entries.end(), fact.entries.begin(), fact.entries.end());
      return;
    }
    note(Note::conflict, concat(origin_of(fact), " wins over ", origin_of(old)), {key});
  }
  old = std::move(fact);
}

void Draft::derive(const std::string& key, Node value, const std::vector<std::string>& from,
                   const std::string& how) {
  if (const Fact* old = find(key); old != nullptr && old->rank == Rank::user) return;
  Fact fact{std::move(value), Rank::tool_default, {}, how};
  std::string inherited;
  for (const std::string& each : from) {
    const Fact* part = find(each);
    if (part == nullptr) continue;
    if (inherited.empty()) inherited = part->how;
    if (part->rank >= Rank::stated) fact.rank = Rank::stated;
    for (const Entry* entry : part->entries) {
      if (std::ranges::count(fact.entries, entry) == 0) fact.entries.push_back(entry);
    }
  }
  if (how.empty()) fact.how = inherited;
  const std::optional<Node> checked = typed(fact.value, type_of(key));
  if (!checked) {
    throw bad_input(origin_of(fact), ": makes ", key, " ", fact.value.brief(), ", but that must be ",
                    expectation(type_of(key)));
  }
  fact.value = *checked;
  facts_[key] = std::move(fact);
}

void Draft::erase(const std::string& key) {
  if (const Fact* fact = find(key); fact != nullptr && fact->rank != Rank::user) facts_.erase(key);
}

const Fact* Draft::find(const std::string& key) const {
  const auto found = facts_.find(key);
  return found == facts_.end() ? nullptr : &found->second;
}

const Node& Draft::operator[](const std::string& key) const {
  static const Node absent;
  const Fact* fact = find(key);
  return fact != nullptr ? fact->value : absent;
}

double Draft::number(const std::string& key, double otherwise) const {
  return (*this)[key].number().value_or(otherwise);
}

std::string Draft::origin(const std::string& key) const { return origin_of(facts_.at(key)); }

void Draft::note(Note kind, const std::string& text, const std::vector<std::string>& about) {
  notes.emplace_back(kind, text);
  for (const std::string& key : about) {
    if (const Fact* fact = find(key)) explained.insert(fact->entries.begin(), fact->entries.end());
  }
}

void Draft::note(Note kind, const Entry& entry, const std::string& text) {
  std::string line = concat(entry.str(), ": ", text);
  // One key may be offered to several targets.
  if (notes.empty() || notes.back().second != line) notes.emplace_back(kind, std::move(line));
  explained.insert(&entry);
}

void Draft::no_effect(const Entry& entry, const std::string& reason) {
  if (explained.insert(&entry).second && !entry.implied) without_effect[reason].push_back(&entry);
}

void Draft::no_effect(const std::string& key, const std::string& reason) {
  if (const Fact* fact = find(key)) {
    for (const Entry* entry : fact->entries) no_effect(*entry, reason);
  }
}

}  // namespace m3d::convert
