#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <m3d/data/documents/document.hpp>
#include <m3d/data/documents/table.hpp>
#include <m3d/format.hpp>
#include <m3d/support/io/cache.hpp>
#include <m3d/support/text/utf8.hpp>

namespace m3d::documents {

m3d_row TableRow::receiver() {
  const auto add = [](const m3d_row* to, const m3d_cell* cell) {
    auto& row = *static_cast<TableRow*>(to->caller);
    if (!std::ranges::binary_search(row.schema_->selected, cell->column)) return;
    row.cells_[cell->column].push_back({cell->form, cell->name != nullptr ? cell->name : "",
                                        cell->length > 0 ? std::string(cell->text, cell->length) : "",
                                        cell->children});
  };
  const auto skip = [](const m3d_row* to, const m3d_skip* skipped) {
    static_cast<TableRow*>(to->caller)
        ->skips_.push_back(
            {skipped->noun, skipped->rest,
             skipped->cause != nullptr ? std::optional<std::string>(skipped->cause) : std::nullopt,
             skipped->count, skipped->order});
  };
  const auto defer = [](const m3d_row* to, const m3d_deferred_row* work) {
    auto& row = *static_cast<TableRow*>(to->caller);
    row.deferred_ = *work;
    row.work_.reset(work->self, work->destroy);
  };
  return {sizeof(m3d_row), this, add, skip, defer};
}

void TableRow::complete() {
  const std::shared_ptr<void> work = std::move(work_);
  const m3d_row row = receiver();
  call(deferred_.run, work.get(), &row);
  if (is_deferred()) throw failure(schema_->file, ": its format defers a row twice");
  check_cells();
}

void TableRow::check_cells() {
  for (const uint32_t column : schema_->selected) {
    if (cells_[column].empty()) cells_[column].emplace_back();
    for (const Cell& cell : cells_[column]) {
      if (!text::is_utf8(cell.text))
        throw error(concat("the value of \"", schema_->columns[column], "\" is not UTF-8"));
    }
  }
}

Error TableRow::error(std::string_view cause) const {
  return bad_input(schema_->file, schema_->has_lines ? ":" : ": row ", place_, ": ", cause);
}

Table::Table(const FormatPlugin& plugin, Stream& stream, const ReadOptions& options)
    : stream_(stream),
      access_(plugin.access),
      accepts_partial_(plugin.accepts_partial),
      key_(options.key),
      schema_(std::make_shared<Schema>(Schema{stream.name(), access_ == FormatPlugin::Access::text})) {
  input_ = {sizeof(input_), this, stream.name().c_str(),
            key_.c_str(),   -1,   options.partial && accepts_partial_ ? 1U : 0U,
            nullptr};
  input_.read = [](const m3d_format_input* input, int64_t offset, void* bytes, uint64_t capacity,
                   uint64_t* count, const m3d_sink* sink) {
    return guard(sink, [&] {
      *count = static_cast<Table*>(input->caller)->read(offset, static_cast<char*>(bytes), capacity);
    });
  };
  if (access_ == FormatPlugin::Access::random) {
    if (stream_.descriptor() == nullptr) copy_to_scratch_file();
    input_.length = lseek((scratch_ ? scratch_ : *stream_.descriptor()).get(), 0, SEEK_END);
  }
  format_ = &options.formats->load(plugin);
  void* file = nullptr;
  call(format_->open, plugin.instance.self, &input_, &file);
  file_ = {file, format_->close};
  for (uint32_t i = 0; const char* name = format_->column(file, i); ++i) schema_->columns.emplace_back(name);
}

/// What is compressed, in an archive or in a pipe has no random access. The copy has no name, and lies in the
/// cache because /tmp is often memory.
void Table::copy_to_scratch_file() {
  io::make_folders(io::cache_root());
  std::string path = io::cache_root() / ".table-XXXXXX";
  scratch_ = io::Descriptor(mkostemp(path.data(), O_CLOEXEC));
  if (!scratch_) throw io::file_error(io::cache_root(), "create a scratch file", errno);
  unlink(path.c_str());
  for (std::string_view bytes = stream_.peek(); !bytes.empty(); bytes = stream_.peek()) {
    if (!scratch_.write_at(stream_.offset(), bytes))
      throw io::file_error(io::cache_root(), "write a scratch file", errno);
    stream_.skip(bytes.size());
  }
}

size_t Table::read(int64_t offset, char* bytes, size_t capacity) {
  if (access_ == FormatPlugin::Access::random) {
    const int64_t count = (scratch_ ? scratch_ : *stream_.descriptor()).read_at(offset, {bytes, capacity});
    if (count < 0) throw io::file_error(stream_.name(), "read", errno);
    if (!scratch_) stream_.count_read(count);
    return count;
  }
  if (static_cast<uint64_t>(offset) != stream_.offset())
    throw failure(stream_.name(),
                  ": its format reads out of order, but does not provide access = \"random\"");
  size_t count = 0;
  while (count < capacity && !stream_.peek().empty()) {
    const size_t done = stream_.view().copy(bytes + count, capacity - count);
    stream_.skip(done);
    count += done;
  }
  return count;
}

std::optional<uint32_t> Table::find(std::string_view name) const {
  auto found = std::ranges::find(schema_->columns, name);
  if (found == schema_->columns.end())
    found = std::ranges::find_if(schema_->columns,
                                 [&](const std::string& column) { return same_column(column, name); });
  if (found == schema_->columns.end()) return std::nullopt;
  return static_cast<uint32_t>(found - schema_->columns.begin());
}

uint32_t Table::require(std::string_view name) const {
  if (const std::optional<uint32_t> found = find(name)) {
    if (std::ranges::count(schema_->columns, schema_->columns[*found]) == 1) return *found;
    throw bad_input(stream_.name(), ": two columns are called \"", schema_->columns[*found],
                    "\"; rename one");
  }
  constexpr size_t most_listed_bytes = 300;
  std::string others;
  for (const std::string& column : schema_->columns) {
    if (others.size() > most_listed_bytes) break;
    others += concat(others.empty() ? ", only \"" : ", \"",
                     column.substr(0, text::character_start(column, 60)), "\"");
  }
  throw bad_input(
      stream_.name(), ": the table has no column \"", name, "\"", others,
      "; set `key` to the one that holds the text",
      access_ == FormatPlugin::Access::text
          ? ", add a header if there is none, or set `format` to \"text\" to read the file as it is"
          : "");
}

void Table::select(std::vector<uint32_t> columns) {
  std::ranges::sort(columns);
  columns.erase(std::unique(columns.begin(), columns.end()), columns.end());
  call(format_->select, file_.get(), columns.data(), columns.size());
  schema_->selected = std::move(columns);
}

bool Table::next(TableRow& row) {
  if (row.schema_ != schema_) row.schema_ = schema_;
  row.cells_.resize(schema_->columns.size());
  for (const uint32_t column : schema_->selected) row.cells_[column].clear();
  row.skips_.clear();
  row.work_.reset();
  const m3d_row receiver = row.receiver();
  try {
    call(format_->next, file_.get(), &receiver, &row.place_);
  } catch (const Error& error) {
    if (error.status() != M3D_DECLINED || !accepts_partial_) throw;
    if (input_.partial == 0)
      throw bad_input(error.what(), "; get it again, or accept a part with data.partial = true or --partial");
    lacks_end_ = true;
    return false;
  }
  if (row.place_ == 0) {
    // Decompressors and archives verify their checksums only at the end of the stream.
    while (access_ != FormatPlugin::Access::random && !stream_.peek().empty())
      stream_.skip(stream_.view().size());
    return false;
  }
  if (!row.is_deferred()) row.check_cells();
  return true;
}

}  // namespace m3d::documents
