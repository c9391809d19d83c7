#include <m3d/data/documents/reader.hpp>
#include <m3d/data/documents/records.hpp>

namespace m3d::documents {
namespace {

/// A batch holds about this much for each thread.
constexpr size_t batch_bytes_per_thread = size_t{1} << 20;

/// A record, or the error from reading it. Errors are thrown in order, so that the first in the input is the
/// one reported, whichever thread met one first.
struct Slot {
  Record record;
  std::exception_ptr error;
};

}  // namespace

/// Hands out one batch of records while the next waits. While the threads complete a batch's deferred rows,
/// one of them first reads and decompresses the batch after it.
class Reader::Batches {
 public:
  Batches(std::vector<InputFile> files, ReadOptions options, std::optional<Threads> threads)
      : records_(std::move(files), std::move(options)),
        threads_(threads),
        workers_(threads ? threads->count() : 1) {}

  bool next(Document& document) {
    while (position_ < current_.size() || advance()) {
      Slot& slot = current_[position_];
      if (slot.error) std::rethrow_exception(slot.error);
      ++position_;
      for (const Skip& skip : slot.record.skips) counts_.add(skip);
      if (slot.record.outcome == Record::Outcome::empty) ++counts_.empty;
      if (slot.record.outcome != Record::Outcome::document) continue;
      document = std::move(slot.record.document);
      if (!document.continues) ++counts_.documents;
      return true;
    }
    return false;
  }

  const Counts& counts() const { return counts_; }
  int64_t bytes_read() const { return records_.bytes_read(); }
  bool uses_threads() const { return has_deferred_; }

 private:
  /// Makes the next batch the current one. False if there is none.
  bool advance() {
    if (ahead_.empty()) read_ahead();
    current_.swap(ahead_);
    ahead_.clear();
    position_ = 0;
    has_deferred_ =
        std::ranges::any_of(current_, [](const Slot& slot) { return slot.record.deferred != nullptr; });
    if (has_deferred_) complete_deferred();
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
      bytes += sizeof(Slot) + slot.record.deferred_bytes + document.text.size() + document.title.size() +
               document.id.size();
      ahead_.push_back(std::move(slot));
    }
  }

  void complete_deferred() {
    std::atomic<size_t> taken = 0;
    const auto work = [&](int64_t task, int /*worker*/) {
      if (task == 0 && workers_ > 1) read_ahead();
      for (size_t index = taken++; index < current_.size(); index = taken++) {
        Slot& slot = current_[index];
        try {
          if (slot.record.deferred) std::exchange(slot.record.deferred, {})(slot.record);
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
  bool has_deferred_ = false;  ///< In the current batch.
};

Reader::Reader(std::vector<InputFile> files, ReadOptions options, std::optional<Threads> threads)
    : batches_(std::make_unique<Batches>(std::move(files), std::move(options), threads)) {}
Reader::~Reader() = default;

bool Reader::next(Document& document) { return batches_->next(document); }
const Counts& Reader::counts() const { return batches_->counts(); }
int64_t Reader::bytes_read() const { return batches_->bytes_read(); }
bool Reader::uses_threads() const { return batches_->uses_threads(); }

}  // namespace m3d::documents
