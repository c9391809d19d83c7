#include <m3d/data/documents/reader.hpp>
#include <m3d/data/documents/records.hpp>

namespace m3d::documents {
namespace {

/// A batch holds about this much for each thread.
constexpr size_t batch_bytes_per_thread = size_t{1} << 20;

/// A record, or the error that stands in its place. Errors wait their turn, so that the first in the
/// input is the one reported, whichever thread met one first.
struct Slot {
  Record record;
  PageKind kind = PageKind::article;
  std::exception_ptr error;
};

}  // namespace

/// Hands out one batch of records while the next waits. As threads clean a batch's pages, one of them
/// first reads and decompresses the batch after it.
class Reader::Walk {
 public:
  Walk(std::vector<InputFile> files, ReadOptions options, std::optional<Threads> threads)
      : records_(std::move(files), std::move(options)),
        threads_(threads),
        workers_(threads ? threads->count() : 1) {}

  bool next(Document& document) {
    while (position_ < current_.size() || advance()) {
      Slot& slot = current_[position_];
      if (slot.error) std::rethrow_exception(slot.error);
      ++position_;
      counts_.dropped += slot.record.dropped;
      if (slot.kind == PageKind::redirect) ++counts_.redirects;
      if (slot.kind == PageKind::other_namespace) ++counts_.other_namespaces;
      if (slot.kind == PageKind::without_prose) ++counts_.without_prose;
      if (slot.kind != PageKind::article) continue;
      document = std::move(slot.record.document);
      if (!document.continues) ++counts_.documents;
      return true;
    }
    return false;
  }

  const Counts& counts() const { return counts_; }
  int64_t bytes_read() const { return records_.bytes_read(); }

 private:
  /// Makes the next batch the current one. False if there is none.
  bool advance() {
    if (ahead_.empty()) read_ahead();
    current_.swap(ahead_);
    ahead_.clear();
    position_ = 0;
    const auto is_page = [](const Slot& slot) { return slot.record.site != nullptr; };
    if (std::any_of(current_.begin(), current_.end(), is_page)) clean_pages();
    return !current_.empty();
  }

  void read_ahead() {
    for (size_t bytes = 0; !ended_ && bytes < batch_bytes_per_thread * static_cast<size_t>(workers_);) {
      Slot slot;
      try {
        ended_ = !records_.next(slot.record, counts_);
        if (ended_) return;
      } catch (...) {
        slot = {.error = std::current_exception()};
        ended_ = true;
      }
      const Document& document = slot.record.document;
      bytes += sizeof(Slot) + document.text.size() + document.title.size() + document.id.size();
      ahead_.push_back(std::move(slot));
    }
  }

  void clean_pages() {
    std::atomic<size_t> taken = 0;
    const auto work = [&](int64_t task, int /*worker*/) {
      if (task == 0 && workers_ > 1) read_ahead();
      for (size_t index = taken++; index < current_.size(); index = taken++) {
        Slot& slot = current_[index];
        try {
          if (slot.record.site) slot.kind = extract_article(slot.record);
        } catch (...) {
          slot.error = std::current_exception();
        }
      }
    };
    if (threads_) {
      threads_->parallel_for(workers_, work);
    } else {
      work(0, 0);
    }
  }

  Records records_;
  std::optional<Threads> threads_;
  int workers_;
  Counts counts_;
  std::vector<Slot> current_;
  std::vector<Slot> ahead_;
  size_t position_ = 0;
  bool ended_ = false;
};

Reader::Reader(std::vector<InputFile> files, ReadOptions options, std::optional<Threads> threads)
    : walk_(std::make_unique<Walk>(std::move(files), std::move(options), threads)) {}
Reader::~Reader() = default;

bool Reader::next(Document& document) { return walk_->next(document); }
const Counts& Reader::counts() const { return walk_->counts(); }
int64_t Reader::bytes_read() const { return walk_->bytes_read(); }

}  // namespace m3d::documents
