#include <m3d/data/document_dataset.hpp>

/// Generates documents such as "7 + 0 = 7. 7 + 1 = 8. ...". m3d tokenizes, caches, splits, shuffles and packs
/// them.
class Sums {
 public:
  explicit Sums(const m3d::Context& context) : limit_(context["limit"].integer()) {}

  /// The cache's key: all that decides the documents.
  std::string key() const { return m3d::concat("limit ", limit_); }

  bool next(std::string& text) {
    if (first_ == limit_) return false;
    for (int64_t second = 0; second < limit_; ++second)
      text += m3d::concat(second > 0 ? " " : "", first_, " + ", second, " = ", first_ + second, ".");
    ++first_;
    return true;
  }

 private:
  int64_t limit_;
  int64_t first_ = 0;
};

M3D_DATASET("sums", m3d::corpus::DatasetOf<Sums>);
