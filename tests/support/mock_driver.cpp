#include "tests/support/mock_driver.hpp"

#include <dlfcn.h>
#include <doctest/doctest.h>
#include <unistd.h>

#include "tests/support/child.hpp"
#include "tests/support/command.hpp"
#include "tests/support/temporary_folder.hpp"

namespace kstamp::test {
namespace {

std::string tests_folder() {
  const std::string command = command_path();
  return command.substr(0, command.rfind("/cli/")) + "/tests/";
}

}  // namespace

std::string mock_driver_path() { return tests_folder() + "libmock_driver.so"; }

bool has_mock_driver(const std::string& test_case) {
  const char* driver = std::getenv("KSTAMP_DRIVER");
  if (driver != nullptr && driver == mock_driver_path()) return true;
  const TemporaryFolder scratch;
  Child again([&] {
    setenv("KSTAMP_DRIVER", mock_driver_path().c_str(), 1);
    execl((tests_folder() + "kstamp_tests").c_str(), "kstamp_tests", ("--test-case=" + test_case).c_str(),
          ("--out=" + scratch / "report").c_str(), nullptr);
    return "cannot run the tests again";
  });
  const std::string outcome = again.finish();
  const std::string report = file_contents(scratch / "report");
  CHECK_MESSAGE((outcome.empty() && report.find(" 1 passed | 0 failed") != std::string::npos), report);
  return false;
}

void* mock_function(const char* name) {
  static void* const mock = dlopen(mock_driver_path().c_str(), RTLD_NOW);
  return dlsym(mock, name);
}

jit::cu::Handle make_context(int gpu) {
  jit::cu::Handle context = nullptr;
  call_mock("cuCtxCreate_v2", &context, 0U, gpu);
  return context;
}

Stream make_stream() {
  Stream stream = nullptr;
  KSTAMP_CU(cuStreamCreate, &stream, 0);
  return stream;
}

}  // namespace kstamp::test
