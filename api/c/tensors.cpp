#include "api/c/tensors.hpp"

#include "base/printable.hpp"

namespace kstamp::c {
namespace {

/// The C codes count from KSTAMP_F16, in the order of `dtype_table`.
constexpr kstamp_dtype code_of(DType dtype) { return KSTAMP_F16 + static_cast<kstamp_dtype>(dtype); }
static_assert(code_of(dtype_table.back().dtype) == KSTAMP_I64);
static_assert(Dims::max_rank == KSTAMP_MAX_RANK);

bool is_dtype_code(kstamp_dtype code) {
  return code >= KSTAMP_F16 && code < KSTAMP_F16 + std::ssize(dtype_table);
}

kstamp_tensor element_of(const kstamp_tensor* theirs, std::size_t index, std::string_view name) {
  const std::size_t pitch = size_of_callers(theirs, "tensors");
  const auto* element =
      reinterpret_cast<const kstamp_tensor*>(reinterpret_cast<const char*>(theirs) + index * pitch);
  if (element->struct_size != pitch) {
    fail(ErrorKind::invalid_problem, "the struct_size of {} is {}, but that of the first tensor is {}",
         printable(name), element->struct_size, pitch);
  }
  return read_struct(element, name);
}

Tensor tensor_of(const kstamp_tensor& given, std::string_view name) {
  Tensor tensor{given.data, read_dtype(given.dtype, name), read_shape(given.rank, given.shape, name)};
  if (given.strides != nullptr) tensor.strides = read_shape(given.rank, given.strides, name);
  if (given.bytes != 0) tensor.bytes = given.bytes;
  return tensor;
}

}  // namespace

DType read_dtype(kstamp_dtype code, std::string_view name) {
  if (!is_dtype_code(code))
    fail(ErrorKind::invalid_problem, "the dtype of {} is {}, which is no kstamp_dtype.", printable(name),
         code);
  return static_cast<DType>(code - KSTAMP_F16);
}

Dims read_shape(std::int32_t rank, const std::int64_t* shape, std::string_view name) {
  if (rank < 0 || rank > KSTAMP_MAX_RANK) {
    fail(ErrorKind::invalid_problem, "{} has rank {}, but must have 0 to {} axes", printable(name), rank,
         Dims::max_rank);
  }
  if (rank > 0 && shape == nullptr)
    fail(ErrorKind::invalid_problem, "the shape of {} must not be null", printable(name));
  Dims dims;
  for (std::int32_t axis = 0; axis < rank; ++axis) dims.push_back(shape[axis]);
  return dims;
}

Tensor read_tensor(const kstamp_tensor* theirs, std::size_t index, std::string_view name) {
  return tensor_of(element_of(theirs, index, name), name);
}

void read_tensors(std::string_view taker, std::span<const Argument> arguments, const kstamp_tensor* theirs,
                  std::size_t count, Tensor* ours) {
  if (count != arguments.size()) {
    std::vector<std::string> names;
    for (const Argument& argument : arguments) names.push_back(argument.name);
    fail(ErrorKind::invalid_problem, "tensor_count is {}, but {} takes {} tensors ({})", count, taker,
         names.size(), printable(join(names), 4 * longest_excerpt));
  }
  for (std::size_t i = 0; i < count; ++i) {
    const Argument& argument = arguments[i];
    const kstamp_tensor given = element_of(theirs, i, argument.name);
    if (!is_dtype_code(given.dtype)) {
      fail(ErrorKind::invalid_problem, "the dtype of {} is {}, which is no kstamp_dtype. The plan takes {}.",
           printable(argument.name), given.dtype, to_string(argument.dtype));
    }
    if (given.rank != std::ssize(argument.shape)) {
      fail(ErrorKind::invalid_problem, "{} has rank {}, but the plan takes shape {}",
           printable(argument.name), given.rank, to_string(argument.shape));
    }
    ours[i] = tensor_of(given, argument.name);
  }
}

void write_argument(kstamp_argument* theirs, std::span<const Argument> arguments, std::size_t index,
                    std::string_view noun) {
  if (index >= arguments.size())
    fail(ErrorKind::invalid_problem, "there is no {} {}: the plan has {}", noun, index, arguments.size());
  const Argument& wanted = arguments[index];
  write_struct(theirs,
               {.struct_size = sizeof *theirs,
                .name = wanted.name.c_str(),
                .dtype = code_of(wanted.dtype),
                .rank = static_cast<int32_t>(wanted.shape.size()),
                .shape = wanted.shape.begin(),
                .strides = wanted.strides.begin(),
                .bytes = wanted.bytes,
                .align = static_cast<int32_t>(wanted.align),
                .is_output = wanted.is_output,
                .is_constant = wanted.is_constant},
               noun);
}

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

}  // namespace kstamp::c
