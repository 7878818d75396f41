// The passes that bring filters into the layout and the type that kernels read.
#include <map>
#include <span>

#include "graph/arguments.hpp"
#include "graph/passes/passes.hpp"
#include "graph/view.hpp"
#include "kstamp/pack.hpp"
#include "plan/signature.hpp"

namespace kstamp::graph {
namespace {

/// A filter that is an input, and is read through a copy.
struct PackedFilter {
  Id filter, source;  ///< In the old graph. They differ by a cast, if at all.
  Dims rows;          ///< `[filters, taps, channels]`.
};

std::optional<PackedFilter> to_pack(const Graph& graph, const Node& reader, const Options& options) {
  constexpr i64 most_elements = i64{1} << 26;  // So many of them, padded, still fit one `pack`.
  const Id filter = reader.inputs[1];
  const Id source = before_cast(graph, filter);
  const Node& input = graph[source];
  if (!input.is_constant || input.as<Input>() == nullptr || input.dtype == DType::f64) return std::nullopt;
  const Dims& shape = input.shape;
  const i64 count = detail::element_count(shape);
  const i64 taps = count / shape[0] / shape[1];
  const bool is_dense_conv = reader.as<Conv>() != nullptr && reader.as<Conv>()->groups == 1;
  // TMA needs rows of whole 16 bytes. The kernels for up to eight channels read any layout.
  const bool needs_padding = (is_dense_conv || reader.as<Linear>() != nullptr) && shape[1] > 8 &&
                             shape[1] * static_cast<i64>(size_of(graph[filter].dtype)) % 16 != 0;
  // A transposed convolution copies its filter in any case.
  const bool is_in_order = is_channels_last(input, options.network) && !needs_padding;
  if (source == filter && (is_in_order || reader.as<ConvTranspose>() != nullptr)) return std::nullopt;

  const Dims rows = is_in_order ? Dims{1, 1, count} : Dims{shape[0], taps, shape[1]};
  const View view{.shape = shape, .strides = strides_of_input(input, options.network)};
  if (rows[0] * rows[1] * (rows[2] + 7) > most_elements ||
      !reshaped(permuted(view, order_ending_with(1, shape.size())), rows))
    return std::nullopt;
  return PackedFilter{filter, source, rows};
}

class FilterPacker {
 public:
  FilterPacker(const Graph& old, const Options& options) : old_(old) {
    std::map<std::pair<DType, DType>, std::size_t> open;
    for (Id id = 0; id < old.size(); ++id) {
      if (!has_filter(old[id]) || pack_of_.contains(old[id].inputs[1])) continue;
      const std::optional<PackedFilter> packed = to_pack(old, old[id], options);
      if (!packed) continue;
      const auto [entry, is_new] =
          open.try_emplace({old[packed->source].dtype, old[packed->filter].dtype}, packs_.size());
      if (is_new || packs_[entry->second].size() == max_packed_inputs) {
        entry->second = packs_.size();
        packs_.emplace_back();
      }
      packs_[entry->second].push_back(*packed);
      pack_of_[packed->filter] = entry->second;
    }
  }

  Id operator()(Graph& graph, Node node, Id old_id) {
    // A pack reads inputs that come after its first reader, so all are added at once.
    if (inputs_.empty() && !packs_.empty()) {
      for (Id id = 0; id < old_.size(); ++id) {
        if (old_[id].as<Input>() != nullptr) inputs_[id] = copy_node(graph, old_[id]);
      }
    }
    if (inputs_.contains(old_id)) return inputs_[old_id];
    if (has_filter(node) && pack_of_.contains(old_[old_id].inputs[1])) {
      const Id filter = old_[old_id].inputs[1];
      if (!filters_.contains(filter)) add_pack(graph, packs_[pack_of_[filter]]);
      node.inputs[1] = filters_[filter];
    }
    return copy_node(graph, node);
  }

 private:
  void add_pack(Graph& graph, std::span<const PackedFilter> members) {
    const std::string& name = old_[members[0].source].name;
    const auto view = [&](Operation operation, Id input) {
      return add_simplified(graph, std::move(operation), {input}, name);
    };
    const auto order_of = [&](const PackedFilter& member) {
      return order_ending_with(1, old_[member.source].shape.size());
    };
    std::vector<Id> sources;
    for (const PackedFilter& member : members)
      sources.push_back(view(Reshape{member.rows}, view(Permute{order_of(member)}, inputs_[member.source])));
    const DType dtype = old_[members[0].filter].dtype;
    const Id flat = graph.add(Pack{dtype}, sources, name);

    i64 start = 0;
    for (const PackedFilter& member : members) {
      Dims padded = member.rows;
      padded[2] = round_up(padded[2], 16 / static_cast<i64>(size_of(dtype)));
      const i64 count = detail::element_count(padded);
      Id value = view(Reshape{padded}, view(Slice{{start}, {1}, {count}}, flat));
      value = view(Slice{{0, 0, 0}, {1, 1, 1}, member.rows}, value);
      value = view(Reshape{permuted(old_[member.source].shape, order_of(member))}, value);
      filters_[member.filter] = view(Permute{inverse(order_of(member))}, value);
      start += count;
    }
  }

  const Graph& old_;
  std::vector<std::vector<PackedFilter>> packs_;
  std::map<Id, std::size_t> pack_of_;  ///< By old filter, its place in `packs_`.
  std::map<Id, Id> inputs_, filters_;  ///< From the old graph to the new one.
};

bool is_view_of_input_or_pack(const Graph& graph, Id id) {
  while (graph[id].as<Reshape>() != nullptr || graph[id].as<Permute>() != nullptr ||
         graph[id].as<Slice>() != nullptr)
    id = graph[id].inputs[0];
  return graph[id].as<Input>() != nullptr || graph[id].as<Pack>() != nullptr;
}

}  // namespace

Graph pack_filters(const Graph& graph, const Options& options) {
  FilterPacker packer(graph, options);
  return rebuild(graph, std::ref(packer));
}

Graph copy_filters(const Graph& graph) {
  std::map<Id, Id> copies;
  return rebuild(graph, [&](Graph& to, Node node, Id) {
    if (!has_filter(node) || !to[node.inputs[1]].is_constant || is_view_of_input_or_pack(to, node.inputs[1]))
      return copy_node(to, node);
    const Node& filter = to[node.inputs[1]];
    const Dims& shape = filter.shape;
    const bool is_in_order = shape[1] == 1 || detail::element_count(shape) == shape[0] * shape[1];
    // A pointwise node writes whatever layout is asked for.
    if (filter.as<Pointwise>() != nullptr || (filter.as<Weight>() != nullptr && is_in_order))
      return copy_node(to, node);
    const auto [copy, is_new] = copies.try_emplace(node.inputs[1]);
    if (is_new) copy->second = to.add(Pointwise{Function::identity}, {node.inputs[1]}, filter.name);
    node.inputs[1] = copy->second;
    return copy_node(to, node);
  });
}

}  // namespace kstamp::graph
