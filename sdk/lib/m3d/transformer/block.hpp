/// @file
/// The layers of a transformer block.
#pragma once

#include <m3d/dropout.hpp>
#include <m3d/layer.hpp>

namespace m3d::transformer {

/// A block derives from this, and arranges the layers in its `build`, as plugins/layer/blocks does.
struct BlockParts {
  /// Creates the layers that the model's options pick. The MLP gets `mlp_arguments`.
  explicit BlockParts(const Context& context, Attributes mlp_arguments = {})
      : attention_norm(normalizer(context, "attention_norm", context["hidden"].integer())),
        attention(context, "attention", "attention"),
        attention_dropout(context, "attention_output_dropout", context["hidden_dropout"].number()),
        mlp_norm(normalizer(context, "mlp_norm", context["hidden"].integer())),
        mlp(context, "mlp", "mlp", mlp_arguments),
        mlp_dropout(context, "mlp_output_dropout", context["hidden_dropout"].number()) {}

  Layer attention_norm;       ///< The model's normalizer.
  Layer attention;            ///< The slot `attention`.
  Dropout attention_dropout;  ///< For attention's output, at `hidden_dropout`.
  Layer mlp_norm;             ///< The model's normalizer.
  Layer mlp;                  ///< The slot `mlp`.
  Dropout mlp_dropout;        ///< For the MLP's output, at `hidden_dropout`.
};

}  // namespace m3d::transformer
