// Every way in which an op lets ranks share a node, against the whole node, in fp64 and without ranks.
#include <gmock/gmock.h>

#include <cmath>
#include <set>

#include "core/registry/host.hpp"
#include "tests/plugins/kernels/eager_graph.hpp"
#include "tests/plugins/kernels/kernel_host.hpp"
#include "tools/check/conformance/cases.hpp"

namespace m3d::test {
namespace {

using Kernels = std::vector<const m3d_kernel*>;
using Placements = std::vector<m3d_placement>;

struct Way {
  Placements inputs, outputs;
};

/// The ways that the host would keep.
std::vector<Way> ways_of(Ops& ops, const Case& spec, int64_t parts) {
  struct Found {
    const Case& spec;
    std::vector<Way> ways;
  } found{spec, {}};
  const m3d_splits splits{
      sizeof(m3d_splits), &found, parts,
      [](const m3d_splits* self, const m3d_placement* inputs, const m3d_placement* outputs) {
        auto& [node, ways] = *static_cast<Found*>(self->host);
        for (std::size_t i = 0; i < node.inputs.size(); ++i) {
          if (inputs[i] < 0) continue;
          if (node.inputs[i]->shape.at(inputs[i]) < self->parts ||
              (inputs[i] == 0 && node.inputs[i]->batched))
            return;
        }
        ways.push_back({{inputs, inputs + node.inputs.size()}, {outputs, outputs + node.outputs.size()}});
      }};
  EagerGraph graph(ops);
  call(ops.table(spec.op).split, ops[spec.op].self, graph.raw(), &graph.describe(spec), &splits);
  return found.ways;
}

int64_t first_of(int64_t length, int64_t parts, int64_t rank) {
  return rank * (length / parts) + std::min(rank, length % parts);
}

/// A rank's entries of a tensor that is whole or cut.
Port part_of(const Port& whole, m3d_placement placement, int64_t parts, int64_t rank) {
  if (placement < 0) return whole;
  const int64_t length = whole.shape[placement];
  const int64_t first = first_of(length, parts, rank);
  const int64_t end = first_of(length, parts, rank + 1);
  const int64_t inner = Port{Shape(whole.shape.begin() + placement + 1, whole.shape.end())}.elements();
  Port part = whole;
  part.shape[placement] = end - first;
  part.values.clear();
  for (int64_t i = 0; i < std::ssize(whole.values); ++i) {
    if (i / inner % length >= first && i / inner % length < end) part.values.push_back(whole.values[i]);
  }
  return part;
}

/// What each rank last gave to the gather. The first round fills it, and the second reads it.
struct Gathered {
  std::vector<Port> given;
  EagerGraph* graph = nullptr;
  int64_t rank = 0;

