// What the disk caches hold, as far as their entries' heads tell.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>

namespace kstamp::cache {
struct Layers;
}  // namespace kstamp::cache

namespace kstamp::jit {

using IntConstants = std::map<std::string_view, int>;

/// The inverse of `describe` for a kernel's `int` constants. The names are views into `description`.
IntConstants int_constants(std::string_view description);

/// Calls `visit` with the `int` constants of each kernel for this architecture. No entry is verified.
void for_each_cached_kernel(const cache::Layers& layers, const std::string& architecture,
                            const std::function<void(const IntConstants&)>& visit);

}  // namespace kstamp::jit
