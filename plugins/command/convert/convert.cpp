// `m3d convert`: reads other trainers' configs (source.hpp), carries their keys into a draft, and prints it.
#include <filesystem>
#include <m3d/command.hpp>
#include <m3d/support/io/output.hpp>
#include <m3d/tokenizer.hpp>

#include "draft.hpp"
#include "tool.hpp"

namespace m3d::convert {
namespace {

std::pair<std::string, std::string> assignment(const Option& option, const char* flag) {
  const std::string text = option.text();
  const std::size_t equals = text.find('=');
  if (equals == 0 || equals == std::string::npos)
    throw bad_input(flag, " ", Node::of_text(text).brief(), ": must have the form name=value");
  return {text.substr(0, equals), text.substr(equals + 1)};
}

class Convert {
 public:
  explicit Convert(const Context& context) : context_(context) {}

  void run() const {
    const std::vector<Source> sources = read_sources();
    Draft draft;
    for (const Option& option : context_["set"].list()) set(option, draft);
    if (const Option ranks = context_["ranks"])
      draft.offer("source.ranks", {Node::of_number(ranks.number()), Rank::user, {}, "--ranks"});
    carry(sources, draft);
    const bool has_deepspeed = std::ranges::count(sources, &Tool::named("deepspeed"), &Source::tool) > 0;
    if (draft.has("source.deepspeed_file") && !has_deepspeed) {
      draft.note(Note::supply, draft.origin("source.deepspeed_file") + ": name this file before the --",
                 {"source.deepspeed_file"});
    }
    complete(draft, [&](const std::string& path, const std::string& merges) {
      return vocabulary_size(path, merges);
    });

    io::write_output(print(sources, draft));
    for (const std::string& line : note_lines(draft)) context_.note(line);
  }

 private:
  std::vector<Source> read_sources() const {
    std::vector<Source> sources;
    for (const Option& file : context_["file"].list()) sources.push_back(read_config(file.written()));
    // A GPT-NeoX file that holds only DeepSpeed's keys is recognised by the files given with it.
    const Tool* neox = &Tool::named("neox");
    if (std::ranges::count(sources, neox, &Source::tool) > 0) {
      for (Source& source : sources) {
        if (source.tool == &Tool::named("deepspeed")) source.tool = neox;
      }
    }
    std::vector<std::string> words;
    for (const Option& word : context_["--"].list()) words.push_back(word.text());
    if (!words.empty()) sources.push_back(read_flags(words));
    if (sources.empty())
      throw bad_input("m3d convert: give a config, or flags after --; see `m3d convert --help`");

    std::map<std::string, std::string> defined;
    for (const Option& option : context_["define"].list()) {
      const auto [name, value] = assignment(option, "--define");
      defined[name] = value;
    }
    interpolate(sources, defined);
    return sources;
  }

  static void set(const Option& option, Draft& draft) {
    auto [key, text] = assignment(option, "--set");
    const Node& targets = table("targets");
    if (targets[key + ".type"] && key.find('.') != std::string::npos) key += ".type";
    if (!targets[key] || key.starts_with("source.") || key == "data.sources") {
      std::vector<std::string> keys;
      for (const Node& target : targets.children) {
        if (!target.key.starts_with("source.") && target.key != key) keys.push_back(target.key);
      }
      throw bad_input("--set ", Node::of_text(key).brief(), ": is not a key that m3d convert can set",
                      suggestion(key, keys));
    }
    const bool structured = text.starts_with('[') || text.starts_with('"');
    const Node value = structured ? parse_yaml(text, "--set " + key) : Node::of_text(text);
    const Entry& entry = draft.implied.emplace_back(Entry{key, "--set", value});
    draft.offer(key, {value, Rank::user, {&entry}, "--set"});
  }

  /// Only files are read, so that converting never downloads anything.
  std::optional<double> vocabulary_size(const std::string& path, const std::string& merges) const {
    std::error_code ignored;
    if (!std::filesystem::exists(path, ignored)) return {};
    std::vector<Attribute> arguments{{"path", path}};
    if (!merges.empty()) arguments.emplace_back("merges", merges);
    try {
      const Tokenizer tokenizer(
          context_.create_named(M3D_TOKENIZER_KIND, "auto", {arguments.data(), arguments.size()}));
      return static_cast<double>(tokenizer.vocabulary().count);
    } catch (const Error& error) {
      context_.note(error.what());
      return {};
    }
  }

  Context context_;
};

}  // namespace
}  // namespace m3d::convert

M3D_COMMAND("convert", m3d::convert::Convert);
