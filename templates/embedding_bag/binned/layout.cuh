// What the host and the kernels of a maximum's gradient agree on. A term is an element of the output's
// gradient, and a bin holds the terms that go to one stretch of the table's rows. A slab is the rows that one
// block writes. Several share a bin, since each small read amid the writes would turn the memory around.
#pragma once

constexpr int BIN_THREADS = 256;
constexpr int MOST_COLUMNS = 4;  // That a lane deals.
constexpr int SPILL_BAGS = 8;    // Whose spilled terms one thread adds.

struct BagBins {
  unsigned* counts;   // For each bin, the terms that came to it, which may be more than it holds.
  void* terms;        // `capacity` for each bin.
  unsigned* spilled;  // For each bag, a bit for each column whose term found no room.
  unsigned bins;
  unsigned slab_bits;  // A bin has 2 to this power of slabs.
  unsigned capacity;
};
