#include "common/fetch/repository.hpp"

#include <nlohmann/json.hpp>

#include "common/fetch/names.hpp"

namespace m3d::fetch {
namespace {

/// The hub lists a thousand files on a page, and holds at most a hundred thousand in a repository.
constexpr int most_pages = 1000;

std::string replace_all(std::string text, char old, std::string_view replacement) {
  for (size_t at = 0; (at = text.find(old, at)) != std::string::npos; at += replacement.size())
    text.replace(at, 1, replacement);
  return text;
}

/// Url encodes the rest.
std::string as_url_path(const std::string& file) {
  return replace_all(replace_all(replace_all(file, '%', "%25"), '#', "%23"), '?', "%3F");
}

std::string at_hub(std::string_view path) {
  const std::string endpoint = environment("HF_ENDPOINT", "https://huggingface.co");
  return concat(endpoint, endpoint.ends_with('/') ? "" : "/", path);
}

/// False for a path that would lead out of the repository's folder too.
bool is_visible(const std::string& path) {
  return !path.empty() && !path.starts_with('/') && !path.starts_with('.') &&
         path.find("/.") == std::string::npos &&
         std::ranges::none_of(path, [](unsigned char c) { return c < ' '; });
}

/// The query of the next page, from a Link header. Its host is not used, so the token goes to no other.
std::string next_query(const std::string& link) {
  const size_t relation = link.find("rel=\"next\"");
  if (relation == std::string::npos) return "";
  const size_t end = link.rfind('>', relation);
  const size_t start = link.find('?', link.rfind('<', relation));
  return start < end && end != std::string::npos ? link.substr(start, end - start) : "";
}

}  // namespace

Repository::Repository(const Context& context, std::string_view name, Kind kind)
    : context_(context),
      kind_(kind),
      name_(name.substr(0, name.find('@'))),
      revision_(name_.size() < name.size() ? name.substr(name_.size() + 1) : "main"),
      folder_(io::cache_root() / (kind == Kind::model ? "hub" : "datasets") /
              replace_all(concat(name_, "@", revision_), '/', "--")) {
  if (!is_hub_name(name))
    throw bad_input("\"", name, "\" is not a Hugging Face name, such as \"openai-community/gpt2\"");
}

Outcome Repository::download_at(const std::string& revision, const std::string& file) const {
  const Url url(at_hub(concat(kind_ == Kind::dataset ? "datasets/" : "", name_, "/resolve/",
                              replace_all(revision, '/', "%2F"), "/", as_url_path(file))));
  io::make_folders((folder_ / file).parent_path());
  return download(context_, {.url = url, .is_hub = true}, folder_ / file);
}

bool Repository::get(const std::string& file) const {
  if (is_present(folder_ / file)) return true;
  const std::string pinned = read_if_present(folder_ / ".commit");
  Outcome outcome = download_at(revision_, file);
  if (!pinned.empty() && !outcome.commit.empty() && outcome.commit != pinned) {
    std::filesystem::remove(folder_ / file);  // The branch has moved on.
    outcome = download_at(pinned, file);
  }
  if (!outcome.found) return false;
  if (pinned.empty()) io::write_file(folder_ / ".commit", outcome.commit);
  return true;
}

std::vector<std::string> Repository::list(const std::string& below) const {
  const std::string tree =
      at_hub(concat("api/", kind_ == Kind::dataset ? "datasets/" : "models/", name_, "/tree/",
                    replace_all(revision_, '/', "%2F"), below.empty() ? "" : "/", below));
  const std::filesystem::path page = folder_ / ".page";
  std::vector<std::string> files;
  std::string query = "?recursive=true";
  for (int pages = 0; !query.empty(); ++pages) {
    const Url url(tree + query);
    const Outcome outcome = download(context_, {.url = url, .is_hub = true, .is_listing = true}, page);
    if (!outcome.found && pages == 0) break;
    const nlohmann::json entries = nlohmann::json::parse(read_if_present(page), nullptr, false);
    std::filesystem::remove(page);
    if (!entries.is_array() || pages == most_pages)
      throw bad_input(url.shown(), ": the hub's answer is not a list of files");
    for (const nlohmann::json& entry : entries) {
      if (!entry.contains("path") || !entry["path"].is_string() || !entry.contains("type")) continue;
      const std::string path = entry["path"];
      if (entry["type"] == "file" && is_visible(path) && path.starts_with(below)) files.push_back(path);
    }
    query = next_query(outcome.link);
  }
  std::ranges::sort(files);
  return files;
}

}  // namespace m3d::fetch
