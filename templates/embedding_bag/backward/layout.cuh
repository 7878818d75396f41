// What the host and the kernels of an embedding bag's gradient agree on. A position is a place in `indices`.
#pragma once

constexpr int SURVEY_THREADS = 256;
constexpr int SURVEY_BLOCKS = 256;   // At most, for each table.
constexpr int LOCATE_THREADS = 256;  // And the positions from one milestone to the next.
constexpr int WEIGHTS_THREADS = 128;

constexpr int DIGIT_BITS = 8;
constexpr int DIGITS = 1 << DIGIT_BITS;
constexpr int SORT_THREADS = 512;
constexpr int NUMBER_THREADS = 256;

// Of the reference of a sparse gradient.
constexpr int LISTING_THREADS = 512;
constexpr int WINDOW_WORDS = 8192;
constexpr int WINDOW_BYTES = 16 + 8 * LISTING_THREADS + 4 * WINDOW_WORDS;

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
  void* next_entries;  // Where a pass over the entries writes.
  void* histograms;
  void* distinct;
  void* partials;
};

constexpr int PARTIALS_UNIT = 256;  // In bytes.

// Where one of many tables begins in the parts of the workspace.
struct TableStarts {
  unsigned milestone;  // Its first position is LOCATE_THREADS times this.
  unsigned word;
  unsigned partials;  // In PARTIALS_UNIT.
};

// The second parameter of a kernel of many tables. That of one table is its BagWorkspace.
template <int TABLES>
struct SharedWorkspace {
  BagWorkspace whole;
  unsigned ends[TABLES];  // Of each table's run of blocks.
  TableStarts starts[TABLES];
};

// One pass of the sort. A block takes `share` neighbouring entries.
struct SortPass {
  long long share;
  int shift;
  bool marks_rows;  // In the map of touched rows.
};