  m3d_value gather(m3d_value value) {
    const Port own = given[rank] = (*graph)[value];
    Port all{own.shape};
    all.shape[0] += own.batched ? spare_rows : 0;
    for (Port part : given) {
      part.values.resize(all.elements(), NAN);
      all.values.insert(all.values.end(), part.values.begin(), part.values.end());
    }
    all.shape.insert(all.shape.begin(), std::ssize(given));
    return graph->add(all);
  }
};

/// A node's outputs, and then the inputs that it changes.
std::vector<Port> results_of(EagerGraph& graph, const Case& spec, const m3d_node& node,
                             const m3d_value* outputs) {
  std::vector<Port> results;
  for (const m3d_value output : std::span(outputs, spec.outputs.size())) results.push_back(graph[output]);
  for (std::size_t i = 0; i < spec.inputs.size(); ++i) {
    if (spec.inputs[i] && spec.inputs[i]->changed) results.push_back(graph[node.inputs[i]]);
  }
  return results;
}

std::vector<Port> run_whole(Ops& ops, const Case& spec) {
  EagerGraph graph(ops);
  const m3d_node& node = graph.describe(spec);
  return results_of(graph, spec, node, graph.run(node).outputs);
}

std::vector<Port> run_share(Ops& ops, Case spec, const Way& way, Gathered& gathered) {
  const int64_t parts = std::ssize(gathered.given);
  const int64_t rank = gathered.rank;
  std::vector<int64_t> first(spec.inputs.size());
  for (std::size_t i = 0; i < spec.inputs.size(); ++i) {
    if (!spec.inputs[i]) continue;
    Port& port = *spec.inputs[i];
    if (way.inputs[i] >= 0) first[i] = first_of(port.shape[way.inputs[i]], parts, rank);
    port = part_of(port, way.inputs[i], parts, rank);
    if (way.inputs[i] != M3D_PARTIAL) continue;
    for (double& value : port.values)
      value = rank == 0 ? value * 3 + static_cast<double>(parts - 1)
                        : value * -2 / static_cast<double>(parts - 1) - 1;
  }
  if (ops.table(spec.op).share == nullptr) return run_whole(ops, spec);

  EagerGraph graph(ops);
  gathered.graph = &graph;
  const m3d_share share{sizeof(m3d_share), &gathered, way.inputs.data(), first.data(),
                        [](const m3d_share* self, m3d_value value, m3d_value* all, const m3d_sink* sink) {
                          return guard(sink,
                                       [&] { *all = static_cast<Gathered*>(self->host)->gather(value); });
                        }};
  const m3d_node& node = graph.describe(spec);
  std::vector<m3d_value> outputs(spec.outputs.size());
  call(ops.table(spec.op).share, ops[spec.op].self, graph.raw(), &node, &share, outputs.data());
  gathered.graph = nullptr;
  return results_of(graph, spec, node, outputs.data());
}

void expect_same(const Port& actual, const Port& expected) {
  ASSERT_EQ(actual.shape, expected.shape);
  ASSERT_EQ(actual.batched, expected.batched);
  for (std::size_t i = 0; i < expected.values.size(); ++i) {
    ASSERT_NEAR(actual.values.at(i), expected.values[i], 1e-10 * (1 + std::abs(expected.values[i])))
        << "element " << i;
  }
}

void check_way(Ops& ops, const Case& spec, const Way& way, int64_t parts, const std::vector<Port>& whole) {
  Gathered gathered{std::vector<Port>(parts)};
  std::vector<std::vector<Port>> ranks(parts);
  for (int round = 0; round == 0 || (round == 1 && !gathered.given[0].values.empty()); ++round) {
    for (gathered.rank = 0; gathered.rank < parts; ++gathered.rank)
      ranks[gathered.rank] = run_share(ops, spec, way, gathered);
  }
  Placements placements = way.outputs;
  for (std::size_t i = 0; i < spec.inputs.size(); ++i) {
    if (spec.inputs[i] && spec.inputs[i]->changed) placements.push_back(way.inputs[i]);
  }
  for (std::size_t i = 0; i < whole.size(); ++i) {
    SCOPED_TRACE(concat("result ", i));
    Port sum = ranks[0][i];
    for (int64_t rank = 0; rank < parts; ++rank) {
      if (placements[i] != M3D_PARTIAL) {
        expect_same(ranks[rank][i], part_of(whole[i], placements[i], parts, rank));
      } else if (rank > 0) {
        for (std::size_t j = 0; j < sum.values.size(); ++j) sum.values[j] += ranks[rank][i].values.at(j);
      }
    }
    if (placements[i] == M3D_PARTIAL) expect_same(sum, whole[i]);
  }
}

/// "w0p>1": whole, cut along dimension 0 and partial inputs give an output that is cut along dimension 1.
std::string name_of(const Way& way) {
  std::string text;
  for (const Placements* list : {&way.inputs, &way.outputs}) {
    for (const m3d_placement placement : *list)
      text += placement == M3D_REPLICATE ? "w" : placement == M3D_PARTIAL ? "p" : concat(placement);
    if (list == &way.inputs) text += '>';
  }
  return text;
}

/// Checks every way of a case for this many ranks, and returns their names.
std::set<std::string> check_ways(Ops& ops, Case spec, int64_t parts, bool counted = false) {
  for (std::optional<Port>& port : spec.inputs) {
    if (port && !counted) port->batched = false;
  }
  const std::vector<Port> whole = run_whole(ops, spec);
  std::set<std::string> names;
  for (const Way& way : ways_of(ops, spec, parts)) {
    SCOPED_TRACE(
        concat(spec.describe(), counted ? ", counted" : "", ", as ", name_of(way), " on ", parts, " ranks"));
    check_way(ops, spec, way, parts, whole);
    names.insert(name_of(way));
  }
  return names;
}

class Ways : public testing::Test {
 protected:
  Ways() { ops_.kernels = kernel_host_.kernels("reference"); }

