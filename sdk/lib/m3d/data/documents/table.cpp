#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <m3d/data/documents/document.hpp>
#include <m3d/data/documents/table.hpp>
#include <m3d/format.hpp>
#include <m3d/support/io/cache.hpp>
#include <m3d/support/text/utf8.hpp>

namespace m3d::documents {

Table::Table(const Formats& formats, const FormatPlugin& plugin, Stream& stream, std::string key)
    : stream_(stream), access_(plugin.access), key_(std::move(key)), input_{sizeof(m3d_format_input),
                                                                            this,
                                                                            stream.name().c_str(),
                                                                            key_.c_str(),
                                                                            -1,
                                                                            nullptr} {
  input_.read = [](const m3d_format_input* input, int64_t offset, void* bytes, uint64_t capacity,
                   uint64_t* count, const m3d_sink* sink) {
    return guard(sink, [&] {
      *count = static_cast<Table*>(input->caller)->read(offset, static_cast<char*>(bytes), capacity);
    });
  };
  if (access_ == FormatPlugin::Access::random) {
    if (stream_.descriptor() < 0) copy_to_scratch_file();
    input_.length = lseek(scratch_ ? scratch_.get() : stream_.descriptor(), 0, SEEK_END);
  }
  const m3d_instance& instance = formats.load(plugin);
  format_ = static_cast<const m3d_format*>(instance.table);
  void* file = nullptr;
  call(format_->open, instance.self, &input_, &file);
  file_ = {file, format_->close};
  for (uint32_t i = 0; const char* name = format_->column(file, i); ++i) columns_.emplace_back(name);
  row_.resize(columns_.size());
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
    const ssize_t done = write(scratch_.get(), bytes.data(), bytes.size());
    if (done < 0 && errno != EINTR) throw io::file_error(io::cache_root(), "write a scratch file", errno);
    stream_.skip(std::max<ssize_t>(done, 0));
  }
}

size_t Table::read(int64_t offset, char* bytes, size_t capacity) {
  size_t count = 0;
  if (access_ != FormatPlugin::Access::random) {
    if (static_cast<uint64_t>(offset) != stream_.offset())
      throw failure(stream_.name(),
                    ": its format reads out of order, but does not provide access = \"random\"");
    while (count < capacity && !stream_.peek().empty()) {
      const size_t done = stream_.view().copy(bytes + count, capacity - count);
      stream_.skip(done);
      count += done;
    }
    return count;
  }
  const int file = scratch_ ? scratch_.get() : stream_.descriptor();
  for (ssize_t done = -1; count < capacity && done != 0; count += std::max<ssize_t>(done, 0)) {
    done = pread(file, bytes + count, capacity - count, offset + static_cast<int64_t>(count));
    if (done < 0 && errno != EINTR) throw io::file_error(stream_.name(), "read", errno);
  }
  if (!scratch_) stream_.count_read(count);
  return count;
}

std::optional<uint32_t> Table::find(std::string_view name) const {
  auto found = std::ranges::find(columns_, name);
  if (found == columns_.end())
    found =
        std::ranges::find_if(columns_, [&](const std::string& column) { return same_column(column, name); });
  if (found == columns_.end()) return std::nullopt;
  return static_cast<uint32_t>(found - columns_.begin());
}

uint32_t Table::require(std::string_view name) const {
  if (const std::optional<uint32_t> found = find(name)) {
    if (std::ranges::count(columns_, columns_[*found]) == 1) return *found;
    throw bad_input(stream_.name(), ": two columns are called \"", columns_[*found], "\"; rename one");
  }
  constexpr size_t most_listed_bytes = 300;
  std::string others;
  for (const std::string& column : columns_) {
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
  selected_ = std::move(columns);
  call(format_->select, file_.get(), selected_.data(), selected_.size());
}

void Table::add(const m3d_cell& cell) {
  if (!std::ranges::binary_search(selected_, cell.column)) return;
  row_[cell.column].push_back({cell.form, cell.name != nullptr ? cell.name : "",
                               cell.length > 0 ? std::string(cell.text, cell.length) : "", cell.children});
}

bool Table::next() {
  for (const uint32_t column : selected_) row_[column].clear();
  const m3d_row row{sizeof(m3d_row), this, [](const m3d_row* to, const m3d_cell* cell) {
                      static_cast<Table*>(to->caller)->add(*cell);
                    }};
  call(format_->next, file_.get(), &row, &place_);
  if (place_ == 0) {
    // The layers below verify their checksums at their own ends.
    while (access_ != FormatPlugin::Access::random && !stream_.peek().empty())
      stream_.skip(stream_.view().size());
    return false;
  }
  for (const uint32_t column : selected_) {
    if (row_[column].empty()) row_[column].emplace_back();
    for (const Cell& cell : row_[column]) {
      if (!text::is_utf8(cell.text))
        throw error(concat("the value of \"", columns_[column], "\" is not UTF-8"));
    }
  }
  return true;
}

Error Table::error(std::string_view cause) const {
  return bad_input(stream_.name(), access_ == FormatPlugin::Access::text ? ":" : ": row ", place_, ": ",
                   cause);
}

}  // namespace m3d::documents
