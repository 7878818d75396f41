// The C functions that give a kernel's code.
#include <cstdlib>
#include <cstring>

#include "api/c/boundary.hpp"

namespace kstamp::c {
namespace {

/// `where` picks one of a plan's kernels.
template <class Owner, class... Where>
void give_code(const Owner& owner, std::int32_t form, char** code, std::size_t* size, Where... where) {
  if (form < KSTAMP_CODE_SOURCE || form > KSTAMP_CODE_CUBIN)
    fail(ErrorKind::invalid_problem, "form is {}, but must be a KSTAMP_CODE_ constant", form);
  const std::string bytes = form == KSTAMP_CODE_SOURCE ? owner.source(where...)
                            : form == KSTAMP_CODE_PTX  ? owner.ptx(where...)
                                                       : owner.cubin(where...);
  *code = static_cast<char*>(std::malloc(bytes.size() + 1));
  if (*code == nullptr) throw std::bad_alloc();
  std::memcpy(*code, bytes.c_str(), bytes.size() + 1);
  if (size != nullptr) *size = bytes.size();
}

}  // namespace
}  // namespace kstamp::c

using namespace kstamp;

kstamp_status kstamp_kernel_get_code(const kstamp_kernel* kernel, int32_t form, char** code, size_t* size,
                                     char** message) {
  return c::guarded(message, [&] {
    *c::not_null(code, "code") = nullptr;
    c::give_code(c::open(kernel, "kernel").kernel, form, code, size);
  });
}

kstamp_status kstamp_plan_get_code(const kstamp_plan* plan, size_t index, int32_t form, char** code,
                                   size_t* size, char** message) {
  return c::guarded(message, [&] {
    *c::not_null(code, "code") = nullptr;
    c::give_code(c::open(plan, "plan").plan, form, code, size, index);
  });
}
