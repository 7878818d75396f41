// The C functions of a plan.
#include <algorithm>
#include <array>

#include "api/c/boundary.hpp"
#include "plan/call.hpp"

namespace kstamp::c {
namespace {

/// The C codes count from KSTAMP_F16, in the order of `dtype_table`.
constexpr kstamp_dtype code_of(DType dtype) { return KSTAMP_F16 + static_cast<kstamp_dtype>(dtype); }
static_assert(code_of(dtype_table.back().dtype) == KSTAMP_I64);

Preference read_preference(const kstamp_plan_options* theirs) {
  if (theirs == nullptr) return {};
  const kstamp_plan_options given = read_struct(theirs, "options");
  Preference preference{.deterministic = given.deterministic != 0};
  if (given.limit_workspace != 0) {
    preference.max_workspace = given.max_workspace;
  } else if (given.max_workspace != 0) {
    fail(ErrorKind::invalid_problem, "max_workspace is {}, but limit_workspace is 0. Set both, or neither.",
         given.max_workspace);
  }
  return preference;
}

void read_tensor(const kstamp_tensor& given, const Argument& argument, Tensor& tensor) {
  if (given.dtype < KSTAMP_F16 || given.dtype >= KSTAMP_F16 + std::ssize(dtype_table)) {
    fail(ErrorKind::invalid_problem, "the dtype of {} is {}, which is no kstamp_dtype. The plan takes {}.",
         argument.name, given.dtype, to_string(argument.dtype));
  }
  if (given.rank != std::ssize(argument.shape)) {
    fail(ErrorKind::invalid_problem, "{} has rank {}, but the plan takes shape {}", argument.name, given.rank,
         to_string(argument.shape));
  }
  if (given.shape == nullptr)
    fail(ErrorKind::invalid_problem, "the shape of {} must not be null", argument.name);

  tensor.data = given.data;
  tensor.dtype = static_cast<DType>(given.dtype - KSTAMP_F16);
  for (int axis = 0; axis < given.rank; ++axis) {
    tensor.shape.push_back(given.shape[axis]);
    if (given.strides != nullptr) tensor.strides.push_back(given.strides[axis]);
  }
  if (given.bytes != 0) tensor.bytes = given.bytes;
}

/// The caller's tensors as C++ ones, on the stack.
class Tensors {
 public:
  /// `taker` is what takes one tensor for each of `arguments`, in the words of an error.
  Tensors(std::string_view taker, std::span<const Argument> arguments, const kstamp_tensor* theirs,
          std::size_t count)
      : count_(count) {
    if (count != arguments.size()) {
      std::vector<std::string> names;
      for (const Argument& argument : arguments) names.push_back(argument.name);
      fail(ErrorKind::invalid_problem, "tensor_count is {}, but {} takes {} tensors ({})", count, taker,
           names.size(), join(names));
    }
    if (count == 0) return;
    // The elements are as far apart as the caller's release made them.
    const std::size_t pitch = size_of_callers(theirs, "tensors");
    for (std::size_t i = 0; i < count; ++i) {
      const auto* element =
          reinterpret_cast<const kstamp_tensor*>(reinterpret_cast<const char*>(theirs) + i * pitch);
      if (element->struct_size != pitch) {
        fail(ErrorKind::invalid_problem, "the struct_size of {} is {}, but that of the first tensor is {}",
             arguments[i].name, element->struct_size, pitch);
      }
      read_tensor(read_struct(element, arguments[i].name), arguments[i], tensors_[i]);
    }
  }

  std::span<const Tensor> all() const { return {tensors_.data(), count_}; }

 private:
  std::array<Tensor, detail::max_slots> tensors_;
  std::size_t count_;
};

}  // namespace
}  // namespace kstamp::c

using namespace kstamp;

