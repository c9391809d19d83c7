#include <m3d/data/catalog.hpp>
#include <m3d/data/corpus/exclusions.hpp>
#include <m3d/data/corpus/file_dataset.hpp>
#include <m3d/data/corpus/sources.hpp>
#include <m3d/data/documents/names.hpp>
#include <m3d/data/documents/reader.hpp>

namespace m3d::corpus {
namespace {

/// The files of one split.
struct Part {
  Files files;
  std::string name;             ///< For messages.
  std::string label;            ///< Of its entry in the cache.
  std::set<uint64_t> held_out;  ///< As in ReadOptions.
};

Sources sources_of(const Context& dataset, const Option& paths) {
  return {dataset, paths, {.download = catalog::text_of(dataset["download"])}};
}

/// Adds the `valid` and `test` files of a blend's sources, at any depth.
void add_held_out(const Context& context, const Option& sources, Files& files) {
  for (const Option& source : sources.list()) {
    if (!source["weight"] || source["weight"].number() == 0) continue;
    add_held_out(context, source["sources"], files);
    if (!source["document_files"]) continue;
    const SourceRules rules{.download = catalog::text_of(source["download"])};
    for (const m3d_split split : {M3D_SPLIT_VALID, M3D_SPLIT_TEST}) {
      const Option paths = source[samples::path_keys.at(split)];
      if (!paths) continue;
      const Files found = Sources(context, paths, rules).held_out(split, /*quietly=*/true);
      files.insert(files.end(), found.begin(), found.end());
    }
  }
}

/// What the dataset's outermost blend holds out, which is nothing if it is in none.
std::shared_ptr<HeldOut> held_out_by_blend(const Context& context) {
  const std::shared_ptr<HeldOut> shared = samples::blend_state<HeldOut>(context, [&](const Option& sources) {
    Files files;
    add_held_out(context, sources, files);
    return HeldOut(std::move(files));
  });
  return shared ? shared : std::make_shared<HeldOut>(Files());
}

void leave_out_held_out(const Context& context, std::array<Part, 3>& parts, HeldOut& of_blend) {
  Files files = parts[M3D_SPLIT_VALID].files;
  files.insert(files.end(), parts[M3D_SPLIT_TEST].files.begin(), parts[M3D_SPLIT_TEST].files.end());
  HeldOut own(std::move(files));
  Part& training = parts[M3D_SPLIT_TRAIN];
  Files removed = remove_held_out(training.files, own);
  std::ranges::move(remove_held_out(training.files, of_blend), std::back_inserter(removed));
  training.held_out = packed_copies(training.files, own, of_blend);
  if (removed.empty()) return;
  samples::SourceNotes(context).note(
      "held-out files", concat("left out ", list_briefly(removed), ": held out, so not trained on"));
}

std::array<Part, 3> find_parts(const Context& context) {
  std::array<Part, 3> parts;
  if (context["path"]) {
    const Sources sources = sources_of(context, context["path"]);
    const std::array<Files, 3> found = sources.splits(context["checksum"] ? context["checksum"].text() : "");
    for (m3d_split split = 0; split < parts.size(); ++split) {
      const Files& files = found.at(split);
      if (files.empty()) continue;
      parts.at(split) = {files, split == M3D_SPLIT_TRAIN ? sources.name() : list_briefly(files),
                         sources.short_name()};
    }
  }
  for (const m3d_split split : {M3D_SPLIT_VALID, M3D_SPLIT_TEST}) {
    const Option paths = context[samples::path_keys.at(split)];
    if (!paths) continue;
    const Sources sources = sources_of(context, paths);
    Part own{sources.held_out(split), sources.name(), sources.short_name()};
    Files replaced = std::exchange(parts.at(split), std::move(own)).files;
    HeldOut kept(parts.at(split).files);
    remove_held_out(replaced, kept);
    if (replaced.empty()) continue;
    samples::SourceNotes(context).note("held-out files", concat("left out ", list_briefly(replaced),
                                                                ": held out, and ", paths.path(), " is set"));
  }
  return parts;
}

/// The split that must use a `key`: the others may be plain text.
m3d_split keyed_split(const std::array<Part, 3>& parts) {
  const auto holds_records = [](const documents::InputFile& file) {
    return documents::is_named_records(file.path.native());
  };
  auto found = std::ranges::find_if(
      parts, [&](const Part& part) { return std::ranges::any_of(part.files, holds_records); });
  if (found == parts.end())
    found = std::ranges::find_if(parts, [](const Part& part) { return !part.files.empty(); });
  return static_cast<m3d_split>(found - parts.begin());
}

}  // namespace

FileDataset::FileDataset(const Context& context) : DocumentDataset(context) {
  if (context["checksum"] && context["path"] && !sources_of(context, context["path"]).is_one_download()) {
    throw context["checksum"].error("applies only when `path` is a single download");
  }
  documents::read_options(context);  // It refuses an unknown format, and a format's bad options.
}

void FileDataset::check_files(const Option& path) const { sources_of(context(), path).check(); }

FileDataset::Splits FileDataset::open_documents() const {
  std::array<Part, 3> parts = find_parts(context());
  held_out_ = held_out_by_blend(context());
  leave_out_held_out(context(), parts, *held_out_);
  documents::ReadOptions read = documents::read_options(context());
  Splits splits;
  for (m3d_split split = 0; split < parts.size(); ++split) {
    const Part& part = parts.at(split);
    if (part.files.empty()) continue;
    read.require_key = split == keyed_split(parts);
    read.split = split == M3D_SPLIT_TRAIN ? std::optional(split) : std::nullopt;
    read.held_out = part.held_out;
    splits.at(split) = std::make_unique<FileDocuments>(context(), part.files, read, part.name, part.label);
  }
  return splits;
}

}  // namespace m3d::corpus
