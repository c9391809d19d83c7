#include <curl/curlver.h>
#include <unistd.h>

#include <cstdlib>
#include <m3d/data/fetch/environment.hpp>
#include <m3d/error.hpp>
#include <m3d/support/text/ascii.hpp>
#include <m3d/support/text/decoder.hpp>

namespace m3d::fetch {
namespace {

constexpr std::string_view true_words = "1 on yes true";
constexpr std::string_view false_words = "0 off no false";

bool is_true(const char* name) { return text::is_among<true_words>(text::to_lower(environment(name))); }

/// As Python's expanduser and expandvars: a job script's quotes often keep the shell from doing it.
std::string expanded(std::string path) {
  if (path == "~" || path.starts_with("~/")) path.replace(0, 1, environment("HOME", "~"));
  const auto is_word = [](char c) { return text::is_letter(c) || text::is_digit(c) || c == '_'; };
  for (size_t sign = 0; (sign = path.find('$', sign)) != text::npos;) {
    const size_t braces = path[sign + 1] == '{' ? 1 : 0;
    const size_t start = sign + 1 + braces;
    size_t end = start;
    while (is_word(path[end])) ++end;
    const char* value = std::getenv(path.substr(start, end - start).c_str());
    const bool known = value != nullptr && (braces == 0 || path[end] == '}');
    if (known) path.replace(sign, end + braces - sign, value);
    sign += known ? std::string_view(value).size() : 1;
  }
  return path;
}

/// The path in `chosen`, else `name` in huggingface_hub's home.
std::filesystem::path in_hub_home(const std::string& chosen, const char* name) {
  if (!chosen.empty()) return expanded(chosen);
  const std::string caches = environment("XDG_CACHE_HOME", "~/.cache");
  const std::string home = expanded(environment("HF_HOME", caches + "/huggingface"));
  return home.starts_with('~') ? "" : std::filesystem::path(home) / name;
}

/// `stored_tokens` is an INI file, with a section for each login.
std::string_view token_of_profile(std::string_view tokens, const std::string& profile) {
  for (bool inside = false; !tokens.empty();) {
    const std::string_view line = text::trim(text::take_line(tokens));
    if (line.starts_with('[')) inside = line == concat("[oauth-", profile, "]");
    const size_t equals = line.find('=');
    if (inside && text::trim(line.substr(0, equals)) == "hf_token") return line.substr(equals + 1);
  }
  return "";
}

HubToken token_of_login(const std::string& profile) {
  std::filesystem::path file = in_hub_home(environment("HF_TOKEN_PATH"), "token");
  if (!profile.empty()) file.replace_filename("stored_tokens");
  const std::string place = concat(file.native(), profile.empty() ? "" : " for HF_PROFILE");
  // Several users may share one HF_HOME, whose token only one of them can read.
  const std::string all = access(file.c_str(), R_OK) == 0 ? text::read_text_file(file) : "";
  const std::string value(text::trim(profile.empty() ? all : token_of_profile(all, profile)));
  if (value.empty()) return {"", "none can be read from " + place};
  return {value, place, true};
}

HubToken first_token() {
  if (is_true("HF_HUB_DISABLE_IMPLICIT_TOKEN")) return {"", "HF_HUB_DISABLE_IMPLICIT_TOKEN is set"};
  const std::string profile = environment("HF_PROFILE");
  for (const char* name : {"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"}) {
    if (profile.empty() && !environment(name).empty()) return {environment(name), name};
  }
  return token_of_login(profile);
}

}  // namespace

std::string environment(const char* name, std::string_view otherwise) {
  const char* found = std::getenv(name);
  const std::string_view value = text::trim(found != nullptr ? found : "");
  return std::string(value.empty() ? otherwise : value);
}

int whole_number(const char* name, int otherwise, int min) {
  constexpr int day = 86400;
  const std::string digits = environment(name, std::to_string(otherwise));
  int value = 0;
  std::from_chars(digits.data(), digits.data() + digits.size(), value);
  if (std::to_string(value) != digits || value < min || value > day)
    throw bad_input(name, " must be a whole number from ", min, " to ", day, ", not \"", digits, "\"");
  return value;
}

const char* offline_variable(bool is_hub) {
  if (!text::is_among<false_words>(text::to_lower(environment("M3D_OFFLINE", "0")))) return "M3D_OFFLINE";
  const char* name = environment("HF_HUB_OFFLINE").empty() ? "TRANSFORMERS_OFFLINE" : "HF_HUB_OFFLINE";
  return is_hub && is_true(name) ? name : nullptr;
}

std::filesystem::path hub_cache_folder() {
  return in_hub_home(environment("HF_HUB_CACHE", environment("HUGGINGFACE_HUB_CACHE")), "hub");
}

HubToken HubToken::find() {
  HubToken token = first_token();
  if (std::ranges::any_of(token.value, [](unsigned char c) { return c <= ' ' || c > '~'; }))
    throw bad_input(token.origin, " holds a space or another character that no token has");
  return token;
}

std::string user_agent(const std::string& contact_variable) {
  std::string contact;
  for (const char c : environment(contact_variable.c_str())) {
    if (static_cast<unsigned char>(c) < ' ' || c == '\x7F')
      throw bad_input(contact_variable, " must be one line of text, such as an email address or a URL");
    if (c == '(' || c == ')' || c == '\\') contact += '\\';  // It stands in a comment (RFC 9110, 5.6.5).
    contact += c;
  }
  return concat("User-Agent: m3d/1 (", contact.empty() ? "language model trainer" : contact,
                ") libcurl/" LIBCURL_VERSION);
}

}  // namespace m3d::fetch
