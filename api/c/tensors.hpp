// Tensors, arguments and preferences, between their C and C++ forms.
#pragma once

#include <array>
#include <span>
#include <vector>

#include "api/c/boundary.hpp"

namespace kstamp::c {

// `name` is the tensor's, for errors.

DType read_dtype(kstamp_dtype code, std::string_view name);
Dims read_shape(std::int32_t rank, const std::int64_t* shape, std::string_view name);
/// One element of the caller's array, in which they are as far apart as the caller's release made them.
Tensor read_tensor(const kstamp_tensor* theirs, std::size_t index, std::string_view name);

/// Reads one tensor for each of `arguments` into `ours`. `taker` is what takes them, in the words of an
/// error.
void read_tensors(std::string_view taker, std::span<const Argument> arguments, const kstamp_tensor* theirs,
                  std::size_t count, Tensor* ours);

/// The caller's tensors as C++ ones. Up to `OnStack` of them need no allocation.
template <std::size_t OnStack>
class Tensors {
 public:
  Tensors(std::string_view taker, std::span<const Argument> arguments, const kstamp_tensor* theirs,
          std::size_t count)
      : on_heap_(arguments.size() > OnStack ? arguments.size() : 0), count_(count) {
    read_tensors(taker, arguments, theirs, count, on_heap_.empty() ? on_stack_.data() : on_heap_.data());
  }

  std::span<const Tensor> all() const {
    return {on_heap_.empty() ? on_stack_.data() : on_heap_.data(), count_};
  }

 private:
  std::array<Tensor, OnStack> on_stack_;
  std::vector<Tensor> on_heap_;
  std::size_t count_;
};

/// Describes `arguments[index]`, with pointers into it. `noun` is "argument" or "weight".
void write_argument(kstamp_argument* theirs, std::span<const Argument> arguments, std::size_t index,
                    std::string_view noun);

/// `theirs` may be null.
Preference read_preference(const kstamp_plan_options* theirs);

}  // namespace kstamp::c
