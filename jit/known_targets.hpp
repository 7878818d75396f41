// The GPUs that have a name.
#pragma once

#include <string>
#include <string_view>

namespace kstamp::jit {

struct KnownTarget {
  std::string_view name;
  int compute_capability;
  int sm_count;
  int shared_kib_per_sm;
};

// Of the models that fit a GPU, the first is its model. An architecture stands for its best-known chip.
// clang-format off
inline constexpr KnownTarget known_targets[] = {
    {"t4", 75, 40, 64},
    {"a100", 80, 108, 164},     {"a800", 80, 108, 164},      {"a30", 80, 56, 164},
    {"a10", 86, 72, 100},       {"a10g", 86, 80, 100},       {"a40", 86, 84, 100},
    {"rtx3090", 86, 82, 100},   {"rtxa6000", 86, 84, 100},
    {"orin", 87, 16, 164},
    {"l4", 89, 58, 100},        {"l20", 89, 92, 100},        {"l40s", 89, 142, 100},   {"l40", 89, 142, 100},
    {"rtx4090", 89, 128, 100},
    {"h100", 90, 132, 228},     {"h100-pcie", 90, 114, 228}, {"h200", 90, 132, 228},   {"gh200", 90, 132, 228},
    {"h800", 90, 132, 228},     {"h20", 90, 78, 228},
    {"b200", 100, 148, 228},    {"gb200", 100, 152, 228},
    {"b300", 103, 148, 228},    {"gb300", 103, 152, 228},
    {"thor", 110, 20, 228},
    {"rtx5090", 120, 170, 100},
    {"gb10", 121, 48, 100},

    {"sm_75", 75, 40, 64},      {"sm_80", 80, 108, 164},     {"sm_86", 86, 72, 100},   {"sm_87", 87, 16, 164},
    {"sm_88", 88, 12, 100},     {"sm_89", 89, 128, 100},     {"sm_90", 90, 132, 228},  {"sm_90a", 90, 132, 228},
    {"sm_100", 100, 148, 228},  {"sm_101", 101, 20, 228},    {"sm_103", 103, 148, 228},
    {"sm_110", 110, 20, 228},   {"sm_120", 120, 170, 100},   {"sm_121", 121, 48, 100},
};
// clang-format on

/// The model that a tuning record is for. A GPU that had no name when it was tuned is filed under the
/// driver's words and its SM count, so this is `gh200` for `gh200-480gb-132sm`.
std::string canonical_model(std::string_view filed);

}  // namespace kstamp::jit
