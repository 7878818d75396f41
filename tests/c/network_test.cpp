// Networks through the C interface.
#include "tests/c/calls.hpp"
#include "tests/cli/network_files.hpp"
#include "tests/support/allocations.hpp"
#include "tests/support/temporary_folder.hpp"

namespace kstamp::test {
namespace {

using CNetwork = std::shared_ptr<kstamp_network>;
using CNetworkPlan = std::shared_ptr<kstamp_network_plan>;
using Names = std::vector<const char*>;
using Floats = std::vector<float>;

/// With one f32 input, `x`.
CNetwork network_with_input(const std::vector<i64>& shape) {
  kstamp_network* network = nullptr;
  REQUIRE(succeeds(kstamp_network_create, &network));
  REQUIRE(succeeds(kstamp_network_add_input, network, "x", KSTAMP_F32, static_cast<int>(shape.size()),
                   shape.data()));
  return {network, kstamp_network_destroy};
}

kstamp_status add_node(kstamp_network* network, const char* op, const Names& inputs, const char* json,
                       const Names& results, char** message) {
  return kstamp_network_add_node(network, op, inputs.data(), inputs.size(), json, results.data(),
                                 results.size(), message);
}

std::vector<i64> shape_of(const CNetwork& network, const char* name) {
  i64 shape[KSTAMP_MAX_RANK] = {};
  std::int32_t rank = 0;
  REQUIRE(succeeds(kstamp_network_get_shape, network.get(), name, &rank, shape));
  return {shape, shape + rank};
}

CNetwork conv_relu_network(const char* json) {
  const TemporaryFolder folder;
  kstamp_network* network = nullptr;
  REQUIRE(
      succeeds(kstamp_network_from_onnx, folder.write("m.onnx", conv_relu_model()).c_str(), json, &network));
  return {network, kstamp_network_destroy};
}

CNetworkPlan plan_of(const CRuntime& runtime, const CNetwork& network, const char* json = nullptr) {
  kstamp_network_plan* plan = nullptr;
  REQUIRE(succeeds(kstamp_network_plan_create, runtime.get(), network.get(), json, nullptr, &plan));
  return {plan, kstamp_network_plan_destroy};
}

kstamp_network_plan_info info_of(const CNetworkPlan& plan) {
  auto info = sized<kstamp_network_plan_info>();
  REQUIRE(succeeds(kstamp_network_plan_get_info, plan.get(), &info));
  return info;
}

/// Prepares with the replacements, runs on the one input, and returns the one output.
Floats output_of(jit::Device& device, const CNetworkPlan& plan, const Floats& input, const Names& names = {},
                 const std::vector<kstamp_tensor>& weights = {}) {
  const kstamp_network_plan_info info = info_of(plan);
  std::vector<jit::Memory> memory;
  const auto allocate = [&](std::size_t bytes) {
    return memory.emplace_back(device.allocate(bytes + 1)).get();
  };
  kstamp_network_plan* prepared = nullptr;
  REQUIRE(succeeds(kstamp_network_plan_prepare, plan.get(), allocate(info.prepared_size), info.prepared_size,
                   names.data(), weights.data(), weights.size(), &prepared));
  const CNetworkPlan ready(prepared, kstamp_network_plan_destroy);

  kstamp_tensor tensors[2];
  for (std::size_t i = 0; i < 2; ++i) {
    auto argument = sized<kstamp_argument>();
    REQUIRE(succeeds(kstamp_network_plan_get_argument, prepared, i, &argument));
    tensors[i] = {sizeof *tensors, allocate(argument.bytes), argument.dtype, argument.rank,
                  argument.shape,  argument.strides,         argument.bytes};
  }
  device.upload(const_cast<void*>(tensors[0].data), input.data(), tensors[0].bytes);
  REQUIRE(succeeds(kstamp_network_plan_run, prepared, nullptr, allocate(info.workspace_size),
                   info.workspace_size, tensors, 2));
  Floats output(tensors[1].bytes / sizeof(float));
  device.download(output.data(), tensors[1].data, tensors[1].bytes);
  return output;
}

KERNEL_TEST("C: an ONNX network runs with its own weights and with others, and passes its check") {
  const CRuntime runtime = runtime_on(backend);
  jit::Device& device = device_of(runtime->runtime);
  const CNetworkPlan plan = plan_of(runtime, conv_relu_network(R"({"sizes": {"width": 2}})"));
  CHECK(output_of(device, plan, {1, 2, 3, 4}) == Floats{7, 10, 0, 2});

  const float bias[] = {100, 200};
  const i64 two = 2;
  const kstamp_tensor other{sizeof other, bias, KSTAMP_F32, 1, &two, nullptr, sizeof bias};
  CHECK(output_of(device, plan, {1, 2, 3, 4}, {"b"}, {other}) == Floats{107, 110, 215, 222});

  double worst_error = -1;
  CHECK(succeeds(kstamp_network_plan_check, plan.get(), 5, &worst_error));
  CHECK((worst_error >= 0 && worst_error <= 1));

  const kstamp_tensor twice[] = {other, other};
  const char* names[] = {"b", "b", "c", nullptr};
  kstamp_network_plan* none = plan.get();
  CHECK(
      is_invalid("given twice", kstamp_network_plan_prepare, plan.get(), nullptr, 0, names, twice, 2, &none));
  CHECK(none == nullptr);
  CHECK(is_invalid(R"(no weight "c")", kstamp_network_plan_prepare, plan.get(), nullptr, 0, names + 2, twice,
                   1, &none));
  CHECK(is_invalid("must not be null", kstamp_network_plan_prepare, plan.get(), nullptr, 0, names + 3, twice,
                   1, &none));
  CHECK(gives(KSTAMP_ERROR_BUFFER_TOO_SMALL, "prepared weights", kstamp_network_plan_prepare, plan.get(),
              nullptr, 0, nullptr, nullptr, 0, &none));
}

KERNEL_TEST("C: a network that is built node by node runs") {
  const CNetwork network = network_with_input({1, 4});
  const float ceiling = 5;
  REQUIRE(succeeds(kstamp_network_add_weight, network.get(), "top", KSTAMP_F32, 0, nullptr, &ceiling,
                   sizeof ceiling));
  REQUIRE(succeeds(add_node, network.get(), "LeakyRelu", Names{"x"}, R"({"alpha": 0.5})", Names{"leaky"}));
  REQUIRE(succeeds(add_node, network.get(), "Clip", Names{"leaky", nullptr, "top"}, nullptr, Names{"y"}));
  REQUIRE(succeeds(kstamp_network_add_output, network.get(), "y"));
  const CRuntime runtime = runtime_on(backend);
  CHECK(output_of(device_of(runtime->runtime), plan_of(runtime, network), {-8, 0, 3, 9}) ==
        Floats{-4, 0, 3, 5});
}

TEST_CASE("C: attributes of each kind are read from JSON, and a wrong node changes nothing") {
  const CNetwork network = network_with_input({1, 4, 8, 8});
  const auto add = [&](kstamp_status status, const char* part, const char* op, const char* json,
                       const Names& results) {
    return gives(status, part, add_node, network.get(), op, Names{"x"}, json, results);
  };
  CHECK(add(
      KSTAMP_OK, "", "MaxPool",
      R"({"kernel_shape": [3, 3], "strides": [2, 2], "ceil_mode": true, "auto_pad": "NOTSET", "pads": null})",
      {"pooled"}));
  CHECK(shape_of(network, "pooled") == std::vector<i64>{1, 4, 4, 4});
  CHECK(add(KSTAMP_OK, "", "Split", R"({"axis": 1, "num_outputs": 2})", {"left", "right"}));
  CHECK(shape_of(network, "right") == std::vector<i64>{1, 2, 8, 8});
  CHECK(succeeds(add_node, network.get(), "Constant", Names{}, R"({"value_floats": [1, 1, 0.5, 2]})",
                 Names{"scales"}));
  CHECK(succeeds(add_node, network.get(), "Resize", Names{"x", "", "scales"}, nullptr, Names{"resized"}));
  CHECK(shape_of(network, "resized") == std::vector<i64>{1, 4, 4, 16});

  CHECK(add(KSTAMP_ERROR_INVALID, "the attributes: ", "Elu", R"({"alpha": )", {"y"}));
  CHECK(add(KSTAMP_ERROR_INVALID, R"("alpha" must be a number, a string)", "Elu", R"({"alpha": {}})", {"y"}));
  CHECK(add(KSTAMP_ERROR_UNSUPPORTED, "NonZero", "NonZero", nullptr, {"y"}));
  CHECK(add(KSTAMP_ERROR_INVALID, "already", "Relu", nullptr, {"left"}));
  CHECK(add(KSTAMP_OK, "", "Elu", R"({"alpha": 2})", {"y"}));

  const i64 seven[7] = {1, 1, 1, 1, 1, 1, 1};
  CHECK(is_invalid("z has rank 7", kstamp_network_add_input, network.get(), "z", KSTAMP_F32, 7, seven));
  CHECK(is_invalid("no kstamp_dtype", kstamp_network_add_input, network.get(), "z", 0, 1, seven));
  CHECK(is_invalid("has 3 bytes", kstamp_network_add_weight, network.get(), "z", KSTAMP_F32, 1, seven, seven,
                   3));
  CHECK(is_invalid("data must not be null", kstamp_network_add_weight, network.get(), "z", KSTAMP_F32, 1,
                   seven, nullptr, 4));
  CHECK(is_invalid("network must not be null", kstamp_network_add_output, nullptr, "y"));
  auto info = sized<kstamp_network_plan_info>();
  CHECK(is_invalid("no handle from kstamp_network_plan_create", kstamp_network_plan_get_info,
                   reinterpret_cast<kstamp_network_plan*>(network.get()), &info));
}

TEST_CASE("C: a network's options are read from JSON, and its plan describes itself") {
  const CRuntime runtime = offline();
  const CNetwork network = conv_relu_network(R"({"shapes": {"x": [3, 2, 1, 5]}, "outputs": ["mixed"]})");
  const CNetworkPlan plan =
      plan_of(runtime, network,
              R"({"dtype": "half", "math": "exact", "channels_last": true, "tensors": {"x": {"align": 4}}})");
  const kstamp_network_plan_info info = info_of(plan);
  CHECK((info.argument_count == 2 && info.input_count == 1 && info.weight_count == 2 &&
         info.launch_count == 1));
  CHECK(offsetof(kstamp_network_plan_info, launch_count) == 48);

  auto argument = sized<kstamp_argument>();
  REQUIRE(succeeds(kstamp_network_plan_get_argument, plan.get(), 0, &argument));
  CHECK((argument.dtype == KSTAMP_F16 && argument.align == 4 && argument.is_output == 0));
  CHECK(Dims{argument.shape[0], argument.shape[3], argument.strides[1], argument.strides[3]} ==
        Dims{3, 5, 1, 2});
  REQUIRE(succeeds(kstamp_network_plan_get_argument, plan.get(), 1, &argument));
  CHECK(std::string(argument.name) == "mixed");
  REQUIRE(succeeds(kstamp_network_plan_get_weight, plan.get(), 0, &argument));
  CHECK((std::string(argument.name) == "w" && argument.dtype == KSTAMP_F32 && argument.bytes == 16));
  CHECK(is_invalid("no weight 2: the plan has 2", kstamp_network_plan_get_weight, plan.get(), 2, &argument));
  CHECK(is_invalid("takes 2 tensors (x, mixed)", kstamp_network_plan_run, plan.get(), nullptr, nullptr, 0,
                   nullptr, 0));
  CHECK(gives(KSTAMP_ERROR_NO_DEVICE, "", kstamp_network_plan_check, plan.get(), 0, nullptr));

  kstamp_network_plan* no_plan = nullptr;
  for (const auto& [json, part] : {std::pair{R"({"dtyp": "f16"})", R"(Did you mean "dtype"?)"},
                                   {R"({"math": "fast"})", R"("math" cannot be "fast")"},
                                   {"[]", "the options: "}})
    CHECK(
        is_invalid(part, kstamp_network_plan_create, runtime.get(), network.get(), json, nullptr, &no_plan));
  kstamp_network* none = network.get();
  CHECK(is_invalid("a whole number", kstamp_network_from_onnx, "m.onnx", R"({"sizes": {"batch": 1.5}})",
                   &none));
  CHECK(none == nullptr);
  CHECK(
      gives(KSTAMP_ERROR_BAD_FILE, "missing.onnx", kstamp_network_from_onnx, "missing.onnx", nullptr, &none));
}

TEST_CASE("C: a network takes any number of tensors, and up to 64 with no allocation") {
  const auto device = std::make_shared<StubDevice>();
  std::size_t launches = 0;
  device->on_launch = [&](Stream) { ++launches; };
  const CRuntime runtime = offline();
  detail::Access::state(runtime->runtime).device = device;
  for (const std::size_t count : {64, 65}) {
    const CNetwork network = network_with_input({1, 4});
    for (std::size_t i = 1; i < count; ++i) {
      const std::string name = text("y{}", i), previous = i == 1 ? "x" : text("y{}", i - 1);
      REQUIRE(
          succeeds(add_node, network.get(), "Tanh", Names{previous.c_str()}, nullptr, Names{name.c_str()}));
      REQUIRE(succeeds(kstamp_network_add_output, network.get(), name.c_str()));
    }
    const CNetworkPlan plan = plan_of(runtime, network);
    const i64 shape[] = {1, 4};
    std::vector<kstamp_tensor> tensors;
    for (std::size_t i = 0; i < count; ++i)
      tensors.push_back(
          {sizeof(kstamp_tensor), reinterpret_cast<void*>((i + 1) << 32), KSTAMP_F32, 2, shape, nullptr, 0});
    launches = 0;
    const std::size_t before = allocations();
    const kstamp_status status =
        kstamp_network_plan_run(plan.get(), nullptr, nullptr, 0, tensors.data(), count, nullptr);
    const std::size_t allocated = allocations() - before;
    CHECK(status == KSTAMP_OK);
    CHECK(allocated == count - 64);
    CHECK(launches == count - 1);
  }
}

}  // namespace
}  // namespace kstamp::test
