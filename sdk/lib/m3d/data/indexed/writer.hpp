// Writes a .bin and .idx pair as Megatron does, byte for byte.
#pragma once

#include <m3d/data/indexed/index.hpp>
#include <m3d/support/io/file.hpp>
#include <span>

namespace m3d::indexed {

/// Writes a pair in flat memory: the index's arrays wait in scratch files. Nothing appears, and an
/// older pair stays, until commit().
class Writer {
 public:
  Writer(const std::string& prefix, TokenType type);

  /// Adds ids, which the type must hold, to the open sequence.
  void append(std::span<const int32_t> ids);
  /// Closes the open sequence, even if it is empty. One too long for the format becomes several.
  void end_sequence();
  /// Closes a document of the sequences that were closed since the last one.
  void end_document();
  void commit();

  int64_t tokens() const { return tokens_; }
  /// A line for the user, which names the files and counts what they hold.
  std::string report() const;
  /// The tokens in the open sequence.
  int64_t open_tokens() const { return tokens_ - closed_tokens_; }

 private:
  template <class T>
  void append_as(std::span<const int32_t> ids);

  std::string prefix_;
  TokenType type_;
  io::AtomicFile bin_;
  io::AtomicFile lengths_;
  io::AtomicFile offsets_;
  io::AtomicFile boundaries_;
  std::string narrowed_;
  int64_t tokens_ = 0;
  int64_t closed_tokens_ = 0;
  int64_t sequences_ = 0;
  int64_t documents_ = 0;
};

}  // namespace m3d::indexed