  /// Checks that a case has just these ways on two and on three ranks, and that they are right.
  void expect(const Case& spec, const std::set<std::string>& names, bool counted = false) {
    for (const int64_t parts : {2, 3}) {
      EXPECT_EQ(check_ways(ops_, spec, parts, counted), names)
          << spec.describe() << " on " << parts << " ranks";
    }
  }

  /// Attention with dropout, segments and slopes, and then its gradient.
  std::pair<Case, Case> attention(int64_t heads, int64_t kv_heads) {
    const Shape q{2, 5, heads * 4};
    const Shape kv{2, 5, kv_heads * 4};
    const Case forward{M3D_OP_ATTENTION,
                       {generator_.noise(q), generator_.noise(kv), generator_.noise(kv),
                        generator_.integers({2, 5}, 0, 1).as(M3D_INT32),
                        generator_.integers({2}, 0, 99).as(M3D_INT64), generator_.noise({heads})},
                       {Port{q}, Port{{2, heads, 5}}},
                       {{"head_size", 4}, {"scale", 0.5}, {"dropout", 0.3}, {"key", 7}, {"first_head", 1}}};
    const std::vector<Port> outputs = generator_.outputs_of(forward);
    Case backward{M3D_OP_ATTENTION_GRAD, forward.inputs, {Port{q}, Port{kv}, Port{kv}}, forward.attributes};
    backward.inputs.insert(backward.inputs.begin() + 3, outputs.begin(), outputs.end());
    backward.inputs.insert(backward.inputs.begin(), generator_.noise(q));
    return {forward, backward};
  }

