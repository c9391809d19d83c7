#include <m3d/data/fetch/environment.hpp>
#include <m3d/data/fetch/names.hpp>
#include <m3d/data/fetch/repository.hpp>
#include <nlohmann/json.hpp>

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
              replace_all(concat(name_, "@", revision_), '/', "--")),
      cache_(concat(kind == Kind::model ? "models--" : "datasets--", replace_all(name_, '/', "--"))) {
  if (!is_hub_name(name))
    throw bad_input("\"", name, "\" is not a Hugging Face name, such as \"openai-community/gpt2\"");
}

void Repository::update(const std::function<void()>& work) {
  // Before the lock, so that all ranks of a node with no network wait for the timeout in parallel.
  const std::string unavailable = cache_.has_repository() ? ask_hub() : "";
  const io::FileLock lock = lock_folder(context_, folder_);
  const bool is_new = !is_present(folder_ / ".commit");
  std::string shortfall;
  for (cache_only_ = !unavailable.empty() && !cache_.commit_of(commit()).empty();; cache_only_ = false) {
    try {
      work();
      break;
    } catch (const Error& error) {
      if (!cache_only_) throw Error(error.status(), shortfall + error.what());
      shortfall = concat(error.what(), "\n");
    }
  }
  if (is_new && took_any_)
    context_.note(concat(name_, ": using the files in ", cache_.folder().native(),
                         cache_only_ ? ", since " + unavailable : ""));
}

std::string Repository::ask_hub() {
  if (const char* variable = offline_variable(true)) return concat(variable, " is set");
  try {
    // The answer names the commit even if there is no such file.
    const FileMetadata facts =
        ask_metadata(url_of(revision_, kind_ == Kind::model ? "config.json" : "README.md"));
    latest_ = facts.commit;
    if (facts.status == 429) return "";  // Rate limited: the download waits and retries.
    const bool refused = facts.status >= 400 && facts.status != 404;
    if (!refused && !latest_.empty()) return "";
    latest_.clear();
    return concat("the hub answers with status ", facts.status, refused ? "" : " and names no commit");
  } catch (const NetworkError& error) {
    return concat("the hub cannot be reached: ", error.what());
  }
}

std::string Repository::source() const {
  return cache_only_ ? "its copy in " + cache_.folder().native() : "the repository";
}

std::string Repository::commit() const {
  if (std::string pinned = read_if_present(folder_ / ".commit"); !pinned.empty()) return pinned;
  return latest_.empty() && cache_.has_repository() ? cache_.commit_of(revision_) : latest_;
}

std::string Repository::asked_revision() const {
  return latest_.empty() || latest_ == commit() ? revision_ : commit();
}

Url Repository::url_of(const std::string& revision, const std::string& file) const {
  return Url(at_hub(concat(kind_ == Kind::dataset ? "datasets/" : "", name_, "/resolve/",
                           replace_all(revision, '/', "%2F"), "/", as_url_path(file))));
}

bool Repository::get(const std::string& file) {
  if (is_present(folder_ / file)) return true;
  const std::string wanted = cache_.has_repository() ? commit() : "";
  if (const std::optional<HubCache::File> cached =
          wanted.empty() ? std::nullopt : cache_.find(wanted, file)) {
    if (take(cached, file)) return true;
    const std::string damage = concat(cached->path.native(), ": the file is damaged or cannot be read");
    if (cache_only_) throw bad_input(damage);
    context_.note(damage + ", so it is downloaded");
  } else if (!latest_.empty()) {
    // Most commits leave the weights as they were.
    FileMetadata facts;
    try {
      facts = ask_metadata(url_of(asked_revision(), file));
    } catch (const NetworkError&) {
      return download_file(file);
    }
    if (facts.commit == wanted && facts.status == 404) return false;
    if (facts.commit == wanted && take(cache_.find(facts.checksum), file)) return true;
  }
  return !cache_only_ && download_file(file);
}

bool Repository::take(const std::optional<HubCache::File>& cached, const std::string& file) {
  if (!cached) return false;
  // First, so that no file is ever there without its commit.
  if (read_if_present(folder_ / ".commit").empty()) io::write_file(folder_ / ".commit", commit());
  const bool taken = cached->share(context_, folder_ / file);
  took_any_ |= taken;
  return taken;
}

bool Repository::download_file(const std::string& file) const {
  const auto download_at = [&](const std::string& revision) {
    return download(context_, {.url = url_of(revision, file), .is_hub = true}, folder_ / file);
  };
  io::make_folders((folder_ / file).parent_path());
  const std::string pinned = read_if_present(folder_ / ".commit");
  Outcome outcome = download_at(asked_revision());
  if (!pinned.empty() && !outcome.commit.empty() && outcome.commit != pinned) {
    std::filesystem::remove(folder_ / file);  // The branch has moved on.
    outcome = download_at(pinned);
  }
  if (!outcome.found) return false;
  if (pinned.empty()) io::write_file(folder_ / ".commit", outcome.commit);
  return true;
}

Repository::Listing Repository::list(const std::string& below) const {
  Listing listing;
  if (!cache_only_) {
    listing = {list_on_hub(below)};
  } else if (std::optional<std::vector<std::string>> all = cache_.tree(commit())) {
    listing = {std::move(*all)};
  } else {
    listing = {cache_.snapshot(commit()), false};
  }
  std::erase_if(listing.files,
                [&](const std::string& path) { return !is_visible(path) || !path.starts_with(below); });
  std::ranges::sort(listing.files);
  return listing;
}

std::vector<std::string> Repository::list_on_hub(const std::string& below) const {
  const std::string tree =
      at_hub(concat("api/", kind_ == Kind::dataset ? "datasets/" : "models/", name_, "/tree/",
                    replace_all(asked_revision(), '/', "%2F"), below.empty() ? "" : "/", below));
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
      if (entry["type"] == "file") files.push_back(entry["path"]);
    }
    query = next_query(outcome.link);
  }
  return files;
}

}  // namespace m3d::fetch
