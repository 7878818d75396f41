// The passes that turn a graph into another graph with the same results. Each drops the nodes that no output
// needs, and takes time in proportion to the graph's size.
#pragma once

#include <functional>

#include "graph/graph.hpp"
#include "graph/options.hpp"

namespace kstamp::graph {

/// Adds to a new graph what takes the place of an old node, whose inputs are already the new graph's.
using Rule = std::function<Id(Graph& graph, const Node& node, Id old_id)>;

/// Applies a rule to each input, and to each node that an output needs.
Graph rebuild(const Graph& old, const Rule& rule);
/// A node as it is, or only those nodes that are needed.
Id copy_node(Graph& graph, const Node& node, Id old_id = 0);
Graph prune(const Graph& graph);

/// By node, how often other nodes and the outputs read it.
std::vector<std::size_t> count_reads(const Graph& graph);

/// `value` in another type; itself if it has that type.
Id cast(Graph& graph, Id value, DType dtype, const std::string& name);

/// Spells what no kernel takes as it is in ways that one does.
Graph legalize(const Graph& graph);

/// Makes the network compute in `dtype`. Arithmetic on weights, and the boxes of RoI ops, keep their types.
/// The inputs change type too, unless `keep_inputs`.
Graph convert(const Graph& graph, DType dtype, bool keep_inputs);

/// As `Graph::add`, but it adds no view or cast that changes nothing, and merges views of views.
Id add_simplified(Graph& graph, Operation operation, std::vector<Id> inputs, const std::string& name);
/// That for every node. It also folds padding into convolutions and pools, and nests concatenations.
Graph simplify(const Graph& graph);

/// Makes one node of the embedding bags that lie side by side in a concatenation, and so one launch.
Graph merge_embedding_bags(const Graph& graph);

/// Finds the activations and the norms that exporters spell out.
Graph match_activations(const Graph& graph);
Graph match_norms(const Graph& graph);

/// Finds the batch-norms that are spelled as a scale and a shift, which each run would have to work out.
Graph match_batch_norms(const Graph& graph);

/// Moves casts to where a kernel does them for nothing, and drops those of an epilogue's constants.
Graph move_casts(const Graph& graph);
/// What a cast reads, or the value itself if it is no cast.
Id before_cast(const Graph& graph, Id value);

/// Turns nearest upsampling by 2, and a 3x3 convolution after it, into a transposed convolution.
Graph fold_upsampling(const Graph& graph);

/// Moves permutes and reshapes after pointwise nodes, which can then fuse into their producers.
Graph sink_views(const Graph& graph);

/// Squares within the reduction, which also keeps the squares in f32: they overflow 16 bits long before their
/// root.
Graph match_sums_of_squares(const Graph& graph);

/// Takes a mean over pixels before the 1x1 convolution or the linear layer that it follows, where that saves
/// traffic.
Graph hoist_means(const Graph& graph);

/// Where a value and its leaky ReLU are both needed, stores only the second, from which the first follows.
Graph invert_leaky_relus(const Graph& graph);

/// Moves pointwise nodes before a concatenation, where they can fuse into the producers of its parts.
Graph hoist_over_concats(const Graph& graph);

/// Copies an image to channels-last for a kernel that is slow on other layouts, or compiles in their strides.
Graph copy_images(const Graph& graph, const Options& options);

/// Casts and lays out the filters that are inputs, many in one launch.
Graph pack_filters(const Graph& graph, const Options& options);

/// Gives each other constant filter a copy of its own, which can be laid out as the kernel reads it.
Graph copy_filters(const Graph& graph);

}  // namespace kstamp::graph
