#include <m3d/format.hpp>

/// Text in which each paragraph is a document. m3d has opened any compression or archive and decoded the
/// text. It goes on to tokenize, cache and pack the column that `data.key` names.
class Paragraphs {
 public:
  explicit Paragraphs(const m3d::Input& input) : input_(input) {}

  std::vector<std::string> columns() const { return {"text"}; }

  /// Returns the line on which the row starts, or 0 at the end. For damage, throw input_.error(line, ...).
  int64_t next(const m3d::Row& row) {
    std::string paragraph;
    int64_t first_line = 0;
    for (std::string line; read_line(line) && (!line.empty() || paragraph.empty());) {
      if (line.empty()) continue;
      if (paragraph.empty()) first_line = lines_;
      paragraph += line + "\n";
    }
    row.text(0, paragraph);
    return first_line;
  }

 private:
  /// Holds only a block of the file at a time.
  bool read_line(std::string& line) {
    line.clear();
    while (true) {
      const std::size_t end = block_.find('\n', start_);
      line.append(block_, start_, end - start_);
      start_ = end != std::string::npos ? end + 1 : 0;
      if (end != std::string::npos) break;
      block_.clear();
      if (input_.read(block_)) continue;
      if (line.empty()) return false;
      break;
    }
    ++lines_;
    return true;
  }

  m3d::Input input_;
  std::string block_;
  std::size_t start_ = 0;  ///< Of the next line in the block.
  int64_t lines_ = 0;
};

M3D_FORMAT("@NAME@", Paragraphs);
