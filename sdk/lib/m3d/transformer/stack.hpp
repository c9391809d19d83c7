// What GPT and BERT share: the token embedding, the blocks and the output embedding.
#pragma once

#include <m3d/dropout.hpp>
#include <m3d/layer.hpp>
#include <m3d/position.hpp>

namespace m3d::transformer {

/// A trained table of `entries` vectors, each as wide as the model.
Parameter embedding_table(const Context& context, const char* name, int64_t entries, Split split = {});

/// The table's rows for these ids. Messages and profiles show the work as the layer `path`.
Value look_up(const Graph& graph, const char* path, const Parameter& table, Value ids);

/// True if the model's kind of block ends in a norm, so that the model needs none after the last.
bool block_ends_in_norm(const Context& context);

class Stack {
 public:
  /// Reads the model's options, and reports all sizes that do not fit together.
  explicit Stack(const Context& context);

  /// [batch, seq] token ids to their embeddings, with their positions encoded.
  Value embed(const Graph& graph, Value tokens) const;
  /// Embeddings to final states, both [batch, seq, hidden]. It publishes M3D_OUTPUT_EMBEDDING.
  Value transform(const Graph& graph, Value x) const;

 private:
  struct Heads {
    explicit Heads(const Context& context);
    int64_t kv_heads;
    int64_t size;
  };

  Heads heads_;
  Position position_;
  Parameter token_embedding_;
  Dropout dropout_;
  std::vector<Layer> blocks_;
  Layer final_norm_;
  Parameter output_embedding_;
};

}  // namespace m3d::transformer
