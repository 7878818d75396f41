// The GPU that a plan is made for, as plain data.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace kstamp {

/// All that planning knows of a GPU. Equal targets get equal kernels, so a machine with no GPU can warm them.
struct Target {
  std::string name{};  ///< As the driver or `named` gives it. It steers only which tuning records apply.
  int compute_capability = 0;  ///< 90 for sm_90.
  int sm_count = 0;
  int shared_per_block = 0;  ///< Bytes of shared memory that one block can ask for.
  int shared_per_sm = 0;
  int memory_gb_per_second = 0;  ///< The peak bandwidth of its memory; 0 where that is not known.

  /// A GPU model (`h100`), an architecture (`sm_90a`) or a `description`, in any letter case. Throws `Error`
  /// for anything else.
  static Target named(std::string_view name);
  /// The models and architectures that `named` knows.
  static std::vector<std::string> names();

  /// Model, architecture, SM count and shared memory of an SM, as `orin:sm_87:8sm:164kib`. `named` makes of
  /// it a target that gets the same kernels and tuning records. `kstamp doctor` prints it for each GPU.
  std::string description() const;

  /// What tuning records are filed under: `h100` for that name, for `sm_90a` and for an NVIDIA H100 80GB
  /// HBM3.
  std::string model() const;

  /// What NVRTC compiles for: `sm_80`, `sm_90a`.
  std::string architecture() const;
};

}  // namespace kstamp
