#include "core/train/data_loader.hpp"

#include <cmath>

namespace m3d::core {
namespace {

/// Serves one call of m3d_dataset::tell or seek.
struct Cursor {
  int64_t& operator[](uint64_t key) {
    const int use = ++uses[key];
    return counts[use == 1 ? fmt::format("{:016x}", key) : fmt::format("{:016x}-{}", key, use)];
  }

  SourceCounts& counts;
  std::map<uint64_t, int> uses;
  m3d_cursor raw{sizeof(m3d_cursor), this, [](const m3d_cursor* cursor, uint64_t key) noexcept {
                   return &(*static_cast<Cursor*>(cursor->host))[key];
                 }};
};

}  // namespace

void DataLoader::fetch() {
  const m3d_data_request request{sizeof(m3d_data_request),
                                 setup_.tokenizer ? setup_.tokenizer->instance() : m3d_instance{},
                                 setup_.vocab(), options_.run.seed};
  setup_.dataset->call(&m3d_dataset::prepare, &request, &fingerprint_);
  setup_.set_data_fingerprint(fingerprint_);
}

void DataLoader::prepare() {
  fetch();
  setup_.dataset->call(&m3d_dataset::open, M3D_SPLIT_TRAIN, &epoch_);
  measure({});
  open_validation();
}

void DataLoader::measure(const Position& position) {
  if (options_.train.tokens) setup_.set_steps_by_tokens(position.step, position.tokens);
  if (const Field<double>& epochs = options_.train.epochs) {
    const double left =
        epochs.value * static_cast<double>(epoch_) - static_cast<double>(position.samples + shift_);
    const double steps = std::ceil(left / static_cast<double>(options_.train.batch));
    setup_.set_steps(position.step + static_cast<int64_t>(std::clamp(steps, 0.0, 1e12)));
  }
}

void DataLoader::open_validation() {
  const Field<int64_t>& every = options_.eval.every;
  if (every.value == 0) return;
  if (const auto reason =
          setup_.dataset->declines(&m3d_dataset::open, M3D_SPLIT_VALID, &validation_samples_)) {
    if (every.given())
      throw bad_input("{} asks for validation, but {}; set it to 0, or give validation a share",
                      every.setting->where(), *reason);
    setup_.host.messages().note(fmt::format("no validation: {}", *reason));
    validation_samples_ = 0;
  }
  validation_samples_ = std::min(validation_samples_, options_.eval.batches * options_.train.batch);
}

void DataLoader::resume(const Position& position, SourceCounts counts) {
  Cursor cursor{counts_ = std::move(counts)};
  int64_t index = 0;
  if (setup_.dataset->table<m3d_dataset>().seek != nullptr) {
    setup_.dataset->call(&m3d_dataset::seek, &cursor.raw, &index);
  } else if ((index = cursor[fingerprint_]) == 0) {
    setup_.host.messages().note("the data is new to the run, so it starts from the first sample");
  }
  shift_ = index - position.samples;
  measure(position);
}

void DataLoader::announce(const Position& position) const {
  const int64_t steps = std::max<int64_t>(setup_.steps() - position.step, 0);
  setup_.dataset->call(&m3d_dataset::announce, position.samples + shift_ + steps * options_.train.batch);
}

SourceCounts DataLoader::counts_at(const Position& position) {
  Cursor cursor{counts_};
  if (setup_.dataset->table<m3d_dataset>().tell != nullptr) {
    setup_.dataset->call(&m3d_dataset::tell, position.samples + shift_, &cursor.raw);
  } else {
    cursor[fingerprint_] = position.samples + shift_;
  }
  return counts_;
}

}  // namespace m3d::core
