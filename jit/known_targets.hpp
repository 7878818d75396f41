// The GPUs that have a name.
#pragma once

#include <string>
#include <string_view>

#include "kstamp/target.hpp"

namespace kstamp::jit {

/// Dense arithmetic with f32 accumulators, in 10^12 operations a second; 0 where it is not known. For the
/// H100 and the H200 it is about what the best kernels reach, and for the others the nominal peak.
struct Teraflops {
  double half = 0;
  double tf32 = 0;
  double f32 = 0;
};

struct KnownTarget {
  std::string_view name;
  int compute_capability;
  int sm_count;
  int shared_kib_per_sm;
  int memory_gb_per_second = 0;  ///< The nominal peak. A model's variants all get this one figure.
  Teraflops teraflops{};
};

// Of the models that fit a GPU, the first is its model. An architecture stands for its best-known chip, and
// has that model's rates.
// clang-format off
inline constexpr KnownTarget known_targets[] = {
    {"t4",         75,  40,  64,  320, {65, 8.1, 8.1}},
    {"a100",       80, 108, 164, 2039, {312, 156, 19.5}},
    {"a800",       80, 108, 164, 2039},
    {"a30",        80,  56, 164,  933},
    {"a10",        86,  72, 100,  600, {125, 63, 31}},
    {"a10g",       86,  80, 100,  600},
    {"a40",        86,  84, 100,  696},
    {"rtx3090",    86,  82, 100,  936, {71, 36, 36}},
    {"rtxa6000",   86,  84, 100,  768},
    {"orin",       87,  16, 164,  205},
    {"l4",         89,  58, 100,  300, {121, 60, 30}},
    {"l20",        89,  92, 100,  864},
    {"l40s",       89, 142, 100,  864, {362, 183, 92}},
    {"l40",        89, 142, 100,  864},
    {"rtx4090",    89, 128, 100, 1008, {165, 83, 83}},
    {"h100",       90, 132, 228, 3350, {800, 400, 60}},
    {"h100-pcie",  90, 114, 228, 2000, {756, 378, 51}},
    {"h200",       90, 132, 228, 4800, {800, 400, 60}},
    {"gh200",      90, 132, 228, 4000},
    {"h800",       90, 132, 228, 3350},
    {"h20",        90,  78, 228, 4000},
    {"b200",      100, 148, 228, 8000, {2250, 1100, 75}},
    {"gb200",     100, 152, 228, 8000},
    {"b300",      103, 148, 228, 8000},
    {"gb300",     103, 152, 228, 8000},
    {"thor",      110,  20, 228,  273},
    {"rtx5090",   120, 170, 100, 1792, {210, 105, 105}},
    {"gb10",      121,  48, 100,  273},

    {"sm_75", 75, 40, 64},      {"sm_80", 80, 108, 164},     {"sm_86", 86, 72, 100},   {"sm_87", 87, 16, 164},
    {"sm_88", 88, 12, 100},     {"sm_89", 89, 128, 100},     {"sm_90", 90, 132, 228},  {"sm_90a", 90, 132, 228},
    {"sm_100", 100, 148, 228},  {"sm_101", 101, 20, 228},    {"sm_103", 103, 148, 228},
    {"sm_110", 110, 20, 228},   {"sm_120", 120, 170, 100},   {"sm_121", 121, 48, 100},
};
// clang-format on

/// The row of `target.model()`; null for a GPU that has no name.
const KnownTarget* known_model(const Target& target);

/// `target` with its model's bandwidth. The driver's own figure is never used, since a named target could not
/// match it, and kernels that were warmed for the name would then miss on the GPU.
Target with_known_bandwidth(Target target);

/// The model that a tuning record is for. A GPU that had no name when it was tuned is filed under the
/// driver's words and its SM count, so this is `gh200` for `gh200-480gb-132sm`. A target's name or
/// description, and the driver's name for a known model, are resolved too. Empty for any other text.
std::string canonical_model(std::string_view filed);

}  // namespace kstamp::jit
