#include <m3d/data/corpus/dataset_card.hpp>
#include <m3d/data/corpus/exclusions.hpp>
#include <m3d/data/corpus/sources.hpp>
#include <m3d/data/documents/names.hpp>
#include <m3d/data/fetch/fetch.hpp>
#include <m3d/data/fetch/http.hpp>
#include <m3d/data/fetch/names.hpp>
#include <m3d/data/samples/blend_state.hpp>
#include <m3d/data/samples/split_names.hpp>
#include <m3d/support/text/redaction.hpp>
#include <m3d/support/text/words.hpp>
#include <map>

namespace m3d::corpus {
namespace {

using samples::split_keys;

bool is_data_name(const std::string& name) {
  return documents::is_named_data(name) || documents::is_named_compressed(name);
}

/// The two parts of "name:config". The second may be empty.
std::pair<std::string, std::string> split_config(const std::string& written) {
  const size_t colon = written.rfind(':');
  return {written.substr(0, colon), colon != std::string::npos ? written.substr(colon + 1) : ""};
}

Files with_use(const std::vector<DataFile>& files, FileUse use) {
  Files found;
  for (const DataFile& each : files) {
    if (each.use == use) found.push_back(each.file);
  }
  return found;
}

std::string shown(const std::string& source) { return is_url(source) ? fetch::Url(source).shown() : source; }

/// The pattern of a series such as "train-00000-of-00004.parquet" that is not complete, or "".
std::string broken_series(const std::vector<std::string>& files) {
  std::map<std::string, uint64_t> lacking;
  for (const std::string& file : files) {
    const size_t of = file.rfind("-of-");
    if (of == std::string::npos || of == 0) continue;
    const size_t number = file.find_last_not_of("0123456789", of - 1) + 1;
    const std::optional<uint64_t> count = fetch::leading_number(std::string_view(file).substr(of + 4));
    if (!count || number == of) continue;
    uint64_t& left =
        lacking.try_emplace(concat(file.substr(0, number), "*, of which there are ", *count), *count)
            .first->second;
    left -= left > 0 ? 1 : 0;
  }
  const auto broken = std::ranges::find_if(lacking, [](const auto& series) { return series.second > 0; });
  return broken != lacking.end() ? broken->first : "";
}

std::vector<DataFile> list_hub(const Context& context, const std::string& name, const std::string& config,
                               const documents::Formats& formats) {
  const fetch::HubDataset dataset = fetch::list_hub_dataset(context, name);
  std::vector<std::filesystem::path> data;
  for (const std::string& file : dataset.files) {
    if (!documents::is_metadata(file) && (is_data_name(file) || formats.claiming(file, "") != nullptr))
      data.emplace_back(file);
  }
  if (data.empty())
    throw bad_input(name, ": the dataset has no file of text or tables; m3d runs no loading script");
  // Without the hub's listing, only the card and the names can show that Python fetched just a part.
  const auto refuse_gap = [&](const std::string& gap) {
    if (gap.empty()) return;
    throw bad_input(name, ": the hub cannot be asked, and the Hugging Face cache lacks files such as ", gap,
                    "; get them with `m3d data fetch --dataset` where there is a network");
  };
  if (!dataset.is_complete) refuse_gap(unmatched_pattern(dataset.folder, config, data));
  const std::vector<CardEntry> entries = read_card(dataset.folder, config, data);
  std::vector<std::string> wanted;
  for (size_t i = 0; i < data.size(); ++i) {
    if (entries[i].in_config) wanted.push_back(data[i]);
  }
  if (!dataset.is_complete) {
    refuse_gap(broken_series(wanted));
    context.note(concat(name, ": the hub cannot be asked, so the dataset is the ",
                        m3d::counted(std::ssize(wanted), "file"), " in the Hugging Face cache"));
  }
  fetch::hub_dataset_files(context, name, wanted);
  for (std::string& file : wanted) file = dataset.folder / file;
  Files files = documents::list_inputs(wanted);
  for (documents::InputFile& file : files) file.named = false;
  return assign_splits(std::move(files), dataset.folder, config, formats);
}

}  // namespace

std::string list_briefly(const Files& files) {
  return concat(files[0].path.native(),
                files.size() > 1 ? " and " + m3d::counted(std::ssize(files) - 1, "more file") : "");
}

std::filesystem::path fetch_dataset(const Context& context, const std::string& written) {
  const auto [name, config] = split_config(written);
  list_hub(context, name, config, documents::Formats(context));
  return fetch::list_hub_dataset(context, name).folder;
}

Sources::Sources(const Context& context, const Option& paths, const SourceRules& rules)
    : context_(context), finds_splits_(rules.finds_splits) {
  for (const Option& each : paths.list()) {
    const std::string written = each.written();
    if (written.empty()) throw paths.error("holds an empty path");
    entries_.push_back(entry_for(each, rules.download));
    if (name_.empty()) name_ = shown(written);
  }
  if (entries_.empty()) throw paths.error("is an empty list, so there is no data to read");
  if (entries_.size() > 1) name_ += concat(" and ", entries_.size() - 1, " more");
}

Sources::Entry Sources::entry_for(const Option& path, const std::string& download) const {
  const std::string written = path.written();
  std::error_code ignored;
  if (is_url(written)) return {Kind::download, written};
  if (std::filesystem::exists(path.text(), ignored)) return {Kind::local, path.text()};
  for (const fetch::NamedDownload& each : fetch::named_downloads(context_)) {
    if ((download == SourceRules::any_download || download == each.plugin) && each.claims(written))
      return {.kind = Kind::download, .source = written, .named = each};
  }
  if (!finds_splits_) return {Kind::local, path.text()};

  const auto [name, config] = split_config(written);
  const std::string local = path.text().substr(0, path.text().size() - (written.size() - name.size()));
  if (std::filesystem::is_directory(local, ignored)) return {Kind::local, local, config};
  // A bare word, or a name such as "data/a.jsonl", is a mistyped path.
  const std::string repository = name.substr(0, name.find('@'));
  if (repository.find('/') == std::string::npos || is_data_name(repository) ||
      !fetch::may_mean_hub(name, local))
    return {Kind::local, path.text()};
  return {Kind::hub, name, config, local};
}

std::string Sources::Entry::name() const { return shown(source); }

std::string Sources::short_name() const {
  const std::string& source = entries_[0].source;
  if (is_url(source)) return fetch::Url(source).file_name();
  const std::filesystem::path path = std::filesystem::absolute(source).lexically_normal();
  return (path.has_filename() ? path : path.parent_path()).filename();
}

void Sources::check() const {
  std::vector<std::string> local;
  for (const Entry& entry : entries_) {
    if (entry.kind == Kind::local) local.push_back(entry.source);
  }
  if (local.empty()) return;
  const Files found = documents::list_inputs(local);
  const auto is_empty = [](const documents::InputFile& file) { return file.size == 0 && !file.pipe; };
  if (local.size() < entries_.size() || !std::all_of(found.begin(), found.end(), is_empty)) return;
  if (found.size() == 1) throw bad_input(found[0].path.native(), ": the file is empty (0 bytes)");
  throw bad_input(name_, ": all ", m3d::counted(std::ssize(found), "file"), " are empty (0 bytes)");
}

std::vector<DataFile> Sources::list(const Entry& entry, const std::string& checksum, bool quietly) const {
  const auto note_left_out = [&](const Files& files, const char* reason) {
    if (files.empty() || quietly) return;
    samples::SourceNotes(context_).note("files that are no data",
                                        concat("left out ", list_briefly(files), ": ", reason));
  };
  std::vector<DataFile> found;
  if (entry.kind == Kind::hub) {
    try {
      found = list_hub(context_, entry.source, entry.config, documents::Formats(context_));
    } catch (const Error& error) {
      throw Error(
          error.status(),
          concat(entry.as_local,
                 ": No such file or directory\nas a Hugging Face dataset it fails too: ", error.what()));
    }
  } else {
    std::string path = entry.source;
    if (entry.kind == Kind::download)
      path =
          entry.named ? entry.named->fetch(context_, path, checksum) : fetch::file(context_, path, checksum);
    const documents::PathFilter is_output = own_output(context_);
    Files outputs;
    Files files = documents::list_inputs({path}, [&](const std::filesystem::path& each, bool is_folder) {
      const bool unwanted = is_output(each, is_folder);
      if (unwanted) outputs.push_back({each});
      return unwanted;
    });
    note_left_out(outputs, "m3d's own output");
    if (files[0].named || !finds_splits_) {
      for (documents::InputFile& file : files) found.push_back({std::move(file)});
    } else {
      const std::filesystem::path folder = documents::base_folder(path);
      found =
          assign_splits(std::move(files), folder, folder == path ? std::optional(entry.config) : std::nullopt,
                        documents::Formats(context_));
    }
  }
  note_left_out(with_use(found, FileUse::metadata), "the dataset's card or metadata");
  note_left_out(with_use(found, FileUse::unused), "in none of the dataset's splits");
  std::erase_if(found, [](const DataFile& each) { return each.use > FileUse::any; });
  if (found.empty())
    throw bad_input(entry.name(), ": the dataset has only its card and metadata, and no data files");
  return found;
}

Files Sources::files(const std::string& checksum) const {
  Files all;
  for (const Entry& entry : entries_) {
    for (DataFile& each : list(entry, checksum, false)) all.push_back(std::move(each.file));
  }
  return all;
}

std::array<Files, 3> Sources::splits(const std::string& checksum) const {
  std::array<Files, 3> all;
  for (const Entry& entry : entries_) {
    for (DataFile& each : list(entry, checksum, false))
      all.at(static_cast<size_t>(each.use == FileUse::any ? FileUse::train : each.use))
          .push_back(std::move(each.file));
  }
  return all;
}

Files Sources::held_out(m3d_split split, bool quietly) const {
  Files all;
  for (const Entry& entry : entries_) {
    const std::vector<DataFile> found = list(entry, {}, quietly);
    Files own = with_use(found, static_cast<FileUse>(split));
    if (own.empty()) own = with_use(found, FileUse::any);
    if (own.empty() && with_use(found, found[0].use).size() == found.size())
      own = with_use(found, found[0].use);
    if (own.empty())
      throw bad_input(entry.name(), ": the dataset has no ", split_keys.at(split),
                      " split; name the files to use");
    if (own.size() < found.size() && !quietly)
      samples::SourceNotes(context_).note(
          "splits", concat(entry.name(), ": its ", split_keys.at(split), " split is ", list_briefly(own)));
    all.insert(all.end(), own.begin(), own.end());
  }
  return all;
}

Files Sources::chosen(documents::ReadOptions& read) const {
  const std::string wanted = context_["split"].text();
  if (wanted == "all") return files();
  const std::array<Files, 3> all = splits();
  Files found;
  for (size_t split = 0; split < all.size(); ++split) {
    if (wanted == split_keys.at(split)) {
      found = all.at(split);
      read.split = static_cast<m3d_split>(split);
    } else if (!all.at(split).empty()) {
      context_.note(concat("left out ", list_briefly(all.at(split)), ": for --split ", split_keys.at(split),
                           " or all"));
    }
  }
  if (found.empty()) {
    std::ranges::copy_if(
        all[M3D_SPLIT_TRAIN], std::back_inserter(found),
        [](const documents::InputFile& file) { return documents::is_named_container(file.path.native()); });
  }
  if (found.empty()) throw bad_input(name_, ": no file is named as the ", wanted, " split; try --split all");
  return found;
}

}  // namespace m3d::corpus
