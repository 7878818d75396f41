// Setting and reading the variables of a user's kernel.
#include <algorithm>

#include "base/json.hpp"
#include "base/text.hpp"
#include "ops/custom/state.hpp"

namespace kstamp {
namespace detail::custom {
namespace {

std::string without_spaces(std::string name) {
  std::erase(name, ' ');
  return name;
}

const jit::Variable& variable_named(const KernelState& kernel, const std::string& name) {
  if (const jit::Variable* variable = kernel.find_variable(name)) return *variable;
  std::vector<std::string> names;
  for (const jit::Variable& variable : kernel.variables) names.push_back(variable.name);
  fail(ErrorKind::invalid_problem, "{} has no __constant__ or __device__ variable {}. {}",
       kernel.spec.source->main.name, json::excerpt(name),
       names.empty() ? "It has none." : suggest(name, names));
}

void copy_variable(const KernelState& kernel, Stream stream, const std::string& name,
                   std::span<std::byte> host, jit::Kernel::Copy direction) {
  const jit::Variable& variable = variable_named(kernel, name);
  if (host.size() > variable.bytes) {
    fail(ErrorKind::invalid_problem, "the variable {} has {} bytes, but the values have {}.", variable.name,
         variable.bytes, host.size());
  }
  // A graph would copy from or to the caller's memory whenever it is launched.
  if (attach_device(kernel.runtime, kernel.spec.entry).is_capturing(stream)) {
    fail(ErrorKind::invalid_problem,
         "cannot copy the variable {} on a stream that is being captured. Set it before the graph is "
         "launched.",
         variable.name);
  }
  if (!host.empty()) kernel.kernel.loaded().copy_variable(variable.symbol, host, direction, stream);
}

}  // namespace

const jit::Variable* KernelState::find_variable(const std::string& name) const {
  const std::string wanted = without_spaces(name);
  const auto found = std::ranges::find_if(
      variables, [&](const jit::Variable& variable) { return without_spaces(variable.name) == wanted; });
  return found == variables.end() ? nullptr : &*found;
}

void KernelState::set_variable(Stream stream, const std::string& name,
                               std::span<const std::byte> values) const {
  copy_variable(*this, stream, name, {const_cast<std::byte*>(values.data()), values.size()},
                jit::Kernel::Copy::to_device);
}

}  // namespace detail::custom

std::size_t CustomKernel::variable_bytes(const std::string& name) const {
  return detail::custom::variable_named(*state_, name).bytes;
}

void* CustomKernel::variable_address(const std::string& name) const {
  const jit::Variable& variable = detail::custom::variable_named(*state_, name);
  detail::attach_device(state_->runtime, state_->spec.entry);
  if (void* const address = state_->kernel.loaded().variable_address(variable.symbol)) return address;
  fail(ErrorKind::unsupported, "the driver does not give out the variable {}", variable.name);
}

void CustomKernel::set_bytes(Stream stream, const std::string& name,
                             std::span<const std::byte> values) const {
  state_->set_variable(stream, name, values);
}

void CustomKernel::get_bytes(Stream stream, const std::string& name, std::span<std::byte> values) const {
  detail::custom::copy_variable(*state_, stream, name, values, jit::Kernel::Copy::to_host);
}

}  // namespace kstamp
