// Each family's table of config keys and tensor names, and the mappings of parameters that follow from it.
#include "families/family.hpp"

namespace m3d::huggingface {
namespace {

Family gpt2() {
  return {"GPT-2",
          "gpt2",
          "GPT2LMHeadModel",
          "transformer.",
          R"({"type": "gpt", "block": {"type": "pre_ln"}, "normalizer": {"type": "layernorm"},
              "position": {"type": "learned"}})",
          R"({"scale_attn_weights": true, "scale_attn_by_inverse_layer_idx": false})",
          "activation_function",
          "gelu_new",
          false,
          Family::concatenated,
          {{"vocab_size", "/vocab", "50257"},
           {"n_positions", "/max_positions", "1024"},
           {"n_embd", "/hidden", "768"},
           {"n_layer", "/layers", "12"},
           {"n_head", "/heads", "12"},
           {"n_inner", "/ffn_hidden", "null"},
           {"resid_pdrop", "/hidden_dropout", "0.1"},
           {"attn_pdrop", "/attention_dropout", "0.1"},
           {"layer_norm_epsilon", "/normalizer/eps", "1e-5"},
           {"initializer_range", "/init_std", "0.02"},
           {"tie_word_embeddings", "/tie_embeddings", "true"}},
          {{"token_embedding", "@wte.weight", Family::embedding},
           {"position.weight", "@wpe.weight", Family::embedding},
           {"blocks.#.attention_norm", "@h.#.ln_1", Family::norm},
           {"blocks.#.attention.query", "@h.#.attn.c_attn", Family::transposed_linear},
           {"blocks.#.attention.key", "@h.#.attn.c_attn", Family::transposed_linear},
           {"blocks.#.attention.value", "@h.#.attn.c_attn", Family::transposed_linear},
           {"blocks.#.attention.output", "@h.#.attn.c_proj", Family::transposed_linear},
           {"blocks.#.mlp_norm", "@h.#.ln_2", Family::norm},
           {"blocks.#.mlp.up", "@h.#.mlp.c_fc", Family::transposed_linear},
           {"blocks.#.mlp.down", "@h.#.mlp.c_proj", Family::transposed_linear},
           {"final_norm", "@ln_f", Family::norm},
           {"output_embedding", "lm_head.weight", Family::embedding}}};
}

Family gpt_neox() {
  return {"GPT-NeoX",
          "gpt_neox",
          "GPTNeoXForCausalLM",
          "gpt_neox.",
          R"({"type": "gpt", "normalizer": {"type": "layernorm"},
              "position": {"type": "rope", "interleaved": false}})",
          "{}",
          "hidden_act",
          "gelu",
          false,
          Family::interleaved_by_head,
          {{"vocab_size", "/vocab", "50432"},
           {"max_position_embeddings", "/max_positions", "2048"},
           {"hidden_size", "/hidden", "6144"},
           {"num_hidden_layers", "/layers", "44"},
           {"num_attention_heads", "/heads", "64"},
           {"intermediate_size", "/ffn_hidden", "24576"},
           {"hidden_dropout", "/hidden_dropout", "0.0"},
           {"attention_dropout", "/attention_dropout", "0.0"},
           {"layer_norm_eps", "/normalizer/eps", "1e-5"},
           {"rotary_emb_base", "/position/base", "10000.0"},
           {"rotary_pct", "/position/fraction", "0.25"},
           {"attention_bias", "/bias/qkv", "true"},
           {"attention_bias", "/bias/output", "true"},
           {"initializer_range", "/init_std", "0.02"},
           {"tie_word_embeddings", "/tie_embeddings", "false"}},
          {{"token_embedding", "@embed_in.weight", Family::embedding},
           {"blocks.#.attention_norm", "@layers.#.input_layernorm", Family::norm},
           {"blocks.#.attention.query", "@layers.#.attention.query_key_value", Family::linear},
           {"blocks.#.attention.key", "@layers.#.attention.query_key_value", Family::linear},
           {"blocks.#.attention.value", "@layers.#.attention.query_key_value", Family::linear},
           {"blocks.#.attention.output", "@layers.#.attention.dense", Family::linear},
           {"blocks.#.mlp_norm", "@layers.#.post_attention_layernorm", Family::norm},
           {"blocks.#.mlp.up", "@layers.#.mlp.dense_h_to_4h", Family::linear},
           {"blocks.#.mlp.down", "@layers.#.mlp.dense_4h_to_h", Family::linear},
           {"final_norm", "@final_layer_norm", Family::norm},
           {"output_embedding", "embed_out.weight", Family::embedding}}};
}

