// Multi-head, grouped-query or multi-query attention. Tensor parallelism shards it by heads.
#include <m3d/cache.hpp>
#include <m3d/dropout.hpp>
#include <m3d/layer.hpp>
#include <m3d/position.hpp>

namespace {

class SelfAttention {
 public:
  explicit SelfAttention(const m3d::Context& context)
      : head_size_(context["head_size"].integer()),
        causal_(context["causal"].boolean()),
        position_(context, head_size_, false),
        cache_(context, head_size_),
        dropout_(context, "dropout", context["attention_dropout"].number()) {
    const int64_t hidden = context["hidden"].integer();
    const auto projection = [&](const char* name, const char* heads) {
      return m3d::linear(context, name,
                         {hidden, context[heads].integer() * head_size_, context["bias"]["qkv"].boolean(),
                          context["init_std"].number(), "outputs", head_size_});
    };
    query_ = projection("query", "heads");
    key_ = projection("key", "kv_heads");
    value_ = projection("value", "kv_heads");
    if (context["headscale"].boolean())
      head_scale_ = {context, "head_scale", M3D_ROLE_GAIN, {context["heads"].integer()}, m3d::ones(), {0, 1}};
    output_ =
        m3d::linear(context, "output",
                    {context["heads"].integer() * head_size_, hidden, context["bias"]["output"].boolean(),
                     context["residual_std"].number(), "inputs", head_size_});
  }

  m3d::Value build(const m3d::Graph& graph, m3d::Value x) const {  // x: [batch, seq, hidden]
    const m3d::Value q = position_(graph, M3D_SITE_QUERY, query_(graph, x));
    const m3d::Value k = position_(graph, M3D_SITE_KEY, key_(graph, x));
    const m3d::Value heads = attend(graph, q, k, value_(graph, x));
    return output_(graph, head_scale_ ? graph.apply(M3D_OP_SCALE_HEADS, {heads, head_scale_(graph)}) : heads);
  }

 private:
  m3d::Value attend(const m3d::Graph& graph, m3d::Value q, m3d::Value k, m3d::Value v) const {
    const double scale = 1 / std::sqrt(static_cast<double>(head_size_));
    const m3d::Value slopes = position_(graph, M3D_SITE_SCORES, {});
    if (causal_ && m3d::KeyValueCache::wanted(graph)) return cache_.attend(graph, q, k, v, slopes, scale);
    return graph.apply(M3D_OP_ATTENTION,
                       {q, k, v, graph.find("segments"), dropout_.sample_index(graph), slopes},
                       {{"head_size", head_size_},
                        {"scale", scale},
                        {"causal", causal_},
                        {"dropout", dropout_.probability(graph)},
                        {"key", dropout_.key(graph)},
                        {"padded", static_cast<bool>(graph.find(M3D_PADDING))}});
  }

  int64_t head_size_;
  bool causal_;
  m3d::Position position_;
  m3d::KeyValueCache cache_;
  m3d::Dropout dropout_;
  m3d::Layer query_;
  m3d::Layer key_;
  m3d::Layer value_;
  m3d::Parameter head_scale_;
  m3d::Layer output_;
};

}  // namespace

M3D_LAYER("self_attention", SelfAttention);
