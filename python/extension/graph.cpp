// A method for each operation of graph/graph.hpp. Arguments are named by their place: "0", "1" and so on.
#include "python/extension/graph.hpp"

#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "api/network/options.hpp"
#include "graph/program.hpp"
#include "python/extension/module.hpp"

namespace kstamp::python {
namespace {

using graph::Id;
using Self = GraphBuilder&;
using List = const std::vector<i64>&;
/// The kernel, the stride, the padding and the dilation.
using WindowLists = const std::array<std::vector<i64>, 4>&;

graph::Window to_window(WindowLists lists) {
  return {to_dims(lists[0]), to_dims(lists[1]), to_dims(lists[2]), to_dims(lists[2]), to_dims(lists[3])};
}

std::string next_argument(const graph::Graph& graph) {
  std::size_t count = graph.outputs.size();
  for (Id id = 0; id < graph.size(); ++id) count += graph[id].as<graph::Input>() != nullptr ? 1 : 0;
  return std::to_string(count);
}

/// Each launch's row and nodes.
nb::list schedule_graph(Self self, const graph::Options& options) {
  nb::list launches;
  for (const graph::ProgramStep& step : graph::compile(self.graph, options).steps)
    launches.append(nb::make_tuple(step.launch.problem.to_json(), step.launch.nodes));
  return launches;
}

Id add_embedding_bag(Self self, Id table, Id indices, std::optional<Id> offsets, std::optional<Id> weights,
                     int mode, bool include_last_offset, std::optional<i64> padding_idx) {
  std::vector<Id> inputs{table, indices};
  if (offsets) inputs.push_back(*offsets);
  if (weights) inputs.push_back(*weights);
  return self.add(graph::EmbeddingBags{{{offsets.has_value(), padding_idx}},
                                       static_cast<BagMode>(mode),
                                       weights.has_value(),
                                       include_last_offset,
                                       OutOfRange::trap},
                  std::move(inputs));
}

void bind_views(nb::class_<GraphBuilder>& type) {
  using namespace graph;
  type.def("reshape", [](Self self, Id x, List shape) { return self.add(Reshape{to_dims(shape)}, {x}); })
      .def("permute", [](Self self, Id x, List order) { return self.add(Permute{to_dims(order)}, {x}); })
      .def("slice",
           [](Self self, Id x, List start, List step, List shape) {
             return self.add(Slice{to_dims(start), to_dims(step), to_dims(shape)}, {x});
           })
      .def("expand", [](Self self, Id x, List shape) { return self.add(Expand{to_dims(shape)}, {x}); })
      .def("concat", [](Self self, std::vector<Id> inputs, std::size_t axis) {
        return self.add(Concat{axis}, std::move(inputs));
      });
}

void bind_layers(nb::class_<GraphBuilder>& type) {
  using namespace graph;
  type.def("pointwise",
           [](Self self, const std::string& function, std::vector<Id> inputs, const std::string& dtype) {
             return self.add(Pointwise{function_named(function), dtype_named(dtype)}, std::move(inputs));
           })
      .def("resample",
           [](Self self, Id x, List shape, List step, List offset, List divisor, int border, double fill) {
             return self.add(Resample{to_dims(shape), to_dims(step), to_dims(offset), to_dims(divisor),
                                      static_cast<Border>(border), fill},
                             {x});
           })
      .def("resize",
           [](Self self, Id x, List output, List step, List offset, List divisor) {
             return self.add(Resize{to_dims(output), to_dims(step), to_dims(offset), to_dims(divisor)}, {x});
           })
      .def("conv",
           [](Self self, Id x, Id weight, WindowLists window, i64 groups) {
             return self.add(Conv{to_window(window), groups}, {x, weight});
           })
      .def("conv_transpose",
           [](Self self, Id x, Id weight, WindowLists window, List output_padding, i64 groups) {
             return self.add(ConvTranspose{to_window(window), to_dims(output_padding), groups}, {x, weight});
           })
      .def("linear",
           [](Self self, Id x, Id weight) {
             return self.add(Linear{}, {x, weight});
           })
      .def("embedding_bag", add_embedding_bag, nb::arg(), nb::arg(), nb::arg().none(), nb::arg().none(),
           nb::arg(), nb::arg(), nb::arg().none())
      .def("pool",
           [](Self self, Id x, bool is_max, WindowLists window, bool ceil_mode, bool count_include_pad) {
             return self.add(Pool{is_max, to_window(window), ceil_mode, count_include_pad}, {x});
           })
      .def("adaptive_pool",
           [](Self self, Id x, bool is_max, List output) {
             return self.add(Pool{.is_max = is_max, .window = {}, .adaptive = to_dims(output)}, {x});
           })
      .def("group_norm",
           [](Self self, Id x, i64 groups, double eps) {
             return self.add(GroupNorm{groups, eps}, {x});
           })
      .def("layer_norm",
           [](Self self, Id x, i64 axes, double eps, bool rms) {
             return self.add(LayerNorm{axes, eps, rms}, {x});
           })
      .def("reduce",
           [](Self self, Id x, List axes, int reduction) {
             return self.add(Reduce{to_dims(axes), static_cast<Reduction>(reduction)}, {x});
           })
      .def("softmax", [](Self self, Id x, List axes, bool log) {
        return self.add(Softmax{to_dims(axes), log}, {x});
      });
}

}  // namespace

void bind_graph(nb::module_& module) {
  nb::class_<graph::Options>(module, "GraphOptions")
      .def("__init__", [](graph::Options* options, const std::string& network, bool linear_is_tf32,
                          bool weights_change, bool shares_kernels) {
        new (options)
            graph::Options{detail::read_network_options(network), linear_is_tf32 ? Math::tf32 : Math::exact,
                           weights_change, shares_kernels};
      });

  nb::class_<GraphBuilder> type(module, "Graph");
  type.def(nb::init<>())
      .def_rw("name", &GraphBuilder::name)
      .def("__len__", [](Self self) { return self.graph.size(); })
      .def("truncate", [](Self self, std::size_t size) { self.graph.truncate(size); })
      .def("shape", [](Self self, Id value) { return to_python(self.graph[value].shape); })
      .def("input",
           [](Self self, const std::string& dtype, List shape, bool is_weight) {
             return self.graph.add(graph::Input{dtype_named(dtype), to_dims(shape), is_weight}, {},
                                   next_argument(self.graph));
           })
      .def("output",
           [](Self self, Id value) {
             self.graph.outputs.push_back({next_argument(self.graph), value});
           })
      .def("scalar",
           [](Self self, double value) {
             return self.add(graph::Scalar{value, DType::f64}, {});
           })
      .def("schedule", schedule_graph);
  bind_views(type);
  bind_layers(type);
}

}  // namespace kstamp::python
