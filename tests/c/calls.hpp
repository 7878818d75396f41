// Calling the C interface from tests.
#pragma once

#include <kstamp.h>

#include "api/c/boundary.hpp"
#include "plan/access.hpp"
#include "tests/support/backends.hpp"
#include "tests/support/throws.hpp"

namespace kstamp::test {

/// Whether `function(arguments..., &message)` gives `status`, and a message that holds `part`.
template <class Function, class... Arguments>
Thrown gives(kstamp_status status, std::string_view part, Function function, Arguments... arguments) {
  char stale[] = "stale";
  char* message = stale;
  const kstamp_status given = function(arguments..., &message);
  const std::string account = message == nullptr ? "" : message;
  const bool as_expected = given == status && (message == nullptr) == (status == KSTAMP_OK) &&
                           account.find(part) != std::string::npos;
  kstamp_message_free(message);
  return {as_expected, text("status {}: {}", given, account)};
}

template <class... Arguments>
Thrown succeeds(Arguments... arguments) {
  return gives(KSTAMP_OK, "", arguments...);
}

template <class... Arguments>
Thrown is_invalid(std::string_view part, Arguments... arguments) {
  return gives(KSTAMP_ERROR_INVALID, part, arguments...);
}

template <class Struct>
Struct sized() {
  Struct value{};
  value.struct_size = sizeof value;
  return value;
}

using CRuntime = std::shared_ptr<kstamp_runtime>;

inline CRuntime offline(kstamp_runtime_options options = sized<kstamp_runtime_options>()) {
  options.target = "h100";
  kstamp_runtime* runtime = nullptr;
  REQUIRE(succeeds(kstamp_runtime_create, &options, &runtime));
  return {runtime, kstamp_runtime_destroy};
}

inline CRuntime runtime_on(const Backend& backend) {
  if (!backend.is_gpu) return std::make_shared<kstamp_runtime>(kstamp_runtime{.runtime = emulated()});
  kstamp_runtime* runtime = nullptr;
  REQUIRE(succeeds(kstamp_runtime_create, nullptr, &runtime));
  return {runtime, kstamp_runtime_destroy};
}

/// Runs no kernel: a launch calls `on_launch`.
struct StubDevice : jit::Device {
  struct StubKernel : jit::Kernel {
    explicit StubKernel(const StubDevice& device) : device(device) {}
    void launch(jit::Dim3, const jit::LaunchShape&, void**, Stream stream) const override {
      device.on_launch(stream);
    }
    const StubDevice& device;
  };

  const Target& target() const override { return h100; }
  std::shared_ptr<const jit::Kernel> load(const jit::KernelSpec&, std::uint32_t, jit::KernelStore&) override {
    return std::make_shared<StubKernel>(*this);
  }
  void attach() const override {}
  void encode(jit::TensorMap&, const jit::TensorMapSpec&, const void*) const override {}
  void readdress(jit::TensorMap&, const void*) const override {}
  jit::Memory allocate(std::size_t) override { return {}; }
  void fill(void*, std::uint8_t, std::size_t) override {}
  void upload(void*, const void*, std::size_t) override {}
  void download(void*, const void*, std::size_t) override {}
  double time_graph(const std::function<void(Stream)>&, double) override { return 0; }

  Target h100 = Target::named("h100");
  std::function<void(Stream)> on_launch;
};

}  // namespace kstamp::test
