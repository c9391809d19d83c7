#include <archive.h>
#include <archive_entry.h>

#include <charconv>
#include <clocale>
#include <m3d/data/documents/archive.hpp>
#include <m3d/support/text/ascii.hpp>

namespace m3d::documents {
namespace {

constexpr size_t tar_block_bytes = 512;
/// Two blocks of zeros end a tar file.
constexpr int64_t tar_end_bytes = 2 * tar_block_bytes;
/// The end and padding of one tar file, and then the next one's first header with a long name, fit in this.
constexpr int64_t most_tar_gap_bytes = 16384;
/// Enough for the records that end a zip file, with the longest comment.
constexpr size_t zip_tail_bytes = (size_t{1} << 16) + 256;

bool is_zip(std::string_view head) { return head.starts_with("PK\3\4") || head.starts_with("PK\5\6"); }

/// Old tar files have no magic, but every header holds the sum of its bytes, in octal.
bool is_tar(std::string_view head) {
  constexpr size_t sum_start = 148;
  constexpr size_t sum_bytes = 8;
  if (head.size() >= 263 && head.substr(257, 5) == "ustar" && head.substr(0, 100).back() == '\0') return true;
  if (head.size() < tar_block_bytes || head.substr(0, tar_block_bytes).find('\0') == std::string_view::npos) {
    return false;
  }
  const std::string_view field = text::trim_left(head.substr(sum_start, sum_bytes));
  unsigned stated = 0;
  std::from_chars(field.data(), field.data() + field.size(), stated, 8);
  unsigned sum = 0;
  for (size_t i = 0; i < tar_block_bytes; ++i) {
    sum += i >= sum_start && i < sum_start + sum_bytes ? ' ' : static_cast<unsigned char>(head[i]);
  }
  return sum == stated;
}

uint64_t little_endian(std::string_view bytes) {
  uint64_t value = 0;
  for (size_t i = bytes.size(); i-- > 0;) value = value << 8 | static_cast<unsigned char>(bytes[i]);
  return value;
}

/// How many entries a zip file that ends with `tail` says that it has, or 0 if it does not say.
uint64_t listed_entries(std::string_view tail) {
  constexpr size_t end_bytes = 22;
  constexpr size_t zip64_bytes = 56 + 20;  // Its own end record and locator, which come just before.
  const size_t at = tail.rfind("PK\5\6");
  if (at == std::string_view::npos || tail.size() - at < end_bytes) return 0;
  if (little_endian(tail.substr(at + 20, 2)) != tail.size() - at - end_bytes) return 0;
  if (at >= zip64_bytes && tail.substr(at - zip64_bytes).starts_with("PK\6\6")) {
    return little_endian(tail.substr(at - zip64_bytes + 32, 8));
  }
  const uint64_t count = little_endian(tail.substr(at + 10, 2));
  return count == UINT16_MAX ? 0 : count;
}

bool is_hidden(const std::filesystem::path& member) {
  return std::any_of(member.begin(), member.end(), [](const std::filesystem::path& part) {
    return (part.native().starts_with('.') && part != "." && part != "..") || part == "__MACOSX";
  });
}

/// libarchive converts names to the thread's locale, and loses those that it cannot.
class Utf8Locale {
 public:
  Utf8Locale() : utf8_(newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr)), before_(uselocale(utf8_)) {}
  Utf8Locale(const Utf8Locale&) = delete;
  Utf8Locale& operator=(const Utf8Locale&) = delete;
  ~Utf8Locale() {
    uselocale(before_);
    if (utf8_ != nullptr) freelocale(utf8_);
  }

 private:
  locale_t utf8_;
  locale_t before_;
};

}  // namespace

bool is_archive(std::string_view head) { return is_zip(head) || is_tar(head); }

class Archive::Member final : public Stream {
 public:
  Member(std::string name, Archive& owner) : Stream(std::move(name)), owner_(owner) {}

 private:
  bool fill(std::string& buffer) override {
    const size_t start = buffer.size();
    buffer.resize(start + step_);
    const la_ssize_t count = archive_read_data(owner_.handle_.get(), &buffer[start], step_);
    if (count < 0) owner_.fail(name());
    buffer.resize(start + static_cast<size_t>(count));
    if (static_cast<size_t>(count) == step_) step_ = block_bytes;
    return count > 0;
  }

  Archive& owner_;
  size_t step_ = 8192;  ///< Most members are small.
};

