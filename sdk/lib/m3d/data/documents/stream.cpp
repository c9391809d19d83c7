#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <m3d/data/documents/document.hpp>
#include <m3d/data/documents/stream.hpp>
#include <m3d/support/io/file.hpp>
#include <m3d/support/text/ascii.hpp>

namespace m3d::documents {
namespace {

class FileStream final : public Stream {
 public:
  FileStream(const std::filesystem::path& path, int64_t& bytes_read)
      : Stream(path.string()), file_(::open(path.c_str(), O_RDONLY | O_CLOEXEC)), bytes_read_(bytes_read) {
    if (!file_) throw io::file_error(path, "open", errno);
  }

  const io::Descriptor* descriptor() const override {
    struct stat status {};
    return fstat(file_.get(), &status) == 0 && S_ISREG(status.st_mode) ? &file_ : nullptr;
  }
  void count_read(size_t bytes) override { bytes_read_ += static_cast<int64_t>(bytes); }

 private:
  bool fill(std::string& buffer) override {
    const size_t start = buffer.size();
    buffer.resize(start + block_bytes);
    ssize_t count = 0;
    do {
      count = ::read(file_.get(), &buffer[start], block_bytes);
    } while (count < 0 && errno == EINTR);
    if (count < 0) throw io::file_error(name(), "read", errno);
    buffer.resize(start + static_cast<size_t>(count));
    bytes_read_ += count;
    return count > 0;
  }

  io::Descriptor file_;
  int64_t& bytes_read_;
};

class MemoryStream final : public Stream {
 public:
  MemoryStream(std::string name, std::string_view bytes) : Stream(std::move(name)), bytes_(bytes) {}

 private:
  bool fill(std::string& buffer) override {
    buffer += bytes_;
    return !std::exchange(bytes_, {}).empty();
  }

  std::string bytes_;
};

class DecodedStream final : public TextStream {
 public:
  DecodedStream(std::unique_ptr<Stream> bytes, std::exception_ptr* truncation)
      : TextStream(bytes->name()),
        bytes_(std::move(bytes)),
        decoder_(bytes_->peek(4), name()),
        truncation_(truncation) {}

 private:
  bool fill(std::string& buffer) override {
    const std::string_view bytes = bytes_->peek();
    decoder_.decode(bytes, buffer);
    bytes_->skip(bytes.size());
    if (!bytes.empty()) return true;
    try {
      decoder_.finish();
    } catch (const Error&) {
      if (truncation_ == nullptr) throw;
      if (!*truncation_) *truncation_ = std::current_exception();
    }
    return false;
  }

  std::unique_ptr<Stream> bytes_;
  text::Decoder decoder_;
  std::exception_ptr* truncation_;
};

class InputStream final : public TextStream {
 public:
  explicit InputStream(const Input& input) : TextStream(input.name()), input_(input) {}

 private:
  bool fill(std::string& buffer) override { return input_.read(buffer, block_bytes); }

  Input input_;
};

}  // namespace

bool Stream::more() {
  if (ended_) return false;
  // Waiting until half of the buffer is consumed keeps the cost of moving the rest linear.
  if (2 * start_ >= buffer_.size()) {
    dropping();
    buffer_.erase(0, start_);
    dropped_ += std::exchange(start_, 0);
  }
  const size_t before = buffer_.size();
  while (!ended_ && buffer_.size() == before) ended_ = !fill(buffer_);
  return buffer_.size() > before;
}

std::unique_ptr<Stream> open_file(const std::filesystem::path& path, int64_t& bytes_read) {
  return std::make_unique<FileStream>(path, bytes_read);
}

std::unique_ptr<Stream> open_bytes(std::string name, std::string_view bytes) {
  return std::make_unique<MemoryStream>(std::move(name), bytes);
}

std::unique_ptr<TextStream> decode(std::unique_ptr<Stream> bytes, std::exception_ptr* truncation) {
  return std::make_unique<DecodedStream>(std::move(bytes), truncation);
}

std::unique_ptr<TextStream> open_input(const Input& input) { return std::make_unique<InputStream>(input); }

text::Place TextStream::place() {
  place_.advance(behind(offset() - place_offset_));
  place_offset_ = offset();
  return place_;
}

size_t TextStream::find(std::string_view needle, size_t from) {
  while (true) {
    const size_t found = view().find(needle, from);
    if (std::min(found, view().size()) > max_record_bytes) throw record_too_large(place().line);
    if (found != std::string_view::npos) return found;
    if (view().size() >= needle.size()) from = std::max(from, view().size() - needle.size() + 1);
    if (!more()) return std::string_view::npos;
  }
}

bool TextStream::skip_space() {
  for (std::string_view ahead = peek(); !ahead.empty(); ahead = peek()) {
    const std::string_view rest = text::trim_left(ahead);
    skip(ahead.size() - rest.size());
    if (rest.starts_with("\xEF\xBB\xBF")) {
      skip(3);
    } else if (!rest.empty()) {
      return true;
    }
  }
  return false;
}

Error TextStream::record_too_large(int64_t line) const {
  return error(line, "the record that starts here is larger than the limit of ", max_record_bytes >> 20,
               " MiB; is its end missing?");
}

}  // namespace m3d::documents