Family llama() {
  return {"Llama",
          "llama",
          "LlamaForCausalLM",
          "model.",
          R"({"type": "gpt", "block": {"type": "pre_ln"}, "normalizer": {"type": "rmsnorm"},
              "position": {"type": "rope", "interleaved": false, "fraction": 1.0}, "bias": {"norm": false}})",
          R"({"partial_rotary_factor": 1.0, "rope_interleaved": false})",
          "hidden_act",
          "silu",
          true,
          Family::separate,
          {{"vocab_size", "/vocab", "32000"},
           {"max_position_embeddings", "/max_positions", "2048"},
           {"hidden_size", "/hidden", "4096"},
           {"num_hidden_layers", "/layers", "32"},
           {"num_attention_heads", "/heads", "32"},
           {"num_key_value_heads", "/kv_heads", "null"},
           {"head_dim", "/head_size", "null"},
           {"intermediate_size", "/ffn_hidden", "11008"},
           {"attention_dropout", "/attention_dropout", "0.0"},
           {"rms_norm_eps", "/normalizer/eps", "1e-6"},
           {"rope_theta", "/position/base", "10000.0"},
           {"attention_bias", "/bias/qkv", "false"},
           {"attention_bias", "/bias/output", "false"},
           {"mlp_bias", "/bias/mlp", "false"},
           {"initializer_range", "/init_std", "0.02"},
           {"tie_word_embeddings", "/tie_embeddings", "false"}},
          {{"token_embedding", "@embed_tokens.weight", Family::embedding},
           {"blocks.#.attention_norm", "@layers.#.input_layernorm", Family::norm},
           {"blocks.#.attention.query", "@layers.#.self_attn.q_proj", Family::linear},
           {"blocks.#.attention.key", "@layers.#.self_attn.k_proj", Family::linear},
           {"blocks.#.attention.value", "@layers.#.self_attn.v_proj", Family::linear},
           {"blocks.#.attention.output", "@layers.#.self_attn.o_proj", Family::linear},
           {"blocks.#.mlp_norm", "@layers.#.post_attention_layernorm", Family::norm},
           {"blocks.#.mlp.gate", "@layers.#.mlp.gate_proj", Family::linear},
           {"blocks.#.mlp.up", "@layers.#.mlp.up_proj", Family::linear},
           {"blocks.#.mlp.down", "@layers.#.mlp.down_proj", Family::linear},
           {"final_norm", "@norm", Family::norm},
           {"output_embedding", "lm_head.weight", Family::embedding}}};
}

Family bert() {
  return {"BERT",
          "bert",
          "BertForPreTraining",
          "bert.",
          R"({"type": "bert", "block": {"type": "post_ln"}, "normalizer": {"type": "layernorm"},
              "position": {"type": "learned"}, "embedding_norm": true})",
          R"({"position_embedding_type": "absolute", "is_decoder": false})",
          "hidden_act",
          "gelu",
          false,
          Family::separate,
          {{"vocab_size", "/vocab", "30522"},
           {"max_position_embeddings", "/max_positions", "512"},
           {"hidden_size", "/hidden", "768"},
           {"num_hidden_layers", "/layers", "12"},
           {"num_attention_heads", "/heads", "12"},
           {"intermediate_size", "/ffn_hidden", "3072"},
           {"type_vocab_size", "/token_types", "2"},
           {"hidden_dropout_prob", "/hidden_dropout", "0.1"},
           {"attention_probs_dropout_prob", "/attention_dropout", "0.1"},
           {"layer_norm_eps", "/normalizer/eps", "1e-12"},
           {"initializer_range", "/init_std", "0.02"},
           {"tie_word_embeddings", "/tie_embeddings", "true"}},
          {{"token_embedding", "@embeddings.word_embeddings.weight", Family::embedding},
           {"position.weight", "@embeddings.position_embeddings.weight", Family::embedding},
           {"type_embedding", "@embeddings.token_type_embeddings.weight", Family::embedding},
           {"embedding_norm", "@embeddings.LayerNorm", Family::norm},
           {"blocks.#.attention.query", "@encoder.layer.#.attention.self.query", Family::linear},
           {"blocks.#.attention.key", "@encoder.layer.#.attention.self.key", Family::linear},
           {"blocks.#.attention.value", "@encoder.layer.#.attention.self.value", Family::linear},
           {"blocks.#.attention.output", "@encoder.layer.#.attention.output.dense", Family::linear},
           {"blocks.#.attention_norm", "@encoder.layer.#.attention.output.LayerNorm", Family::norm},
           {"blocks.#.mlp.up", "@encoder.layer.#.intermediate.dense", Family::linear},
           {"blocks.#.mlp.down", "@encoder.layer.#.output.dense", Family::linear},
           {"blocks.#.mlp_norm", "@encoder.layer.#.output.LayerNorm", Family::norm},
           {"pooler", "@pooler.dense", Family::linear},
           {"head.dense", "cls.predictions.transform.dense", Family::linear},
           {"head.norm", "cls.predictions.transform.LayerNorm", Family::norm},
           {"head.bias", "cls.predictions.bias", Family::bias},
           {"head.sentence", "cls.seq_relationship", Family::linear},
           {"head.score", "classifier", Family::linear},
           {"output_embedding", "cls.predictions.decoder.weight", Family::embedding}}};
}

