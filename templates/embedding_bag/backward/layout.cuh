// What the host and the kernels of an embedding bag's gradient agree on. A position is a place in `indices`.
#pragma once

constexpr int SURVEY_THREADS = 256;
constexpr int SURVEY_BLOCKS = 256;   // At most.
constexpr int LOCATE_THREADS = 256;  // And the positions from one milestone to the next.
constexpr int WEIGHTS_THREADS = 128;

constexpr int DIGIT_BITS = 8;
constexpr int DIGITS = 1 << DIGIT_BITS;
constexpr int SORT_THREADS = 512;

// Where the parts of the workspace lie. scratch.cuh tells their types.
struct BagWorkspace {
  void* decreases;
  void* overlap;
  void* milestones;
  void* counts;
  void* bags;
  void* wins;
  void* touched;
  void* entries;
  void* partials;
};

// One pass of the sort. A block takes `share` neighbouring entries.
struct SortPass {
  void* from;
  void* to;
  void* histograms;  // DIGITS counts for each block.
  void* touched;     // Null but in the last pass.
  long long total;
  long long share;
  int shift;
};