Archive::Archive(std::unique_ptr<Stream> source)
    : source_(std::move(source)),
      is_zip_(is_zip(source_->peek(4))),
      handle_(archive_read_new(), archive_read_free) {
  if (!handle_) throw std::bad_alloc();
  if (is_zip_) {
    archive_read_support_format_zip_streamable(handle_.get());
  } else {
    archive_read_support_format_tar(handle_.get());
    archive_read_set_format_option(handle_.get(), "tar", "read_concatenated_archives", "1");
  }
  const auto read = [](archive* /*handle*/, void* self, const void** data) noexcept -> la_ssize_t {
    Archive& owner = *static_cast<Archive*>(self);
    try {
      const std::string_view bytes = owner.take();
      *data = bytes.data();
      return static_cast<la_ssize_t>(bytes.size());
    } catch (...) {
      owner.source_error_ = std::current_exception();
      return ARCHIVE_FATAL;
    }
  };
  if (archive_read_open(handle_.get(), this, nullptr, read, nullptr) != ARCHIVE_OK) fail(source_->name());
}

std::string_view Archive::take() {
  const std::string_view bytes = source_->peek();
  source_->skip(bytes.size());
  if (is_zip_) {
    if (tail_.size() > 2 * zip_tail_bytes) tail_.erase(0, tail_.size() - zip_tail_bytes);
    tail_ += bytes;
  }
  return bytes;
}

std::unique_ptr<Stream> Archive::next_member(Counts& counts) {
  const Utf8Locale locale;
  while (true) {
    archive_entry* entry = nullptr;
    const int status = archive_read_next_header(handle_.get(), &entry);
    if (status == ARCHIVE_EOF) break;
    if (status != ARCHIVE_OK && status != ARCHIVE_WARN) fail(source_->name());
    ++entries_;
    if (!is_zip_) check_gap(entry);
    const char* stored = archive_entry_pathname(entry);
    const std::string member = stored != nullptr ? stored : "?";
    if (archive_entry_filetype(entry) == AE_IFDIR || is_hidden(member)) continue;
    if (archive_entry_filetype(entry) == AE_IFREG && archive_entry_hardlink(entry) == nullptr) {
      return std::make_unique<Member>(concat(source_->name(), "(", member, ")"), *this);
    }
    ++counts.links;
  }
  check_end();
  return nullptr;
}

Error Archive::unwritten(int64_t start) const {
  return bad_input(source_->name(),
                   ": the archive is damaged or truncated: a long run of zero bytes follows byte ", start,
                   ", where members were never written");
}

/// libarchive skips any number of zeros between members, which is how it reads joined tar files.
void Archive::check_gap(archive_entry* entry) const {
  const bool long_header = archive_entry_xattr_count(entry) > 0 || archive_entry_sparse_count(entry) > 0;
  const int64_t start = archive_read_header_position(handle_.get());
  if (!long_header && archive_filter_bytes(handle_.get(), 0) - start > most_tar_gap_bytes)
    throw unwritten(start);
}

void Archive::check_end() {
  if (source_error_) std::rethrow_exception(source_error_);
  // libarchive accepts a tar file that stops between two members, without the blocks that end it.
  const int64_t end = archive_filter_bytes(handle_.get(), 0);
  const int64_t last = archive_read_header_position(handle_.get());
  if (!is_zip_ && end - last < int64_t{tar_block_bytes}) {
    throw bad_input(source_->name(), ": the archive is truncated: it stops at byte ", end,
                    " with no end mark");
  }
  if (!is_zip_ && !is_padding(std::max<int64_t>(0, end - last - tar_end_bytes), end)) throw unwritten(last);
  // A decompressor verifies its checksum only at the end of the stream.
  while (!take().empty()) {
  }
  // libarchive silently skips a zip's member whose header is damaged.
  if (const uint64_t listed = listed_entries(tail_); entries_ < listed) {
    throw bad_input(source_->name(), ": the archive is damaged: the directory at its end lists ", listed,
                    " members, but only ", entries_, " can be found");
  }
}

void Archive::fail(const std::string& name) const {
  if (source_error_) std::rethrow_exception(source_error_);
  const char* reason = archive_error_string(handle_.get());
  throw bad_input(name, ": the archive is damaged or truncated after byte ",
                  std::max<int64_t>(0, archive_filter_bytes(handle_.get(), 0)), ": ",
                  text::trim(reason != nullptr ? reason : "it ends early"));
}

}  // namespace m3d::documents