kstamp_status kstamp_plan_create(const kstamp_runtime* runtime, const char* json,
                                 const kstamp_plan_options* options, kstamp_plan** plan, char** message) {
  return c::guarded(message, [&] {
    *c::not_null(plan, "plan") = nullptr;
    const Runtime& opened = c::open(runtime, "runtime").runtime;
    const Problem problem = Problem::from_json(c::not_null(json, "json"));
    const Plan selected = Plan::select(opened, problem, c::read_preference(options));
    *plan = new kstamp_plan{.plan = selected, .sku = to_string(selected.sku())};
  });
}

void kstamp_plan_destroy(kstamp_plan* plan) { c::destroy(plan); }

kstamp_status kstamp_plan_get_info(const kstamp_plan* plan, kstamp_plan_info* info, char** message) {
  return c::guarded(message, [&] {
    const kstamp_plan& opened = c::open(plan, "plan");
    c::write_struct(info,
                    {.struct_size = sizeof *info,
                     .sku = opened.sku.c_str(),
                     .workspace_size = opened.plan.workspace_size(),
                     .argument_count = opened.plan.arguments().size(),
                     .prepared_size = opened.plan.prepared_size()},
                    "info");
  });
}

kstamp_status kstamp_plan_get_argument(const kstamp_plan* plan, size_t index, kstamp_argument* argument,
                                       char** message) {
  return c::guarded(message, [&] {
    const std::vector<Argument>& arguments = c::open(plan, "plan").plan.arguments();
    if (index >= arguments.size()) {
      fail(ErrorKind::invalid_problem, "there is no argument {}: the plan has {}", index, arguments.size());
    }
    const Argument& wanted = arguments[index];
    c::write_struct(argument,
                    {.struct_size = sizeof *argument,
                     .name = wanted.name.c_str(),
                     .dtype = c::code_of(wanted.dtype),
                     .rank = static_cast<int32_t>(wanted.shape.size()),
                     .shape = wanted.shape.begin(),
                     .strides = wanted.strides.begin(),
                     .bytes = wanted.bytes,
                     .align = static_cast<int32_t>(wanted.align),
                     .is_output = wanted.is_output,
                     .is_constant = wanted.is_constant},
                    "argument");
  });
}

kstamp_status kstamp_plan_run(const kstamp_plan* plan, void* stream, void* workspace, size_t workspace_size,
                              const kstamp_tensor* tensors, size_t tensor_count, char** message) {
  return c::guarded(message, [&] {
    const Plan& opened = c::open(plan, "plan").plan;
    opened.run(static_cast<Stream>(stream), {workspace, workspace_size},
               c::Tensors("the plan", opened.arguments(), tensors, tensor_count).all());
  });
}

kstamp_status kstamp_plan_can_implement(const kstamp_plan* plan, void* workspace, size_t workspace_size,
                                        const kstamp_tensor* tensors, size_t tensor_count, char** message) {
  return c::guarded(message, [&] {
    const Plan& opened = c::open(plan, "plan").plan;
    const Verdict verdict = opened.can_implement(
        {workspace, workspace_size}, c::Tensors("the plan", opened.arguments(), tensors, tensor_count).all());
    if (!verdict) throw Error(*verdict.error, verdict.message);
  });
}

kstamp_status kstamp_plan_prepare(const kstamp_plan* plan, void* stream, void* memory, size_t memory_size,
                                  const kstamp_tensor* tensors, size_t tensor_count, kstamp_plan** prepared,
                                  char** message) {
  return c::guarded(message, [&] {
    *c::not_null(prepared, "prepared") = nullptr;
    const kstamp_plan& opened = c::open(plan, "plan");
    const std::vector<Argument> constants = detail::constants_of(opened.plan.arguments());
    const Plan result = opened.plan.prepare(static_cast<Stream>(stream), {memory, memory_size},
                                            c::Tensors("prepare", constants, tensors, tensor_count).all());
    *prepared = new kstamp_plan{.plan = result, .sku = opened.sku};
  });
}
