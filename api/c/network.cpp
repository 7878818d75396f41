// The C functions that read and build a network.
#include <algorithm>

#include "api/c/tensors.hpp"
#include "api/network/options.hpp"

namespace kstamp::c {
namespace {

Network& open_to_change(kstamp_network* network) {
  open(network, "network");
  return network->network;
}

/// A null name is an empty one, which leaves an optional input or result out.
std::vector<std::string> read_names(const char* const* names, std::size_t count, std::string_view parameter) {
  if (count > 0) not_null(names, parameter);
  std::vector<std::string> read;
  for (std::size_t i = 0; i < count; ++i) read.emplace_back(names[i] == nullptr ? "" : names[i]);
  return read;
}

}  // namespace
}  // namespace kstamp::c

using namespace kstamp;

kstamp_status kstamp_network_create(kstamp_network** network, char** message) {
  return c::guarded(message, [&] {
    *c::not_null(network, "network") = nullptr;
    *network = new kstamp_network{.network = Network()};
  });
}

kstamp_status kstamp_network_from_onnx(const char* path, const char* json, kstamp_network** network,
                                       char** message) {
  return c::guarded(message, [&] {
    *c::not_null(network, "network") = nullptr;
    const OnnxOptions options = json == nullptr ? OnnxOptions{} : detail::read_onnx_options(json);
    *network = new kstamp_network{.network = Network::from_onnx(c::not_null(path, "path"), options)};
  });
}

void kstamp_network_destroy(kstamp_network* network) { c::destroy(network); }

kstamp_status kstamp_network_add_input(kstamp_network* network, const char* name, kstamp_dtype dtype,
                                       int32_t rank, const int64_t* shape, char** message) {
  return c::guarded(message, [&] {
    c::not_null(name, "name");
    c::open_to_change(network).input(name, c::read_dtype(dtype, name), c::read_shape(rank, shape, name));
  });
}

kstamp_status kstamp_network_add_weight(kstamp_network* network, const char* name, kstamp_dtype dtype,
                                        int32_t rank, const int64_t* shape, const void* data, size_t bytes,
                                        char** message) {
  return c::guarded(message, [&] {
    c::not_null(name, "name");
    if (bytes > 0) c::not_null(data, "data");
    c::open_to_change(network).weight(name, c::read_dtype(dtype, name), c::read_shape(rank, shape, name),
                                      {static_cast<const std::byte*>(data), bytes});
  });
}

kstamp_status kstamp_network_add_node(kstamp_network* network, const char* op, const char* const* inputs,
                                      size_t input_count, const char* json, const char* const* results,
                                      size_t result_count, char** message) {
  return c::guarded(message, [&] {
    c::open_to_change(network).add_with_results(
        c::not_null(op, "op"), c::read_names(inputs, input_count, "inputs"),
        json == nullptr ? Attributes{} : detail::read_attributes(json),
        c::read_names(results, result_count, "results"));
  });
}

kstamp_status kstamp_network_add_output(kstamp_network* network, const char* name, char** message) {
  return c::guarded(message, [&] { c::open_to_change(network).output(c::not_null(name, "name")); });
}

kstamp_status kstamp_network_get_shape(const kstamp_network* network, const char* name, int32_t* rank,
                                       int64_t* shape, char** message) {
  return c::guarded(message, [&] {
    c::not_null(rank, "rank");
    const Dims found = c::open(network, "network").network.shape(c::not_null(name, "name"));
    std::ranges::copy(found, c::not_null(shape, "shape"));
    *rank = static_cast<int32_t>(found.size());
  });
}
