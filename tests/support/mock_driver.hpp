// Running a test against tests/jit/mock_driver in place of libcuda.
#pragma once

#include <string>

#include "jit/driver.hpp"

namespace kstamp::test {

std::string mock_driver_path();

/// A process opens one driver for good, so the test case runs again in a new one. True in that one.
bool has_mock_driver(const std::string& test_case);

void* mock_function(const char* name);

template <class... Args>
int call_mock(const char* name, Args... arguments) {
  return reinterpret_cast<int (*)(Args...)>(mock_function(name))(arguments...);
}

/// Makes it current, too.
jit::cu::Handle make_context(int gpu);
/// In the current context.
Stream make_stream();

}  // namespace kstamp::test