  KernelHost kernel_host_{1, "baseline"};
  RandomGenerator generator_{1, kernel_host_.kernels("reference")};
  Ops ops_;
};

TEST_F(Ways, OfEveryOpGiveTheWholeNodesResults) {
  const Kernels reference = ops_.kernels;
  std::set<std::string> checked;
  for (const Family& family : families()) {
    ops_.kernels = kernel_host_.kernels(family.reference);
    RandomGenerator generator(1, ops_.kernels);
    ops_.kernels.insert(ops_.kernels.end(), reference.begin(), reference.end());
    // The cases after the fixed shapes are small. Some have no way, such as those with one head.
    for (int index = 10, found = 0; index < 40 && found < 3 && !HasFailure(); ++index) {
      generator.start_case(index);
      const Case spec = family.make(generator);
      if (ops_.table(spec.op).split == nullptr) break;
      if (check_ways(ops_, spec, 2 + index % 2, index % 3 == 0).empty()) continue;
      checked.insert(spec.op);
      ++found;
    }
  }
  for (const core::ComponentSpec* op : ops_.host.core().catalog().of_kind("op")) {
    if (ops_.table(op->name).split == nullptr) continue;
    EXPECT_TRUE(checked.contains(op->name)) << op->name << " offers ways, and no case has one";
  }
}

TEST_F(Ways, OfALinearMapCutItsOutputsItsInputsOrItsRows) {
  const Port x = generator_.noise({3, 5, 7});
  const Port w = generator_.noise({11, 7});
  const Port dy = generator_.noise({3, 5, 11});
  expect({M3D_OP_LINEAR, {x, w, generator_.noise({11})}, {dy}}, {"w00>2", "21p>p", "0ww>0", "1ww>1"});
  expect({M3D_OP_LINEAR_INPUT_GRAD, {dy, w, x}, {x}}, {"20p>p", "w12>2", "0w0>0", "1w1>1"});
  expect({M3D_OP_LINEAR_WEIGHT_GRAD, {dy, x, Port(w).in_place(), generator_.noise({11}).in_place()}},
         {"2w00>", "w21w>", "00pp>", "11pp>"});
}

TEST_F(Ways, OfAttentionCutOnlyBetweenGroupsOfHeads) {
  expect(attention(12, 6).first, {"222ww0>21"});
  expect(attention(12, 6).second, {"222221ww0>222"});
  expect(attention(6, 1).first, {"2wwww0>21"});
  expect(attention(6, 1).second, {"22ww21ww0>2pp"});
  expect(attention(30, 5).first, {});
  expect(attention(5, 1).second, {});
}

TEST_F(Ways, OfOpsOnHeadsCutOnlyBetweenThem) {
  for (const int64_t heads : {5, 6}) {
    const auto only_if_even = [&](const char* name) {
      return heads == 6 ? std::set<std::string>{name} : std::set<std::string>();
    };
    const Port x = generator_.noise({2, 3, heads * 6});
    const Port gain = generator_.noise({heads});
    expect({M3D_OP_ROTATE,
            {x, generator_.integers({2, 3}, 0, 4).as(M3D_INT32), generator_.noise({5, 2, 2})},
            {x},
            {{"head_size", 6}}},
           only_if_even("2ww>2"));
    expect({M3D_OP_SCALE_HEADS, {x, gain}, {x}}, only_if_even("20>2"));
    expect({M3D_OP_SCALE_HEADS_GRAD, {generator_.noise(x.shape), x, gain, Port(gain).in_place()}, {x}},
           only_if_even("2200>2"));
  }
}

TEST_F(Ways, OfDropoutKeepItsMask) {
  const auto dropout = [&](const Shape& shape) {
    return Case{M3D_OP_DROPOUT,
                {generator_.noise(shape), generator_.integers({3}, 0, 99).as(M3D_INT64)},
                {Port{shape}},
                {{"probability", 0.5}, {"key", 7}, {"first_row", 4}}};
  };
  expect(dropout({3, 7, 9}), {"1w>1"});
  expect(dropout({3, 7, 2, 9}), {"1w>1"});
  expect(dropout({3, 9}), {});
}

TEST_F(Ways, OfAReshapeCutOnlyTheDimensionsThatItKeeps) {
  const Port x = generator_.noise({5, 3, 4, 7});
  expect({M3D_OP_RESHAPE,
          {x},
          {Port{{5, 12, 7}}},
          {{"rank", 3}, {"extent0", 5}, {"extent1", 12}, {"extent2", 7}}},
         {"0>0", "3>2"});
  expect({M3D_OP_RESHAPE,
          {x},
          {Port{{7, 12, 5}}},
          {{"rank", 3}, {"extent0", 7}, {"extent1", 12}, {"extent2", 5}}},
         {});
}

TEST_F(Ways, OfAnEmbeddingCutItsTableOrItsIds) {
  const Port table = generator_.noise({7, 4});
  const Port ids = generator_.integers({3, 11}, -1, 7).as(M3D_INT32);
  const Port y = generator_.noise({3, 11, 4});
  expect({M3D_OP_EMBEDDING, {table, ids}, {y}}, {"0w>p", "w0>0", "w1>1"});
  expect({M3D_OP_EMBEDDING_GRAD, {y, ids, Port(table).in_place()}}, {"ww0>", "00p>", "11p>"});
  expect({M3D_OP_EMBEDDING, {generator_.noise({3, 2, 4}), ids}, {y}}, {"w0>0", "w1>1"});
}

TEST_F(Ways, OfTheLossCutItsVocabularyAlsoWhenItsRowsAreCounted) {
  const Port x = generator_.noise({5, 7, 4}).rows();
  const Port w = generator_.noise({11, 4});
  const Port bias = generator_.noise({11});
  const Port targets = generator_.integers({5, 7}, -2, 12).as(M3D_INT32).rows();
  const Port losses = generator_.noise({5, 7}).rows();
  const Case forward{M3D_OP_LINEAR_CROSS_ENTROPY, {x, w, bias, targets}, {losses}};
  const Case backward{M3D_OP_LINEAR_CROSS_ENTROPY_GRAD,
                      {losses, x, w, bias, targets, Port(w).in_place(), Port(bias).in_place()},
                      {x, losses}};
  expect(forward, {"w00w>w", "0ww0>0", "1ww1>1"});
  expect(forward, {"w00w>w", "1ww1>1"}, true);
  expect(backward, {"ww00w00>pw", "00ww0pp>00", "11ww1pp>11"});
  expect(backward, {"ww00w00>pw", "11ww1pp>11"}, true);
}

TEST_F(Ways, KeepAValuePartialOnlyThroughWhatIsLinear) {
  const Port x = generator_.noise({5, 7});
  const Port total = generator_.noise({}).in_place();
  expect({M3D_OP_ADD, {x, generator_.noise(x.shape)}, {x}}, {"00>0", "11>1", "pp>p"});
  expect({M3D_OP_ACCUMULATE, {x, generator_.noise(x.shape).in_place()}}, {"00>", "11>", "pp>"});
  expect({M3D_OP_SUM, {x, total}}, {"0p>", "1p>", "pp>"});
  expect({M3D_OP_SUM, {x, total}, {}, {{"squared", true}}}, {"0p>", "1p>"});
}

}  // namespace
}  // namespace m3d::test
