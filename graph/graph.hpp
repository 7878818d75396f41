// A network as an array of nodes, each with one result, in an order in which they can run. Shapes are those
// of ONNX and PyTorch, `[N, C, spatial...]`, and say nothing about memory.
#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "base/integer.hpp"
#include "graph/functions.hpp"
#include "kstamp/embedding_bag.hpp"
#include "kstamp/pointwise.hpp"
#include "kstamp/reduce.hpp"

namespace kstamp::graph {

/// A node's place in its graph, which also stands for its result.
using Id = std::size_t;

// Nodes with no inputs.

struct Input {
  DType dtype;
  Dims shape;
  bool is_weight = false;  ///< A weight that lies in the caller's device memory.
};

struct Weight {
  DType dtype;
  Dims shape;
  std::shared_ptr<const std::byte> data;  ///< Dense, in host memory; it may be unaligned.
  /// Its node's name is the one under which the user may replace it. Otherwise it is a plain constant.
  bool replaceable = false;
};

/// A number that is compiled into the kernels. It has rank 0.
struct Scalar {
  double value;
  DType dtype;
};

// Views of one input, and concatenation.

struct Reshape {
  Dims shape;
};
/// Axis `i` of the result is axis `order[i]` of the input.
struct Permute {
  Dims order;
};
/// Each list has a value for every axis. Steps are positive.
struct Slice {
  Dims start, step, shape;
};
/// Repeats axes of extent 1. `shape` has the input's rank.
struct Expand {
  Dims shape;
};
struct Concat {
  std::size_t axis;
};

// Nodes that compute.

/// The inputs broadcast as in NumPy, and may differ in type. Only `identity` takes integers.
struct Pointwise {
  Function function;
  /// Of the result. By default that of the first input that is no `Scalar`; for `where`, of the second or
  /// third.
  std::optional<DType> dtype{};
};

/// The inputs, each `[filters, taps, channels]`, in one flat value as in `PackDescriptor`.
struct Pack {
  DType dtype;
};

/// Pad, nearest resize or reversal, as in `PointwiseDescriptor`. Each list has a value for every axis.
struct Resample {
  Dims shape, step, offset, divisor;
  Border border = Border::constant;
  double fill = 0;
};

/// Linear interpolation, as in `ResizeDescriptor`. Each list has a value for every spatial axis.
struct Resize {
  Dims output, step, offset, divisor;
};

/// Each list has a value for every spatial axis.
struct Window {
  Dims kernel, stride, padding, padding_end, dilation;
};

/// Inputs: the image, and the weight `[K, C/groups, kernel...]`. A bias is a `Pointwise` after it.
struct Conv {
  Window window;
  i64 groups = 1;
};
/// Inputs: the image, and the weight `[C, K/groups, kernel...]`.
struct ConvTranspose {
  Window window;
  Dims output_padding;
  i64 groups = 1;
};
/// Inputs: `[rows..., in_features]` with one to four row axes, and the weight `[out_features, in_features]`.
struct Linear {};

struct Pool {
  bool is_max;
  Window window;
  bool ceil_mode = false;
  bool count_include_pad = true;
  Dims adaptive{};  ///< The result's spatial extents, in place of a window.
};

/// Of an image with one to three spatial axes. The affine part of a norm is a `Pointwise` after it.
struct GroupNorm {
  i64 groups;
  double eps;
};
/// Over the last `axes` axes.
struct LayerNorm {
  i64 axes;
  double eps;
  bool rms = false;
};
/// The result keeps `axes`, with an extent of 1.
struct Reduce {
  Dims axes;
  Reduction reduction;
};
struct Softmax {
  Dims axes;
  bool log = false;
};

/// Inputs: the image, and f32 boxes `[R, 5]`, as in `RoiAlignDescriptor` or else `RoiPoolDescriptor`.
struct Roi {
  bool is_align;
  Dims pooled;
  double spatial_scale = 1;
  i64 sampling_ratio = -1;
  bool aligned = false;
};

/// The bags of one table or more, side by side, as in `EmbeddingTablesDescriptor`. Inputs, for each table in
/// turn: the table, its indices, its offsets if it has any, and with `has_weights` its weights.
struct EmbeddingBags {
  struct Table {
    bool has_offsets;  ///< Otherwise its indices have a row for each bag.
    std::optional<i64> padding_idx{};
  };
  struct Inputs {
    Id table;
    Id indices;
    std::optional<Id> offsets{};
    std::optional<Id> weights{};
  };

  std::vector<Table> tables;
  BagMode mode;
  bool has_weights = false;
  bool include_last_offset = false;
  OutOfRange out_of_range = OutOfRange::skip;

  /// A node's inputs, by table.
  std::vector<Inputs> sort_out(const std::vector<Id>& inputs) const;
};

using Operation = std::variant<Input, Weight, Scalar, Reshape, Permute, Slice, Expand, Concat, Pointwise,
                               Resample, Resize, Conv, ConvTranspose, Linear, Pool, GroupNorm, LayerNorm,
                               Reduce, Softmax, Roi, Pack, EmbeddingBags>;

struct Node {
  Operation operation;
  std::vector<Id> inputs{};
  std::string name{};  ///< The user's. Several nodes may share one.
  DType dtype = DType::f32;
  Dims shape{};
  bool is_constant = false;  ///< It depends on weights alone.

  template <class T>
  const T* as() const {
    return std::get_if<T>(&operation);
  }
};

/// Whether the node's second input is the weight of a convolution or a linear layer.
inline bool has_filter(const Node& node) {
  return node.as<Conv>() != nullptr || node.as<ConvTranspose>() != nullptr || node.as<Linear>() != nullptr;
}

struct Output {
  std::string name;
  Id value;
};

class Graph {
 public:
  /// Works out the result's type and shape. Throws `invalid_problem` where the inputs do not fit the
  /// operation, and `unsupported` for an empty result; the message does not name the node. The inputs
  /// of a `Pointwise` are reshaped to one rank.
  Id add(Operation operation, std::vector<Id> inputs, std::string name);

  /// Takes back the nodes from `size` on.
  void truncate(std::size_t size) {
    nodes_.erase(nodes_.begin() + static_cast<std::ptrdiff_t>(size), nodes_.end());
  }

  /// Records in `merged_names` that the node `name` now runs as part of the node `into`.
  void merge_name(const std::string& into, const std::string& name);

  const Node& operator[](Id id) const { return nodes_[id]; }
  std::size_t size() const { return nodes_.size(); }

  std::vector<Output> outputs{};
  /// The name of a node that was built from the value of the batch, which is the first extent of the first
  /// input, so that a smaller batch would need another graph. The first extent of a shape does not count.
  std::optional<std::string> reads_batch{};
  /// The nodes whose shapes were read, on the assumption that only a first extent follows the batch. No pass
  /// keeps them.
  std::vector<Id> measured{};
  /// Weights whose values became part of the graph, as a `Scalar` or a shape, so that they cannot be
  /// replaced.
  std::vector<std::string> compiled_weights{};
  /// By a node's name, the names of the nodes that a pass has merged into it. Those may have entries too.
  std::map<std::string, std::vector<std::string>> merged_names{};

 private:
  std::vector<Node> nodes_;
};

/// One line for each node.
std::string to_string(const Graph& graph);

}  // namespace kstamp::graph
