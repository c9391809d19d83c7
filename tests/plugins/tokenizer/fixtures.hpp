// Small tokenizers and awkward texts from cases.json, and what Transformers and `tokenizers` make of
// them, from expected.json. tools/tokenizers/compare.py writes that file.
#pragma once

#include <array>
#include <m3d/tokenizer.hpp>
#include <vector>

#include "tests/support/files.hpp"
#include "tests/support/host.hpp"

namespace m3d::test {

using Ids = std::vector<int32_t>;

/// The tokenizer that a `[tokenizer]` section picks.
class Loaded {
 public:
  explicit Loaded(const std::filesystem::path& path, const std::string& more_options = "");

  const Tokenizer* operator->() const { return &tokenizer_; }
  Ids encode(std::string_view text) const;
  std::string decode(const Ids& ids) const;
  std::string notes() const { return host_.notes(); }

 private:
  TestHost host_;
  Tokenizer tokenizer_;
};

/// The message of the bad-input error that loading gives, or "accepted".
std::string refusal(const std::filesystem::path& path, const std::string& more_options = "");

/// The number of ids and their CRC-32.
using Digest = std::array<uint64_t, 2>;
Digest digest_of(const Ids& ids);
Digest expected_digest(const std::string& key);

std::vector<std::string> variant_names();
/// A variant's tokenizer.json, after a JSON merge patch.
std::string variant_json(const std::string& name, const std::string& patch = "{}",
                         bool merges_as_pairs = false);

bool variant_has_cuts(const std::string& name);

/// What Transformers makes of a folder. An id is -1 where it has no such token.
struct FolderFacts {
  Digest ids;  ///< Of the random texts.
  Ids start;
  int32_t count;
  int32_t end;
  int32_t padding;
};
std::vector<std::string> folder_names();
/// Writes a tokenizer with its settings into `folder`/source. Those named "model_..." need the test data.
FolderFacts write_folder(const std::string& name, TempDir& folder);

/// The ids of each text, and -1 after it.
Ids encode_all(const Loaded& tokenizer, const std::vector<std::string>& texts);
std::vector<std::string> random_texts();
std::string every_character();

}  // namespace m3d::test
