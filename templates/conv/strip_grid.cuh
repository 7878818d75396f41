// How one launch cuts the output into strips (conv/strip.cuh); the host includes this too.
#pragma once

struct StripGrid {
  unsigned across;   // Strips side by side in one plane, over all phases.
  unsigned down;     // Strips one below the other, over all phases.
  int steps;         // Steps of a whole strip.
  bool leaves_room;  // The grid is so small that the next kernel may move in beside it at once.
};
