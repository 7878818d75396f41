// What a plan reports, and which tensors it takes.
#include <atomic>

#include "kstamp/kstamp.hpp"
#include "plan/call.hpp"
#include "plan/cost_model.hpp"
#include "tests/support/backends.hpp"
#include "tests/support/throws.hpp"
#include "tests/support/views.hpp"
#include "tune/trial/trial.hpp"

namespace kstamp::test {
namespace {

using detail::Access;

ConvDescriptor layer() {
  return {.batch = 4,
          .in_channels = 16,
          .out_channels = 32,
          .input = {6, 5},
          .kernel = {3},
          .padding = {1},
          .epilogue = {bias, relu}};
}

Runtime offline() { return Runtime({.target = Target::named("h100")}); }

/// `can_implement` reads no memory, so any distinct aligned addresses serve.
const void* address(std::size_t which, std::size_t offset = 0) {
  alignas(256) static const std::array<std::byte, 1024> memory{};
  return &memory[256 * which + offset];
}

ConvArguments tensors(std::int64_t batch = 4, std::int64_t height = 6) {
  return {.input = {address(0), DType::f16, {batch, height, 5, 16}},
          .weight = {address(1), DType::f16, {32, 3, 3, 16}},
          .bias = {address(2), DType::f16, {32}},
          .output = {address(3), DType::f16, {batch, height, 5, 32}}};
}

Thrown refuses(const ConvPlan& plan, ErrorKind kind, std::initializer_list<std::string_view> parts,
               const std::function<void(ConvArguments&)>& change) {
  ConvArguments arguments = tensors();
  change(arguments);
  const Verdict verdict = plan.can_implement({}, arguments);
  CHECK(verdict.error == kind);
  CHECK(throws(kind, verdict.message, [&] { plan.run(nullptr, {}, arguments); }));
  return throws(kind, parts, [&] { throw Error(kind, verdict.message); });
}

}  // namespace

TEST_CASE("a plan reports its SKU, its arguments and its kernels") {
  const ConvPlan plan = ConvPlan::select(offline(), layer());
  CHECK(to_string(plan.sku())
            .starts_with("convolution conv f16 channels_last bias+relu sm_90a " + plan.sku().strategy +
                         " BLOCK"));
  CHECK(plan.sku().strategy.ends_with("_wgmma"));
  CHECK(plan.workspace_size() == 0);
  REQUIRE(plan.arguments().size() == 4);
  const Argument& output = plan.arguments().back();
  CHECK((output.name == "output" && output.is_output && output.dtype == DType::f16));
  CHECK(output.shape == Dims{4, 6, 5, 32});
  CHECK(output.strides == Dims{960, 160, 32, 1});
  CHECK(output.bytes == 7680);
  REQUIRE(plan.kernels().size() == 1);
  CHECK(plan.source(0).find("constexpr int IN_CHANNELS = 16;") != std::string::npos);
  CHECK(plan.ptx(0).find("wgmma.mma_async") != std::string::npos);
  CHECK(throws(ErrorKind::invalid_problem, "the plan has 1", [&] { plan.source(1); }));
  CHECK(throws(ErrorKind::no_device, "h100", [&] { plan.run(nullptr, {}, tensors()); }));
}

TEST_CASE("can_implement tells wrong tensors apart, and run throws the same") {
  const ConvPlan plan = ConvPlan::select(offline(), layer());
  CHECK(plan.can_implement({}, tensors()));
  CHECK(plan.can_implement({}, tensors(1)));
  CHECK(plan.can_implement({}, tensors(0)));

  using enum ErrorKind;
  CHECK(refuses(plan, invalid_problem, {"weight", "[32, 3, 3, 16]", "[32, 16, 3, 3]"}, [](auto& a) {
    a.weight.shape = {32, 16, 3, 3};
  }));
  CHECK(refuses(plan, invalid_problem, {"output", "[4, 6, 5, 32]", "[3, 6, 5, 32]"},
                [](auto& a) { a.output.shape[0] = 3; }));
  CHECK(refuses(plan, invalid_problem, {"input", "[4, 6, 5, 16]", "[6, 5, 16]"}, [](auto& a) {
    a.input.shape = {6, 5, 16};
  }));
  CHECK(refuses(plan, invalid_problem, {"input", "[4, 5, 5, 16]"}, [](auto& a) { a = tensors(4, 5); }));
  CHECK(refuses(plan, invalid_problem, {"input", "[-1, 6, 5, 16]"}, [](auto& a) { a = tensors(-1); }));
  CHECK(refuses(plan, invalid_problem, {"\"batch\"", "[5, 6, 5, 16]"}, [](auto& a) { a = tensors(5); }));
  CHECK(refuses(plan, invalid_problem, {"bias", "f16", "f32"}, [](auto& a) { a.bias.dtype = DType::f32; }));
  CHECK(refuses(plan, invalid_problem, {"bias is missing"}, [](auto& a) { a.bias = {}; }));
  CHECK(refuses(plan, invalid_problem, {"residual was given"}, [](auto& a) { a.residual = a.output; }));
  CHECK(refuses(plan, invalid_problem, {"input", "null"}, [](auto& a) { a.input.data = nullptr; }));
  CHECK(refuses(plan, invalid_problem, {"input", "one stride an axis"}, [](auto& a) {
    a.input.strides = {16, 1};
  }));
  CHECK(refuses(plan, invalid_problem, {"input", "2-byte"}, [](auto& a) { a.input.data = address(0, 1); }));
  CHECK(refuses(plan, invalid_problem, {"in place"}, [](auto& a) { a.output.data = a.input.data; }));
  CHECK(refuses(plan, unsupported, {"tensors.input.align to 2"},
                [](auto& a) { a.input.data = address(0, 2); }));
  CHECK(refuses(plan, unsupported, {"tensors.output.strides"}, [](auto& a) {
    a.output.strides = {1920, 320, 64, 1};
  }));
  CHECK(refuses(plan, buffer_too_small, {"output", "7680", "7679"}, [](auto& a) { a.output.bytes = 7679; }));

  const Plan& untyped = plan;
  CHECK(untyped.can_implement(
      {}, std::array{tensors().input, tensors().weight, tensors().bias, tensors().output}));
  CHECK(untyped.can_implement({}, std::array{tensors().input}).message ==
        "the plan takes 4 tensors (input, weight, bias, output), but 1 were given");
}

TEST_CASE("select reads strides and alignment from real tensors, even smaller ones") {
  ConvArguments like = tensors(1);
  like.input.data = address(0, 4);
  like.output.strides = {7, 320, 64, 1};  // One image's stride means nothing.
  const ConvPlan plan = ConvPlan::select(offline(), layer(), like);
  CHECK(plan.arguments().front().align == 4);
  CHECK(plan.arguments().back().strides == Dims{1920, 320, 64, 1});

  REQUIRE(plan.workspace_size() > 0);
  std::byte lent{};
  CHECK(plan.can_implement({&lent, plan.workspace_size()}, like));
  const Verdict verdict = plan.can_implement({&lent, 10}, like);
  CHECK(verdict.error == ErrorKind::buffer_too_small);
  CHECK(verdict.message == text("the workspace needs {} bytes, but has 10", plan.workspace_size()));
}

TEST_CASE("select reads from one image how several lie, in any order of axes") {
  const auto images = [](std::int64_t batch, std::int64_t spare) {
    // As PyTorch's channels_last: shapes are channels-first, and strides are not.
    return ConvArguments{.input = {address(0), DType::f16, {batch, 16, 6, 5}, {480 + spare, 1, 80, 16}},
                         .weight = {address(1), DType::f16, {32, 16, 3, 3}, {144, 1, 48, 16}},
                         .bias = {address(2), DType::f16, {32}},
                         .output = {address(3), DType::f16, {batch, 32, 6, 5}, {960 + spare, 1, 160, 32}}};
  };
  ConvDescriptor descriptor = layer();
  descriptor.layout = Layout::channels_first;
  for (const std::int64_t spare : {0, 64})
    CHECK(ConvPlan::select(offline(), descriptor, images(1, spare)).can_implement({}, images(4, spare)));

  ConvDescriptor same = layer();
  same.batch = descriptor.batch = 1;
  CHECK(ConvPlan::select(offline(), descriptor, images(1, 0)).source(0) ==
        ConvPlan::select(offline(), same).source(0));
}

TEST_CASE("a plan selected with tensors takes those tensors, or select says why not") {
  Random random(1);
  int taken = 0;
  for (int round = 0; round < 2000; ++round) {
    ConvDescriptor descriptor{.batch = random.between(1, 3),
                              .in_channels = random.between(1, 3),
                              .out_channels = 2,
                              .input = {random.between(1, 3), random.between(1, 3)},
                              .kernel = {1},
                              .dynamic = {"input"}};
    ConvDescriptor smaller = descriptor;
    for (std::int64_t* size : {&smaller.batch, &smaller.input[0], &smaller.input[1]})
      *size = random.between(1, *size);
    const Problem bounds = descriptor;
    const Problem call = smaller;
    const auto tensor = [&](int index) {
      const Argument& own = call.arguments()[static_cast<std::size_t>(index)];
      const Argument& whole = random.one_in(2) ? own : bounds.arguments()[static_cast<std::size_t>(index)];
      return Tensor{address(index), own.dtype, own.shape, random_view(random, whole).strides};
    };
    const ConvArguments like{.input = tensor(0), .weight = tensor(1), .output = tensor(2)};
    std::optional<Problem> problem;
    try {
      descriptor.tensors = detail::read_layouts(Access::op(bounds), like.slots());
      problem = descriptor;
    } catch (const Error& error) {
      const std::string message = error.what();
      CHECK_MESSAGE(std::min(message.find("a corner"), message.find("overlap")) != std::string::npos,
                    message);
      continue;
    }
    INFO(problem->to_json(), " ", call.to_json());
    detail::Call checked;
    CHECK_NOTHROW(detail::read_call(Access::op(*problem), like.slots(), checked));
    ++taken;
  }
  CHECK(taken > 1000);
}

TEST_CASE("a dynamic plan takes smaller extents, down to the filter's") {
  ConvDescriptor descriptor = layer();
  descriptor.dynamic = {"input"};
  const ConvPlan plan = ConvPlan::select(offline(), descriptor);
  CHECK(plan.can_implement({}, tensors(2, 1)));
  CHECK(refuses(plan, ErrorKind::invalid_problem, {"\"input\"", "[4, 7, 5, 16]"},
                [](auto& a) { a = tensors(4, 7); }));
  CHECK(refuses(plan, ErrorKind::invalid_problem, {"larger than the padded input"},
                [](auto& a) { a = tensors(4, 0); }));

  descriptor.padding = {2};
  for (const char* strategy : {"gemm_tma_wgmma", "direct_tiled"}) {
    CHECK(refuses(ConvPlan::select(offline(), descriptor, {.strategy = strategy}), ErrorKind::unsupported,
                  {"extent of 0"}, [](auto& a) {
                    a = tensors(4, 0), a.output.shape = {4, 2, 7, 32};
                  }));
  }
}

KERNEL_TEST("the check fails a plan that computes something else, or writes too little or too much") {
  const Plan right = Plan::select(backend.runtime(), layer());
  const auto verdict = [&](const std::function<void(detail::Call&)>& spoil) {
    detail::Choice choice = detail::first_choice(Access::op(right.problem()), backend.runtime().target());
    detail::Launch& launch = choice.recipe.launches.back();
    launch.bind = [spoil, bind = launch.bind](detail::Call call, detail::Binding& binding) {
      spoil(call);
      bind(call, binding);
    };
    return check(detail::make_plan(backend.runtime(), right.problem(), std::move(choice)));
  };
  CHECK(verdict([](detail::Call&) {}).passed);
  CHECK(verdict([](detail::Call& call) {
          call.data[2] = call.data[0];
        }).message.starts_with("output[0, 0, 0, "));
  CHECK(verdict([](detail::Call& call) { call.sizes[0] = 3; }).message.find("960 of 3840 elements") !=
        std::string::npos);
  CHECK(
      !verdict([](detail::Call& call) { call.data[6] = static_cast<std::byte*>(call.data[6]) + 16; }).passed);
}

KERNEL_TEST("one plan runs more batch sizes than it keeps tensor maps for, and each twice") {
  ConvDescriptor descriptor = layer();
  descriptor.batch = 11;
  const Plan plan = Plan::select(backend.runtime(), descriptor);
  detail::Sizes sizes = Access::op(plan.problem()).signature().bounds();
  for (std::uint64_t call = 0; call < 22; ++call) {
    sizes[0] = static_cast<i64>(1 + call % 11);
    CHECK(detail::Checker(plan, {.seed = call, .sizes = sizes}).check(plan).passed);
  }
}

TEST_CASE("a kept tensor map has each call's address and extents") {
  const Runtime runtime = emulated("h100");
  jit::Device& device = device_of(runtime);
  const jit::Memory memory[] = {device.allocate(256), device.allocate(256)};
  detail::MapMemo memo;
  for (const int index : {0, 0, 1, 0, 1}) {
    for (const std::uint64_t rows : {2, 3}) {
      const jit::TensorMapSpec spec{.rank = 2, .extent = {8, rows}, .stride_bytes = {16}, .box = {8, 1}};
      jit::TensorMap kept{};
      jit::TensorMap fresh{};
      memo.encode(device, kept, spec, memory[index].get());
      device.encode(fresh, spec, memory[index].get());
      CHECK(kept.opaque == fresh.opaque);
    }
  }
}

KERNEL_TEST("a residual may be the output itself") {
  ConvDescriptor descriptor = layer();
  descriptor.epilogue = {residual};
  for (const char* strategy : {"", "direct_tiled", "gemm_sync_mma"}) {
    const ConvPlan plan = ConvPlan::select(backend.runtime(), descriptor, {.strategy = strategy});
    const detail::Op& op = Access::op(plan.problem());
    const detail::TensorTools tools(Access::state(plan));
    const std::vector<detail::Buffer> buffers = tools.make_arguments(op, op.signature().bounds(), {}, false);
    ConvArguments arguments{.input = buffers[0].tensor,
                            .weight = buffers[1].tensor,
                            .residual = buffers[5].tensor,
                            .output = buffers[6].tensor};
    const auto result = [&] {
      plan.run(nullptr, {}, arguments);
      std::vector<std::uint16_t> bits(3840);
      tools.device().download(bits.data(), arguments.output.data, 2 * bits.size());
      return bits;
    };
    const std::vector<std::uint16_t> apart = result();
    arguments.output = arguments.residual;
    CHECK(result() == apart);
  }
}

GPU_TEST("one plan runs from many threads that have no context of their own") {
  const Plan plan = Plan::select(gpu(), layer());
  std::atomic<int> passed = 0;
  in_parallel(32, [&](std::size_t seed) { passed += check(plan, seed).passed ? 1 : 0; });
  CHECK(passed == 32);
}

GPU_TEST("each kernel of a chain waits for the one before it") {
  // Kernels overlap their set-up with the prior one's end, so each link reads what was still being written.
  const ConvDescriptor link{.batch = 8,
                            .in_channels = 64,
                            .out_channels = 64,
                            .input = {28, 28},
                            .kernel = {3},
                            .padding = {1},
                            .epilogue = {sigmoid}};
  for (const char* strategy : {"", "direct_tiled", "gemm_async_mma"}) {
    const ConvPlan plan = ConvPlan::select(gpu(), link, {.strategy = strategy});
    const detail::Op& op = Access::op(plan.problem());
    const detail::TensorTools tools(Access::state(plan));
    const auto chain = [&](bool waits_between) {
      const std::vector<detail::Buffer> buffers =
          tools.make_arguments(op, op.signature().bounds(), {}, false);
      ConvArguments arguments{
          .input = buffers[0].tensor, .weight = buffers[1].tensor, .output = buffers[6].tensor};
      std::vector<std::uint16_t> bits(8 * 28 * 28 * 64);
      for (int links = 0; links < 6; ++links) {
        plan.run(nullptr, {}, arguments);
        if (waits_between) tools.device().wait();
        std::swap(arguments.input, arguments.output);
      }
      tools.device().download(bits.data(), arguments.input.data, 2 * bits.size());
      return bits;
    };
    CHECK(chain(false) == chain(true));
  }
}

}  // namespace kstamp::test
