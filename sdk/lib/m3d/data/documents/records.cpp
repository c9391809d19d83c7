#include <m3d/data/documents/compression.hpp>
#include <m3d/data/documents/detect.hpp>
#include <m3d/data/documents/formats.hpp>
#include <m3d/data/documents/names.hpp>
#include <m3d/data/documents/records.hpp>
#include <m3d/support/text/ascii.hpp>

namespace m3d::documents {
namespace {

/// True for the ids of an indexed dataset, which no look at the bytes can tell: small ones read as UTF-16.
bool holds_token_ids(std::filesystem::path path) {
  std::error_code ignored;
  return path.extension() == ".bin" && std::filesystem::exists(path.replace_extension(".idx"), ignored);
}

std::unique_ptr<TextStream> decoded(std::unique_ptr<Stream> bytes) {
  const text::Encoding encoding = text::detect_encoding(bytes->view());
  return std::make_unique<TextStream>(std::move(bytes), encoding);
}

}  // namespace

bool Records::next(Record& record, Counts& counts) {
  while (!parser_ || !parser_->next(record, counts)) {
    record = {};
    parser_.reset();
    stream_.reset();
    if (const std::exception_ptr cut = std::exchange(cut_, {}); !std::exchange(in_dump_, false) && cut)
      std::rethrow_exception(cut);
    if (open_next(counts)) continue;
    if (counts.used_key || !options_.require_key || options_.key == default_key || files_.empty())
      return false;
    throw bad_input(files_[0].path.native(), files_.size() > 1 ? " and the other files" : "", ": `key` is \"",
                    options_.key,
                    "\", but no JSON record or table here has it; remove `key`, or set `format` ",
                    "if this is a table under another name");
  }
  record.document.source = stream_->name();
  return true;
}

bool Records::open_next(Counts& counts) {
  if (!archives_.empty()) {
    if (std::unique_ptr<Stream> member = archives_.back().members->next(counts)) {
      open(std::move(member), {.depth = archives_.back().depth}, counts);
    } else {
      archives_.pop_back();
    }
    return true;
  }
  if (next_file_ == files_.size()) return false;
  const InputFile& file = files_[next_file_++];
  if (!holds_token_ids(file.path)) {
    open(open_file(file.path, bytes_read_), {.named = file.named}, counts);
  } else if (file.named) {
    throw bad_input(file.path.native(),
                    ": this holds token ids, not text; to train on them, set data.type = \"indexed\"");
  } else {
    counts.binary_files.add(file.path);
  }
  return true;
}

void Records::open(std::unique_ptr<Stream> bytes, Origin origin, Counts& counts) {
  const std::string name = bytes->name();
  if (origin.depth > max_container_depth) {
    throw bad_input(name, ": archives and compression are nested deeper than the limit of ",
                    max_container_depth, " layers");
  }
  const std::string_view head = bytes->peek(head_bytes).substr(0, head_bytes);
  if (is_compressed(head)) {
    return open(decompress(std::move(bytes), options_.partial ? &cut_ : nullptr),
                {origin.depth + 1, origin.named, true}, counts);
  }
  if (is_archive(head) && !is_package(name))
    return archives_.push_back({std::make_unique<Members>(std::move(bytes), options_), origin.depth + 1});
  if (!options_.held_out.empty() && options_.held_out.contains(likeness(name, head)))
    return counts.other_splits.add(name);

  const bool lacks_compression = is_named_compressed(name) && !origin.decompressed;
  if (head.empty() && lacks_compression)
    throw bad_input(name, ": the compressed data is truncated: it has 0 bytes");
  const FormatPlugin* plugin = plugin_for(name, head);
  const bool readable = !is_binary(head) || (origin.named && options_.format != Format::automatic);
  if (plugin != nullptr && (readable || plugin->access != FormatPlugin::Access::text))
    return start_plugin(std::move(bytes), *plugin, counts);
  if (readable) return start_parser(std::move(bytes), origin);
  if (!origin.named && plugin == nullptr && !is_named_data(name) && !lacks_compression)
    return counts.binary_files.add(name);
  throw bad_input(
      name, ": this is a binary file",
      origin.named ? "" : " with a data file's name, so it is damaged or in an unknown format",
      "; m3d reads text, JSON, tables and MediaWiki XML, which may be in gzip, bzip2, xz, zstd, tar or zip");
}

const FormatPlugin* Records::plugin_for(const std::string& name, std::string_view head) const {
  if (options_.format == Format::plugin) return options_.formats->named(options_.plugin);
  if (options_.format != Format::automatic) return nullptr;
  const FormatPlugin* plugin = options_.formats ? options_.formats->claiming(name, head) : nullptr;
  if (plugin != nullptr || !(is_named_table(name) || head.starts_with("PAR1\x15"))) return plugin;
  throw bad_input(
      name, ": this is a table, and this m3d was built without the plugin for Parquet, Arrow, CSV and ",
      "TSV; run tools/install-deps in its source, which fetches Apache Arrow, and build it again");
}

void Records::start_plugin(std::unique_ptr<Stream> bytes, const FormatPlugin& plugin, Counts& counts) {
  const bool is_text = plugin.access == FormatPlugin::Access::text;
  stream_ = is_text ? decoded(std::move(bytes)) : std::move(bytes);
  const std::string_view head = stream_->peek(head_bytes);
  refuse_stand_in(head, stream_->name());
  if (is_text && head.size() < head_bytes && text::is_blank(head)) {
    ++counts.empty;
  } else {
    parser_ = table_parser(*stream_, plugin, options_);
  }
}

void Records::start_parser(std::unique_ptr<Stream> bytes, Origin origin) {
  const bool may_be_cut = options_.partial && bytes->view().find("<mediawiki") != text::npos;
  std::unique_ptr<TextStream> owned = decoded(std::move(bytes));
  TextStream& text = *owned;
  stream_ = std::move(owned);
  if (may_be_cut) text.allow_cut_character();
  Format format = options_.format;
  if (format == Format::automatic) {
    const std::string_view head = text.peek(head_bytes);
    refuse_stand_in(head, text.name());
    format = detect_format(head, text.name(), options_.key);
    if (format == Format::text) refuse_misnamed_text(head, text.name(), origin.decompressed);
  }
  in_dump_ = format == Format::mediawiki;
  if (format == Format::json) {
    parser_ = json_parser(text, options_.key, origin.named || is_named_json_lines(text.name()));
  } else if (format == Format::doc) {
    parser_ = doc_parser(text);
  } else if (format == Format::mediawiki) {
    parser_ = mediawiki_parser(text, options_);
  } else {
    parser_ = text_parser(text, options_.piece_bytes);
  }
}

}  // namespace m3d::documents
