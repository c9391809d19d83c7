#include <m3d/data/documents/compression.hpp>
#include <m3d/data/documents/detect.hpp>
#include <m3d/data/documents/formats.hpp>
#include <m3d/data/documents/names.hpp>
#include <m3d/data/documents/records.hpp>
#include <m3d/support/text/ascii.hpp>

namespace m3d::documents {
namespace {

/// True for the ids of an indexed dataset, which can look like text.
bool holds_token_ids(std::filesystem::path path) {
  std::error_code ignored;
  return path.extension() == ".bin" && std::filesystem::exists(path.replace_extension(".idx"), ignored);
}

Error binary_file(const std::string& name, std::string_view head, bool named) {
  const size_t zero = head.find('\0');
  return bad_input(
      name, ": this is a binary file",
      named ? "" : " with a data file's name, so it is damaged or in an unknown format",
      zero != text::npos ? concat(" (byte ", zero, " is zero), or UTF-16 without a byte-order mark") : "",
      "; m3d reads text, JSON and the formats that `m3d plugins` lists, which may be in gzip, bzip2, xz, ",
      "zstd, tar or zip");
}

}  // namespace

bool Records::next(Record& record, Counts& counts) {
  while (!parser_ || !parser_->next(record, counts)) {
    record = {};
    parser_.reset();
    stream_.reset();
    const std::exception_ptr truncation = std::exchange(truncation_, {});
    if (!std::exchange(accepts_partial_, false) && truncation) std::rethrow_exception(truncation);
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
    return open(decompress(std::move(bytes), allowed_truncation()), {origin.depth + 1, origin.named, true},
                counts);
  }
  if (is_archive(head) && !is_package(name))
    return archives_.push_back({std::make_unique<Members>(std::move(bytes), options_), origin.depth + 1});
  if (!options_.held_out.empty() && options_.held_out.contains(copy_key(name, head)))
    return counts.other_splits.add(name);

  const bool lacks_compression = is_named_compressed(name) && !origin.decompressed;
  if (head.empty() && lacks_compression)
    throw bad_input(name, ": the compressed data is truncated: it has 0 bytes");
  const FormatPlugin* plugin = plugin_for(name, head);
  if (plugin != nullptr && plugin->access != FormatPlugin::Access::text) {
    stream_ = std::move(bytes);
    return start_plugin(*plugin, counts);
  }
  if (is_binary(head) && !(origin.named && options_.format != "auto")) {
    const bool claimed = options_.formats && options_.formats->claiming(name, head) != nullptr;
    if (origin.named || (plugin != nullptr && claimed) || is_named_data(name) || lacks_compression)
      throw binary_file(name, head, origin.named);
    return counts.binary_files.add(name);
  }
  std::unique_ptr<TextStream> decoded = decode(std::move(bytes), allowed_truncation());
  TextStream& text = *decoded;
  stream_ = std::move(decoded);
  if (plugin != nullptr) return start_plugin(*plugin, counts);
  start_text(text, origin, counts);
}

const FormatPlugin* Records::plugin_for(const std::string& name, std::string_view head) const {
  if (options_.format == "text" || options_.format == "json") return nullptr;
  if (options_.format != "auto") return options_.formats->named(options_.format);
  const FormatPlugin* plugin = options_.formats ? options_.formats->claiming(name, head) : nullptr;
  if (plugin != nullptr || !(is_named_table(name) || head.starts_with("PAR1\x15"))) return plugin;
  throw bad_input(
      name, ": this is a table, and this m3d was built without the plugin for Parquet, Arrow, CSV and ",
      "TSV; run tools/install-deps in its source, which fetches Apache Arrow, and build it again");
}

void Records::start_plugin(const FormatPlugin& plugin, Counts& counts) {
  accepts_partial_ = plugin.accepts_partial;
  const bool is_text = plugin.access == FormatPlugin::Access::text;
  const std::string_view head = stream_->peek(head_bytes);
  refuse_placeholder(head, stream_->name());
  if (is_text && head.size() < head_bytes && text::is_blank(head)) {
    ++counts.empty;
  } else {
    parser_ = table_parser(*stream_, plugin, options_);
  }
}

void Records::start_text(TextStream& text, Origin origin, Counts& counts) {
  bool json = options_.format == "json";
  if (options_.format == "auto") {
    const std::string_view head = text.peek(head_bytes);
    refuse_placeholder(head, text.name());
    if (const FormatPlugin* plugin =
            options_.formats ? options_.formats->claiming_text(trimmed_head(head)) : nullptr)
      return start_plugin(*plugin, counts);
    json = is_json(head, text.name(), options_.key);
    if (!json) refuse_misnamed_text(head, text.name(), origin.decompressed);
  }
  parser_ = json ? json_parser(text, options_.key, origin.named || is_named_json_lines(text.name()))
                 : text_parser(text, options_.piece_bytes);
}

}  // namespace m3d::documents
