// Looks characters up in the generated tables.
#include "text/characters.hpp"

#include <algorithm>
#include <m3d/support/text/utf8.hpp>

namespace m3d::tokenizer {
namespace {

/// The lowercase form of first, first + stride, ... last lies `shift` away.
struct CaseRun {
  char32_t first;
  char32_t last;
  char32_t stride;
  int32_t shift;
};

// An entry of property_runs is a code point, then 12 bits of properties that hold until the next.
constexpr int property_bits = 12;
constexpr uint64_t property_mask = (1U << property_bits) - 1;
#include "text/character_tables.inc"

}  // namespace

Characters::Characters() {
  for (const uint64_t* run = property_runs; (*run >> property_bits) < basic_.size(); ++run) {
    const uint64_t end = std::min<uint64_t>(run[1] >> property_bits, basic_.size());
    std::fill(basic_.begin() + (*run >> property_bits), basic_.begin() + end, *run & property_mask);
  }
  for (const CaseRun& run : lowercase_runs) {
    for (char32_t code = run.first; code <= run.last && code < basic_.size(); code += run.stride) {
      basic_[code] |= property::uppercase;
    }
  }
}

Properties Characters::search(char32_t code) {
  const uint64_t key = uint64_t{code} << property_bits | property_mask;
  const uint64_t run = *(std::upper_bound(std::begin(property_runs), std::end(property_runs), key) - 1);
  return static_cast<Properties>((run & property_mask) |
                                 (to_lowercase(code) != code ? property::uppercase : 0));
}

const Characters& characters() {
  static const Characters table;
  return table;
}

char32_t to_lowercase(char32_t code) {
  const CaseRun* run = std::partition_point(std::begin(lowercase_runs), std::end(lowercase_runs),
                                            [code](const CaseRun& each) { return each.last < code; });
  if (run == std::end(lowercase_runs) || code < run->first || (code - run->first) % run->stride != 0) {
    return code;
  }
  return static_cast<char32_t>(static_cast<int32_t>(code) + run->shift);
}

char32_t character_at(std::string_view text, std::size_t position) {
  position = text::character_start(text, position);
  return text::next_code_point(text, position);
}

bool is_one_character(std::string_view text) {
  return !text.empty() && text::character_start(text, text.size() - 1) == 0;
}

std::string_view trim_start(std::string_view text) {
  std::size_t begin = 0;
  while (begin < text.size() && characters().has(character_at(text, begin), property::space)) ++begin;
  return text.substr(begin);
}

std::string_view trim_end(std::string_view text) {
  while (!text.empty() && characters().has(character_at(text, text.size() - 1), property::space)) {
    text = text.substr(0, text::character_start(text, text.size() - 1));
  }
  return text;
}

}  // namespace m3d::tokenizer
