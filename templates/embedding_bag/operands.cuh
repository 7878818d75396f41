// One call of one table or of many, as the host passes it to every kernel. Strides are in elements. The
// gradient's kernels take the output's gradient as `output`.
#pragma once

struct BagTensor {
  void* data;
  long long stride;
  long long column_stride;  // Of a matrix.
};

struct BagOperands {
  BagTensor table;
  BagTensor indices;
  BagTensor offsets;
  BagTensor weights;
  BagTensor output;
  BagTensor argmax;
  long long num_embeddings;
  long long num_bags;
  long long total_indices;
  long long offset_count;  // num_bags, or one more.
  long long padding_row;   // Negative for none.
};

constexpr int MAX_TABLES = 32;

// Many tables take narrower types, since a kernel's parameters hold 4 KiB.
struct TableTensor {
  void* data;
  int stride;
  int column_stride;  // Of a matrix.
};

struct ListedTable {
  TableTensor table;
  TableTensor indices;
  TableTensor weights;
  void* offsets;
  int offset_stride;
  int num_embeddings;
  int total_indices;
  int padding_row;  // Negative for none.
  int bag_length;   // Above 0, there are no offsets, and indices and weights have a row for each bag.
  int dim;
  int first_column;  // In the output.
};

struct TableList {
  ListedTable tables[MAX_TABLES];
  BagTensor output;
  long long num_bags;
  long long offset_count;
};

// Each table has a run of a launch's blocks. Past the last table, the runs end where the grid does.
struct BlockRuns {
  unsigned ends[MAX_TABLES];
  int bags[MAX_TABLES];  // The most that a block takes.
};

// The first parameter of a gradient's kernel is one of these two. `written` is what the launch writes.
struct OneTable {
  BagOperands in;
  BagTensor written;
};
struct ManyTables {
  TableList list;
  TableTensor written[MAX_TABLES];
};

// Where a reference kernel writes each table's gradients. One that is not wanted is null.
struct ExpectedGradients {
  void* table;
  void* weights;
  void* rows;   // Of a sparse gradient,
  void* count;  // and how many.
};
struct ExpectedGradientList {
  ExpectedGradients tables[MAX_TABLES];
};
