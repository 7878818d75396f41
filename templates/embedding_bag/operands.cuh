// One call of an embedding bag, as the host passes it to every kernel. Strides are in elements.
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

// The gradient's kernels take the operands too, with the output's gradient as `output`.
struct BagGradients {
  BagTensor table;
  BagTensor weights;
};
