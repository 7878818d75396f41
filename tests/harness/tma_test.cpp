#include <array>
#include <cstdint>

#include "tests/harness/probe.hpp"
#include "tests/support/throws.hpp"

namespace kstamp::test {
namespace {

using u16 = std::uint16_t;
using u32 = std::uint32_t;
using Spec = jit::TensorMapSpec;

/// Counts from 1, so that no element looks like the fill.
Buffer<u16> numbered(const Runtime& runtime, int count) {
  return {runtime, tabulate<u16>(count, [](int i) { return i + 1; })};
}

/// Loads a box of `count` elements, and returns them as they lie in shared memory.
template <class T>
std::vector<T> load_tiled(const Runtime& runtime, const jit::TensorMap& map, int count, std::array<int, 3> at,
                          int extra_expected_bytes = 0) {
  const Buffer out(runtime, std::vector<T>(count));
  const int bytes = count * sizeof(T);
  const Probe load(runtime, "tma.cu", "load_tiled", {.block = {32}, .shared_bytes = u32(bytes + 8)});
  load({}, map, out.data(), bytes, bytes + extra_expected_bytes, at[0], at[1], at[2]);
  return out.read();
}

constexpr Spec small_box{.rank = 3, .extent = {16, 4, 1}, .stride_bytes = {32, 128}, .box = {8, 4, 1}};

HOPPER_TEST("a tiled load swizzles, steps, and fills with zeros") {
  const Runtime runtime = backend.runtime();
  const Buffer tensor = numbered(runtime, 3 * 11 * 48);
  for (const u32 swizzle : {0, 32, 64, 128}) {
    CAPTURE(swizzle);
    const int width = swizzle ? swizzle / 2 : 24;
    const Spec spec{.rank = 3,
                    .swizzle_bytes = swizzle,
                    .extent = {43, 11, 3},
                    .stride_bytes = {96, 96 * 11},
                    .box = {u32(width), 15, 2},
                    .step = {1, 2, 1, 1, 1}};
    for (const std::array<int, 3> at : {std::array{-8, -1, 0}, std::array{32, 2, 2}}) {
      const auto wanted = [&](int i) {
        const int line = i / 64;
        if (swizzle) i ^= line % (swizzle / 16) * 8;
        const int x = at[0] + i % width, y = at[1] + i / width % 8 * 2, z = at[2] + i / width / 8;
        return x >= 0 && x < 43 && y >= 0 && y < 11 && z < 3 ? (z * 11 + y) * 48 + x + 1 : 0;
      };
      const auto got = load_tiled<u16>(runtime, encoded(runtime, spec, tensor.data()), 16 * width, at);
      CHECK(difference(got, tabulate<u16>(16 * width, wanted)) == "");
    }
  }
}

HOPPER_TEST("a row that is shorter than its swizzle leaves the rest of its room alone") {
  const Runtime runtime = backend.runtime();
  const Buffer tensor = numbered(runtime, 16 * 48);
  for (const auto& [swizzle, width] : {std::pair{32, 8}, {64, 24}, {128, 40}}) {
    const int pitch = swizzle / 2, loaded = width;
    const Spec spec{.rank = 3,
                    .swizzle_bytes = u32(swizzle),
                    .extent = {48, 16, 1},
                    .stride_bytes = {96, 96 * 16},
                    .box = {u32(loaded), 16, 1}};
    const auto wanted = [&](int i) {
      i ^= i / 64 % (pitch / 8) * 8;
      return i % pitch < loaded ? i / pitch * 48 + i % pitch + 1 : 0x5555;
    };
    const auto got = load_tiled<u16>(runtime, encoded(runtime, spec, tensor.data()), 16 * pitch, {},
                                     32 * (loaded - pitch));
    CHECK(difference(got, tabulate<u16>(16 * pitch, wanted)) == "");
  }
}

HOPPER_TEST("a TF32 map rounds to nearest, and a map can be pointed elsewhere") {
  const Runtime runtime = backend.runtime();
  const std::vector<float> values = {1 + 0x3p-12f, 1 + 0x1p-12f, -1 - 0x3p-12f, 2 - 0x1p-20f};
  const Buffer first(runtime, std::vector<float>(4));
  const Buffer second(runtime, values);
  const auto load = [&](Spec::Element element) {
    const Spec spec{
        .element = element, .rank = 3, .extent = {4, 1, 1}, .stride_bytes = {16, 16}, .box = {4, 1, 1}};
    jit::TensorMap map = encoded(runtime, spec, first.data());
    device_of(runtime).readdress(map, second.data());
    return load_tiled<float>(runtime, map, 4, {});
  };
  CHECK(difference(load(Spec::Element::tf32), {1 + 0x1p-10f, 1, -1 - 0x1p-10f, 2}) == "");
  CHECK(difference(load(Spec::Element::b32), values) == "");
}

/// One axis of a convolution, and the filter tap to load.
struct Axis {
  int input = 1, kernel = 1, stride = 1, padding = 0, dilation = 1, tap = 0;

