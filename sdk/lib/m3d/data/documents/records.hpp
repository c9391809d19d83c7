// The records of a list of files, one after another: opens each file's layers and picks its parser.
#pragma once

#include <m3d/data/documents/inputs.hpp>
#include <m3d/data/documents/members.hpp>
#include <m3d/data/documents/parser.hpp>
#include <vector>

namespace m3d::documents {

class Records {
 public:
  Records(std::vector<InputFile> files, ReadOptions options)
      : files_(std::move(files)), options_(std::move(options)) {}
  Records(const Records&) = delete;
  Records& operator=(const Records&) = delete;

  /// Fills a fresh record. False at the end. What it skips without a record, it counts.
  bool next(Record& record, Counts& counts);
  int64_t bytes_read() const { return bytes_read_; }

 private:
  struct OpenArchive {
    std::unique_ptr<Members> members;
    int depth;  ///< The layers around its members.
  };
  /// What is around a stream.
  struct Origin {
    int depth = 0;  ///< The layers of compression and archives.
    bool named = false;
    bool decompressed = false;
  };

  /// Opens the next member or file, which may give a parser, an archive or nothing. False at the end.
  bool open_next(Counts& counts);
  void open(std::unique_ptr<Stream> bytes, Origin origin, Counts& counts);
  /// The plugin that the options name, or that claims a file by its name or first bytes. May be null.
  const FormatPlugin* plugin_for(const std::string& name, std::string_view head) const;
  /// These two start on `stream_`.
  void start_plugin(const FormatPlugin& plugin, Counts& counts);
  void start_text(TextStream& text, Origin origin, Counts& counts);
  std::exception_ptr* allowed_truncation() { return options_.partial ? &truncation_ : nullptr; }

  std::vector<InputFile> files_;
  ReadOptions options_;
  size_t next_file_ = 0;
  int64_t bytes_read_ = 0;
  std::exception_ptr truncation_;      ///< It is thrown at the file's end, unless the format accepts it.
  std::vector<OpenArchive> archives_;  ///< Each is a member of the one before.
  std::unique_ptr<Stream> stream_;
  std::unique_ptr<Parser> parser_;
  bool accepts_partial_ = false;
};

}  // namespace m3d::documents
