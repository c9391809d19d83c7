// The parts that every kind of block has. The kinds differ in how they arrange them.
#pragma once

#include <m3d/dropout.hpp>
#include <m3d/layer.hpp>

namespace m3d::transformer {

struct BlockParts {
  explicit BlockParts(const Context& context, Attributes mlp_arguments = {})
      : attention_norm(normalizer(context, "attention_norm", context["hidden"].integer())),
        attention(context, "attention", "attention"),
        attention_dropout(context, "attention_output_dropout", context["hidden_dropout"].number()),
        mlp_norm(normalizer(context, "mlp_norm", context["hidden"].integer())),
        mlp(context, "mlp", "mlp", mlp_arguments),
        mlp_dropout(context, "mlp_output_dropout", context["hidden_dropout"].number()) {}

  Layer attention_norm;
  Layer attention;
  Dropout attention_dropout;
  Layer mlp_norm;
  Layer mlp;
  Dropout mlp_dropout;
};

}  // namespace m3d::transformer