  int output() const { return (input + 2 * padding - dilation * (kernel - 1) - 1) / stride + 1; }
};

/// Checks a run of 64 output pixels from `first` on, over two images of 12 channels. Axes go W first.
void check_im2col(const Runtime& runtime, int rank, const std::array<Axis, 3>& axes, int first) {
  constexpr int pixels = 64, pitch = 16, channel = 8;
  Spec spec{.rank = u32(rank + 2),
            .im2col_pixels = pixels,
            .extent = {12},
            .stride_bytes = {2 * pitch},
            .box = {8}};
  for (int i = 0; i < rank; ++i) {
    spec.extent[i + 1] = axes[i].input;
    spec.stride_bytes[i + 1] = spec.stride_bytes[i] * axes[i].input;
    spec.step[i + 1] = axes[i].stride;
    spec.lower_corner[i] = -axes[i].padding;
    spec.upper_corner[i] = axes[i].padding - (axes[i].kernel - 1) * axes[i].dilation;
  }
  spec.extent[rank + 1] = 2;
  const Buffer tensor = numbered(runtime, spec.stride_bytes[rank]);

  // W, H, D and the image of an output pixel's first tap.
  const auto origin = [&](int pixel) {
    std::array<int, 4> at;
    for (int i = 0; i < 3; pixel /= axes[i++].output())
      at[i] = pixel % axes[i].output() * axes[i].stride - axes[i].padding;
    at[3] = pixel;
    return at;
  };
  const auto offset = [&](int i) { return axes[i].tap * axes[i].dilation; };
  const auto wanted = [&](int element) {
    const std::array<int, 4> at = origin(first + element / 8);
    int index = at[3];
    for (int i = 2; i >= 0; --i) {
      if (at[i] + offset(i) < 0 || at[i] + offset(i) >= axes[i].input) return 0;
      index = index * axes[i].input + at[i] + offset(i);
    }
    return at[3] < 2 && channel + element % 8 < 12 ? index * pitch + channel + element % 8 + 1 : 0;
  };

  const Buffer out(runtime, std::vector<u16>(pixels * 8));
  const std::array<int, 4> start = origin(first);
  Probe(runtime, "tma.cu", "load_im2col", {.block = {32}, .shared_bytes = pixels * 16 + 8})(
      {}, encoded(runtime, spec, tensor.data()), out.data(), pixels * 16, rank, channel, start[3],
      std::array{start[2], start[1], start[0]}, std::array{offset(2), offset(1), offset(0)});
  CHECK(difference(out.read(), tabulate<u16>(pixels * 8, wanted)) == "");
}

HOPPER_TEST("an im2col load wraps over rows and images") {
  const Runtime runtime = backend.runtime();
  check_im2col(runtime, 1, {Axis{50, 5, 2, 3, 2, 4}}, 3);
  check_im2col(runtime, 2, {Axis{7, 3, 1, 1, 1, 0}, Axis{6, 3, 1, 1, 1, 2}}, 30);
  check_im2col(runtime, 2, {Axis{12, 3, 3, 2, 2, 1}, Axis{9, 2, 2, 0, 1, 1}}, 5);
  check_im2col(runtime, 3, {Axis{5, 3, 2, 1, 1, 2}, Axis{4, 1, 1, 0, 1, 0}, Axis{6, 2, 1, 1, 3, 1}}, 17);
}

constexpr Spec store_target{
    .rank = 2, .swizzle_bytes = 32, .extent = {16, 20}, .stride_bytes = {64}, .box = {16, 16}};

/// Stores the box at (8, 9) of 20 rows of `width` elements, within 24 rows of 32.
std::string store_difference(const Runtime& runtime, int width, bool fences = true, bool waits = true,
                             bool meets_after = true) {
  const Buffer tensor(runtime, std::vector<u16>(24 * 32, 7777));
  Spec spec = store_target;
  spec.extent[0] = width;
  const Probe store(runtime, "tma.cu", "store", {.block = {32}, .shared_bytes = 512});
  store({}, encoded(runtime, spec, tensor.data()), 8, 9, fences, waits, meets_after);
  const auto wanted = [&](int i) {
    const int x = i % 32, y = i / 32;
    return x >= 8 && x < (width + 7) / 8 * 8 && y >= 9 && y < 20 ? (y - 9) * 100 + x - 8 : 7777;
  };
  return difference(tensor.read(), tabulate<u16>(24 * 32, wanted));
}

HOPPER_TEST("a store of matrices leaves through TMA, clipped to the tensor") {
  CHECK(store_difference(backend.runtime(), 24) == "");
  CHECK(store_difference(backend.runtime(), 16) == "");
}

HOPPER_TEST("a store writes the whole of the 16 bytes in which a row ends") {
  CHECK(store_difference(backend.runtime(), 19) == "");
}

EMULATED_TEST("a store with no fence, wait or barrier is refused") {
  const Runtime runtime = emulated();
  CHECK(throws(ErrorKind::driver, "no fence_async_shared", [&] { store_difference(runtime, 24, false); }));
  CHECK(throws(ErrorKind::driver, "before waiting for its TMA store",
               [&] { store_difference(runtime, 24, true, false); }));
  CHECK(throws(ErrorKind::driver, "changed between",
               [&] { store_difference(runtime, 24, true, true, false); }));
}

EMULATED_TEST("a load with a wrong byte count or a misaligned start is refused") {
  const Runtime runtime = emulated();
  const Buffer tensor = numbered(runtime, 64);
  const jit::TensorMap map = encoded(runtime, small_box, tensor.data());
  CHECK(throws(ErrorKind::driver, {"deadlock", "and 16 bytes"},
               [&] { load_tiled<u16>(runtime, map, 32, {}, 16); }));
  CHECK(throws(ErrorKind::driver, "nothing waited for", [&] { load_tiled<u16>(runtime, map, 32, {}, -64); }));
  CHECK(throws(ErrorKind::driver, "misaligned", [&] { load_tiled<u16>(runtime, map, 32, {3, 0, 0}); }));
}

HOPPER_TEST("maps past the limits are refused") {
  const Runtime runtime = backend.runtime();
  const Buffer tensor = numbered(runtime, 64);
  const Spec im2col{
      .rank = 4, .im2col_pixels = 8, .extent = {8, 2, 2, 2}, .stride_bytes = {16, 32, 64}, .box = {8}};
  const auto refused = [&](Spec spec, auto change) {
    encoded(runtime, spec, tensor.data());
    change(spec);
    try {
      encoded(runtime, spec, tensor.data());
    } catch (const Error&) {
      return true;
    }
    return false;
  };
  CHECK_THROWS_AS(encoded(runtime, small_box, tensor.data() + 4), Error);
  CHECK(refused(small_box, [](Spec& spec) { spec.extent[1] = 0; }));
  CHECK(refused(small_box, [](Spec& spec) { spec.extent[1] = (1ull << 32) + 1; }));
  CHECK(refused(small_box, [](Spec& spec) { spec.stride_bytes[0] = 40; }));
  CHECK(refused(small_box, [](Spec& spec) { spec.stride_bytes[1] = 1ull << 40; }));
  CHECK(refused(small_box, [](Spec& spec) { spec.box[0] = 12; }));
  CHECK(refused(small_box, [](Spec& spec) { spec.box[1] = 257; }));
  CHECK(refused(small_box, [](Spec& spec) { spec.step[1] = 9; }));
  CHECK(refused(small_box, [](Spec& spec) { spec.box[0] = 24, spec.swizzle_bytes = 32; }));
  CHECK(refused(im2col, [](Spec& spec) { spec.im2col_pixels = 1025; }));
  CHECK(refused(im2col, [](Spec& spec) { spec.lower_corner[0] = -129; }));
  CHECK(refused(im2col, [](Spec& spec) { spec.upper_corner[1] = 128; }));
  CHECK(refused(im2col, [](Spec& spec) { spec.upper_corner[0] = -2; }));
}

}  // namespace
}  // namespace kstamp::test