/// What m3d's layers declare at a path.
struct Declared {
  Shape shape;
  const char* bias_flag = "mlp";
  int64_t qkv_index = -1;  ///< 0, 1 and 2 for queries, keys and values.
};

Declared declared(std::string_view path, Family::Kind kind, const Json& model) {
  const auto size = [&](const char* key) { return model.at(key).get<int64_t>(); };
  const int64_t hidden = size("hidden");
  if (kind == Family::norm) return {{hidden}, "norm"};
  if (kind == Family::bias) return {{size("vocab")}};
  if (path == "position.weight") return {{size("max_positions"), hidden}};
  if (path == "type_embedding") return {{size("token_types"), hidden}};
  if (kind == Family::embedding) return {{size("vocab"), hidden}};
  if (path.ends_with(".query")) return {{size("heads") * size("head_size"), hidden}, "qkv", 0};
  if (path.ends_with(".key")) return {{size("kv_heads") * size("head_size"), hidden}, "qkv", 1};
  if (path.ends_with(".value")) return {{size("kv_heads") * size("head_size"), hidden}, "qkv", 2};
  if (path.ends_with(".output")) return {{hidden, size("heads") * size("head_size")}, "output"};
  if (path.ends_with(".gate") || path.ends_with(".up")) return {{size("ffn_hidden"), hidden}};
  if (path.ends_with(".down")) return {{hidden, size("ffn_hidden")}};
  if (path == "head.score") return {{1, hidden}};
  return {{path == "head.sentence" ? 2 : hidden, hidden}};
}

std::string expanded_path(std::string_view pattern, const Family& family, int64_t block) {
  std::string path;
  for (const char c : pattern)
    path += c == '#' ? concat(block) : c == '@' ? concat(family.prefix) : concat(c);
  return path;
}

void add_mappings(const HubModel& source, const Family::Module& module, int64_t block,
                  std::vector<Mapping>& mappings) {
  const Family& family = *source.family;
  const Declared facts = declared(module.m3d_name, module.kind, source.model);
  Mapping mapping{expanded_path(module.m3d_name, family, block), expanded_path(module.hf_name, family, block),
                  facts.shape};
  if (module.kind == Family::embedding || module.kind == Family::bias) return mappings.push_back(mapping);
  mapping.of_linear_slot =
      module.kind != Family::norm && mapping.m3d_name != "head.score" && mapping.m3d_name != "head.sentence";
  if (facts.qkv_index >= 0 && family.qkv_layout != Family::separate) {
    mapping.parts = 3;
    mapping.part = facts.qkv_index;
    mapping.chunk_rows = family.qkv_layout == Family::interleaved_by_head
                             ? source.model.at("head_size").get<int64_t>()
                             : facts.shape[0];
  }
  Mapping& weight = mappings.emplace_back(mapping);
  weight.m3d_name += module.kind == Family::norm ? ".gain" : ".weight";
  weight.hf_name += ".weight";
  weight.transposed = module.kind == Family::transposed_linear;
  if (!source.model.at("bias").at(facts.bias_flag).get<bool>()) return;
  mapping.m3d_name += ".bias";
  mapping.hf_name += ".bias";
  mapping.shape.resize(1);
  mappings.push_back(mapping);
}

}  // namespace

const std::vector<Family>& families() {
  static const std::vector<Family> all{gpt2(), gpt_neox(), llama(), bert()};
  return all;
}

Shape Mapping::hf_shape() const {
  Shape result = shape;
  if (parts > 1) result[0] *= parts;
  if (transposed) std::swap(result[0], result[1]);
  return result;
}

std::vector<Mapping> mappings_of(const HubModel& source) {
  std::vector<Mapping> mappings;
  for (const Family::Module& module : source.family->modules) {
    const bool repeated = std::string_view(module.m3d_name).starts_with("blocks.");
    for (int64_t block = 0; block < (repeated ? source.model.at("layers").get<int64_t>() : 1); ++block) {
      add_mappings(source, module, block, mappings);
    }
  }
  return mappings;
}

}  // namespace m3d::huggingface
