// What the host and the kernels of a maximum's gradient agree on. A term is an element of the output's
// gradient, and a bin holds the terms that go to one stretch of the table's rows.
#pragma once

constexpr int BIN_THREADS = 256;
constexpr int MOST_COLUMNS = 4;  // That a lane deals.
constexpr int SPILL_BAGS = 8;    // Whose spilled terms one thread adds.

struct BagBins {
  unsigned* counts;   // For each bin, the terms that came to it, which may be more than it holds.
  void* terms;        // `capacity` for each bin.
  unsigned* spilled;  // For each bag, a bit for each column whose term found no room.
  unsigned bins;
  unsigned early;  // The first bins have no room: their rows are zeroed while the terms are dealt.
  unsigned capacity;
};
