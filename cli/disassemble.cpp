#include "cli/disassemble.hpp"

#include <sys/mman.h>
#include <sys/wait.h>

#include <array>
#include <cerrno>
#include <cstdio>
#include <memory>
#include <system_error>

#include "base/text.hpp"

namespace kstamp::cli {

std::string disassemble(std::string_view cubin) {
  constexpr int command_not_found = 127;
  const auto require = [](bool has_worked) {
    if (!has_worked)
      fail(ErrorKind::unsupported, "cannot run nvdisasm: {}", std::generic_category().message(errno));
  };
  // The child inherits this file, which has no name to clean up.
  const std::unique_ptr<FILE, int (*)(FILE*)> input(fdopen(memfd_create("cubin", 0), "w"), std::fclose);
  require(input && std::fwrite(cubin.data(), 1, cubin.size(), input.get()) == cubin.size() &&
          std::fflush(input.get()) == 0);
  FILE* output = popen(text("nvdisasm --print-code /dev/fd/{}", fileno(input.get())).c_str(), "r");
  require(output != nullptr);
  std::string listing;
  std::array<char, 4096> block{};
  while (const std::size_t count = std::fread(block.data(), 1, block.size(), output))
    listing.append(block.data(), count);
  const int status = pclose(output);
  if (WIFEXITED(status) && WEXITSTATUS(status) == command_not_found) {
    fail(ErrorKind::unsupported,
         "--sass needs nvdisasm on the PATH. It comes with the CUDA toolkit, and as the wheel "
         "nvidia-cuda-nvdisasm.");
  }
  if (status != 0)
    fail(ErrorKind::unsupported, "nvdisasm failed. It must be as new as the NVRTC that made the kernel.");
  return listing;
}

}  // namespace kstamp::cli
