// Gives bench/refit_cost_model.py the library's own cost model, compiler and stopwatch.
#pragma once

#include "kstamp/runtime.hpp"

namespace kstamp::bench {

/// Answers each line of the standard input with one line, until the input ends. Tabs part a line's fields. An
/// answer's first field is `ok`, or `error` before a message. A tile is `strategy NAME=value NAME=value ...`.
///
///   target              The target's model and its description.
///   problem JSON        Makes this the problem of the requests below, and gives its canonical JSON.
///   pick                The tile that `select` takes where there are no tuning records.
///   candidates          Its tiles that the Hopper model ranks; none if another model picks its kernel.
///   compile TILE        Puts the tile's kernels into the cache.
///   time TILE           The microseconds of a call. All tiles of a problem run on the same tensors.
///   keep TILE...        Adds the tiles to those that `estimate` covers.
///   forget              Drops the kept tiles.
///   estimate VALUE...   With these constants, each kept tile's microseconds: `inf` for an impossible tile.
void serve_probe(const Runtime& runtime);

}  // namespace kstamp::bench
