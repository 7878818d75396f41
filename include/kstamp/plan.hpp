// A plan: the kernels chosen for one problem, compiled, loaded and ready to launch.
#pragma once

#include <array>
#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "kstamp/error.hpp"
#include "kstamp/problem.hpp"
#include "kstamp/runtime.hpp"
#include "kstamp/tensor.hpp"

namespace kstamp {

namespace detail {
struct PlanState;
struct Access;
}  // namespace detail

/// Demands on a plan. `select` throws where one cannot be met.
struct Preference {
  std::optional<std::size_t> max_workspace{};  ///< In bytes.
  std::string strategy{};                      ///< Overrides the descriptor's.
  bool deterministic = false;
};

/// Which kernel a plan runs.
struct Sku {
  std::string category{};  ///< `convolution`, `embedding`, `roi`.
  std::string op{};
  DType dtype = DType::f32;
  std::optional<DType> index_dtype{};
  std::optional<Layout> layout{};
  std::vector<std::string> epilogue{};
  std::string architecture{};
  std::string strategy{};
  Tile tile{};
  bool has_dtype = true;  ///< False for a user's template, whose types kstamp does not know.
  std::vector<std::string> prologue{};
};

std::string to_string(const Sku& sku);

/// What a plan promises about its numbers.
struct PrecisionGuarantee {
  DType operands = DType::f32;  ///< The type in which values enter the arithmetic,
  Math math = Math::exact;      ///< unless this rounds them to TF32 first.
  DType accumulator = DType::f32;
  bool deterministic = false;  ///< No result depends on the order in which threads run.
  bool bit_stable = false;     ///< The same plan, sizes and inputs give the same bits on the same GPU model.
};

/// Where a plan's strategy and tile come from.
enum class ChosenBy {
  cost_model,
  exact_record,  ///< This problem was tuned on this GPU model.
  near_record,   ///< One that differs only a little in its sizes was.
};

std::string_view to_string(ChosenBy chosen_by);

/// One kernel of a plan.
struct KernelInfo {
  std::string template_name{};
  std::string key{};  ///< The hash of its SKU, under which it is cached.
  int threads = 0;
  int registers = 0;     ///< Of one thread.
  int shared_bytes = 0;  ///< Of one block.
  int spill_bytes = 0;
};

/// A plan for any op. Plans own no device memory, are cheap to copy, and outlive their `Runtime`.
class Plan {
 public:
  /// Chooses the kernels, by a tuning record or else the cost model, and compiles those that are not in the
  /// cache. It never tunes.
  static Plan select(const Runtime& runtime, const Problem& problem, const Preference& preference = {});

  const Problem& problem() const;
  const Sku& sku() const;
  ChosenBy chosen_by() const;
  const PrecisionGuarantee& precision_guarantee() const;
  std::size_t workspace_size() const;
  const std::vector<Argument>& arguments() const;

  /// The kernels in launch order.
  std::vector<KernelInfo> kernels() const;
  /// The stamped source of one of `kernels()`.
  std::string source(std::size_t kernel) const;
  /// The PTX of one of `kernels()`. This compiles it again, so it needs NVRTC.
  std::string ptx(std::size_t kernel) const;
  /// The machine code that runs, as an ELF file.
  std::string cubin(std::size_t kernel) const;

  /// Whether `run` would take these tensors, given in the order of `arguments()`.
  Verdict can_implement(Workspace workspace, std::span<const Tensor> tensors) const;
  /// Checks the tensors and launches. It does not compile, allocate, lock or wait, and is safe from many
  /// threads and in graph capture.
  void run(Stream stream, Workspace workspace, std::span<const Tensor> tensors) const;

  /// The bytes of device memory that `prepare` fills; 0 if the kernels read the weights as they are.
  std::size_t prepared_size() const;
  /// Copies constant weights to `memory` in the form that the kernels read, and returns a plan whose `run`
  /// uses that copy. `constants` are the arguments that are `is_constant`, in their order. The new plan runs
  /// with those very tensors alone; the caller keeps them and `memory` alive and unchanged. This launches on
  /// `stream` and does not wait.
  [[nodiscard]] Plan prepare(Stream stream, Workspace memory, std::span<const Tensor> constants) const;

 protected:
  /// Every tensor that the op knows, in the order of its arguments struct.
  using Slots = std::span<const Tensor* const>;

  Verdict check_slots(Workspace workspace, Slots slots) const;
  void run_slots(Stream stream, Workspace workspace, Slots slots) const;
  Plan prepare_slots(Stream stream, Workspace memory, Slots slots) const;
  static TensorLayouts layouts_of(const Problem& problem, Slots slots);

 private:
  friend struct detail::Access;
  explicit Plan(std::shared_ptr<const detail::PlanState> state) : state_(std::move(state)) {}

  std::shared_ptr<const detail::PlanState> state_;
};

/// A plan that takes one op's descriptor and named arguments. Use it as `ConvPlan`, `RoiPoolPlan`, ...
template <class Descriptor, class Arguments>
class OpPlan : public Plan {
 public:
  static OpPlan select(const Runtime& runtime, const Descriptor& descriptor,
                       const Preference& preference = {}) {
    return OpPlan(Plan::select(runtime, descriptor, preference));
  }

  /// As `select`, with the strides and alignment of real tensors in place of `descriptor.tensors`.
  static OpPlan select(const Runtime& runtime, Descriptor descriptor, const Arguments& like,
                       const Preference& preference) {
    descriptor.tensors.clear();
    descriptor.tensors = layouts_of(descriptor, like.slots());
    return select(runtime, descriptor, preference);
  }

  /// A template only so that `select(runtime, descriptor, {})` means the default preference.
  template <class = void>
  static OpPlan select(const Runtime& runtime, const Descriptor& descriptor, const Arguments& like) {
    return select(runtime, descriptor, like, Preference{});
  }

  Verdict can_implement(Workspace workspace, const Arguments& arguments) const {
    return check_slots(workspace, arguments.slots());
  }

  void run(Stream stream, Workspace workspace, const Arguments& arguments) const {
    run_slots(stream, workspace, arguments.slots());
  }

  /// As `Plan::prepare`. Of `arguments` it reads only the constants: `{.weight = w}`.
  [[nodiscard]] OpPlan prepare(Stream stream, Workspace memory, const Arguments& arguments) const {
    return OpPlan(prepare_slots(stream, memory, arguments.slots()));
  }

 private:
  explicit OpPlan(Plan plan) : Plan(std::move(plan)) {}
};

}  // namespace kstamp
