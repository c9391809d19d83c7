/// @file
/// A tokenizer.
#ifndef M3D_TOKENIZER_H
#define M3D_TOKENIZER_H

#include <m3d/plugin.h>

/// A vocabulary's size and special ids. An id is -1 where there is no such token.
typedef struct m3d_vocabulary {
  uint64_t size;            ///< Set by the caller.
  uint64_t fingerprint;     ///< Changes whenever any text's ids could.
  int32_t count;            ///< One more than the highest id.
  int32_t end_of_document;  ///< Such as GPT-2's `<|endoftext|>`.
  int32_t padding;          ///< BERT's [PAD].
  int32_t classification;   ///< BERT's [CLS].
  int32_t separator;        ///< BERT's [SEP].
  int32_t mask;             ///< BERT's [MASK].
  /// Since ABI 1.1: how many entries of `start` are used.
  uint32_t start_count;
  /// What goes before a text when the model is served, such as Llama's `<s>`.
  int32_t start[7];
} m3d_vocabulary;

/// Receives a result in chunks, as ids or as bytes. This struct never grows.
typedef struct m3d_output {
  void* context;  ///< The caller's own, to be passed to `append`.
  /// Takes `count` more elements. Any status but M3D_OK ends the call with that status.
  m3d_status (*append)(void* context, const void* elements, uint64_t count);
} m3d_output;

/// Flags of m3d_tokenizer_export. Since ABI 1.1.
enum {
  /// The model is an encoder such as BERT: it takes token types, and its inputs have [CLS], [SEP] and [MASK].
  M3D_EXPORT_FOR_ENCODER = 1,
  /// The model was trained without m3d_vocabulary::start, so the exported tokenizer must not add those.
  M3D_EXPORT_NO_START_TOKENS = 2
};

/// A request of `m3d export` for a tokenizer's files. Since ABI 1.1.
typedef struct m3d_tokenizer_export {
  uint64_t size;  ///< Set by the caller.
  void* host;     ///< The caller's own.
  /// Copies one file. Its name is tokenizer.json, tokenizer_config.json, special_tokens_map.json,
  /// added_tokens.json, chat_template.jinja, vocab.json, merges.txt, vocab.txt, tokenizer.model or
  /// spiece.model.
  m3d_status (*write)(const struct m3d_tokenizer_export* request, const char* name, const char* contents,
                      uint64_t bytes, const m3d_sink* sink);
  uint64_t flags;  ///< M3D_EXPORT_FOR_ENCODER and the like.
  int32_t
      beginning;    ///< The tokenizer sets it to the id of its files' `bos_token`. It starts as -1, for none.
  int32_t padding;  ///< The same for their `pad_token`.
} m3d_tokenizer_export;

/// The versioned name of m3d_tokenizer.
#define M3D_TOKENIZER_KIND "m3d.tokenizer/1"

/// A tokenizer. `create` loads its files.
typedef struct m3d_tokenizer {
  M3D_COMPONENT_MEMBERS;
  /// Fills in the vocabulary. Its `count` is the default of `model.vocab`.
  m3d_status (*describe)(void* self, m3d_vocabulary* vocabulary, const m3d_sink* sink);
  /// [any thread] Appends the int32 ids of valid UTF-8 text. It adds no special tokens.
  m3d_status (*encode)(void* self, const char* text, uint64_t bytes, const m3d_output* ids,
                       const m3d_sink* sink);
  /// [any thread] Appends the bytes of the ids, which may end inside a character.
  m3d_status (*decode)(void* self, const int32_t* ids, uint64_t count, const m3d_output* bytes,
                       const m3d_sink* sink);
  /// [any thread] 1 if the token continues a word, as WordPiece's "##ing" does.
  uint32_t (*continues_word)(void* self, int32_t id);
  /// [any thread] The last offset at which the tokenizer is sure that the text can be cut, whatever
  /// follows it, such that the ids of the two parts are the ids of the whole. 0 if there is none. With
  /// it, a huge document is encoded in chunks, in parallel and in bounded memory.
  uint64_t (*last_cut)(void* self, const char* text, uint64_t bytes);

  /// [any thread] Since ABI 1.1, and may be NULL: `encode`, which also gives the number of bytes that the
  /// vocabulary cannot spell, and that were dropped or became an unknown token.
  m3d_status (*encode_checked)(void* self, const char* text, uint64_t bytes, const m3d_output* ids,
                               uint64_t* unknown_bytes, const m3d_sink* sink);
  /// Since ABI 1.1, and may be NULL or decline: writes files from which Transformers' AutoTokenizer gives the
  /// same ids. Without it, a run that used this tokenizer cannot be exported.
  m3d_status (*export_files)(void* self, m3d_tokenizer_export* request, const m3d_sink* sink);
} m3d_tokenizer;

#endif
