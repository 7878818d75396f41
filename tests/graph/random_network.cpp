#include "tests/graph/random_network.hpp"

#include <algorithm>

#include "tests/support/views.hpp"

namespace kstamp::test {
namespace {

/// Every value in its pool is an image, `[N, C, H, W]`.
class Generator : public Builder {
 public:
  Generator(std::uint64_t seed, std::int64_t side) : Builder(seed) {
    pool_.push_back(
        input({random.between(1, 3), channels(), random.between(2, side), random.between(2, side)}));
    if (random.one_in(3)) pool_.push_back(input(shape(pool_[0])));
  }

  void add_layer() {
    using Layer = Name (Generator::*)(const Name&);
    const auto layer = random.among<Layer>({&Generator::convolve, &Generator::convolve, &Generator::activate,
                                            &Generator::activate, &Generator::combine, &Generator::combine,
                                            &Generator::join, &Generator::cut, &Generator::move_axes,
                                            &Generator::normalize, &Generator::resample});
    pool_.push_back((this->*layer)(random.one_in(4) ? random.among(pool_) : pool_.back()));
  }

  void add_outputs() {
    Name last = pool_.back();
    if (random.one_in(3)) last = add("Flatten", {last});
    if (random.one_in(4)) last = linear(last, channels());
    network.output(add("Identity", {last}));
    while (random.one_in(2)) network.output(add("Identity", {random.among(pool_)}));
  }

 private:
  std::int64_t channels() { return random.among<std::int64_t>({1, 3, 4, 6, 8, 12, 16, 32}); }

  /// An earlier value that has this one's extents on those axes.
  Name fitting(const Name& x, std::initializer_list<std::size_t> axes) {
    std::vector<Name> found;
    for (const Name& other : pool_) {
      if (std::ranges::all_of(axes, [&](std::size_t axis) { return shape(other)[axis] == shape(x)[axis]; }))
        found.push_back(other);
    }
    return random.among(found);
  }

  Name convolve(const Name& x) {
    const std::int64_t own = shape(x)[1];
    if (random.one_in(5)) return conv(x, own, 3, 1, own);
    const Name y =
        conv(x, random.one_in(2) ? own : channels(), random.among({1, 3}), random.one_in(6) ? 2 : 1);
    return random.one_in(3) ? batch_norm(y) : y;
  }

  Name activate(const Name& x) {
    switch (random.between(0, 6)) {
    case 0: return silu(x);
    case 1: return gelu(x);
    case 2: return add("PRelu", {x, weight({shape(x)[1], 1, 1})});
    case 3:
      return add("Add",
                 {x, add("Pow", {add("Sin", {add("Mul", {x, weight({shape(x)[1], 1, 1})})}), number(2)})});
    case 4: return add("Clip", {x, number(-0.5F), number(1)});
    default:
      return add(random.among<std::string>({"Relu", "Tanh", "HardSwish", "Elu", "LeakyRelu", "Abs"}), {x});
    }
  }

  Name combine(const Name& x) {
    const Dims whole = shape(x);
    Dims some = whole;
    for (std::size_t axis = 0; axis < some.size(); ++axis)
      some[axis] = random.one_in(axis == 0 ? 12 : 2) ? whole[axis] : 1;
    const auto kind = random.between(0, 4);
    const Name other = kind == 0   ? weight(some)
                       : kind == 1 ? add("Sigmoid", {mean(x, random.among<Ints>({{2, 3}, {1}, {3}}))})
                                   : fitting(x, {0, 1, 2, 3});
    const auto op = random.among<std::string>({"Add", "Add", "Sub", "Mul", "Max"});
    return add(op, random.one_in(2) ? std::vector{x, other} : std::vector{other, x});
  }

  Name join(const Name& x) {
    if (random.one_in(6) && shape(x)[3] < 20) return concat({x, fitting(x, {0, 1, 2})}, 3);
    if (shape(x)[1] > 64) return conv(x, channels());
    std::vector<Name> parts{fitting(x, {0, 2, 3}), x};
    if (random.one_in(2)) parts.push_back(activate(conv(concat(parts), channels())));
    return concat(parts);
  }

  Name cut(const Name& x) {
    const auto axis = static_cast<std::size_t>(random.among({1, 1, 1, 2, 3}));
    const std::int64_t extent = shape(x)[axis];
    const std::int64_t middle = random.between(0, extent - 1);
    const auto at = static_cast<std::int64_t>(axis);
    if (middle == 0 || random.one_in(2)) return slice(x, at, middle, extent, random.one_in(4) ? 2 : 1);
    const Name rest = slice(x, at, middle, extent);
    return concat({slice(x, at, 0, middle), random.one_in(2) ? rest : activate(rest)}, at);
  }

  Name move_axes(const Name& x) {
    const Dims s = shape(x);
    switch (random.between(0, 4)) {
    case 0: return permute(x, random.among<Ints>({{0, 1, 3, 2}, {0, 2, 3, 1}, {0, 3, 1, 2}}));
    case 1:
      return permute(linear(permute(x, {0, 2, 3, 1}), random.one_in(2) ? s[1] : channels()), {0, 3, 1, 2});
    case 2: return reshape(add("Tanh", {reshape(x, {0, s[1], -1})}), {0, s[2], s[1], s[3]});
    case 3:
      return s[1] % 4 == 0 && s[2] < 20 ? add("DepthToSpace", {x}, {{"blocksize", 2}, {"mode", "CRD"}}) : x;
    default:
      if (s[1] % 2 != 0) return x;
      return reshape(permute(reshape(x, {0, 2, s[1] / 2, s[2], s[3]}), {0, 2, 1, 3, 4}),
                     {0, s[1], s[2], s[3]});
    }
  }

  Name normalize(const Name& x) {
    switch (random.between(0, 3)) {
    case 0: return layer_norm(x, random.among({1, 3}));
    case 1: return group_norm(x, shape(x)[1] % 2 == 0 ? 2 : 1);
    case 2: return add("Softmax", {x}, {{"axis", random.between(1, 3)}});
    default: return batch_norm(x);
    }
  }

  Name resample(const Name& x) {
    const Dims s = shape(x);
    const Attributes window{
        {"kernel_shape", Ints{3, 3}}, {"pads", Ints{1, 1, 1, 1}}, {"strides", Ints(2, random.between(1, 2))}};
    switch (random.between(0, s[2] * s[3] < 400 ? 4 : 1)) {
    case 0: return add(random.one_in(2) ? "MaxPool" : "AveragePool", {x}, window);
    case 1:
      return conv(
          add("Pad", {x, ints({0, 0, 1, 0, 0, 0, 0, 1})}, {{"mode", random.one_in(2) ? "constant" : "edge"}}),
          s[1], 3);
    case 2:
      return add("ConvTranspose", {x, weight({s[1], channels(), 2, 2}, -0.4, 0.4)},
                 {{"strides", Ints{2, 2}}});
    default:
      return add("Resize", {x, "", "", ints({s[0], s[1], 2 * s[2], 2 * s[3]})},
                 {{"mode", random.one_in(2) ? "nearest" : "linear"}});
    }
  }

  std::vector<Name> pool_;
};

}  // namespace

RandomNetwork random_network(std::uint64_t seed, int layers, std::int64_t side) {
  Generator generator(seed, side);
  for (int layer = 0; layer < layers; ++layer) generator.add_layer();
  generator.add_outputs();
  Random& random = generator.random;
  NetworkOptions options{.dtype = random.among({DType::f32, DType::f32, DType::f16, DType::bf16})};
  if (random.one_in(6)) options.math = Math::tf32;
  for (const Argument& argument : schedule(generator.network, options).arguments) {
    if (random.one_in(3)) options.tensors[argument.name] = random_view(random, argument);
  }
  return {std::move(generator.network), options};
}

}  // namespace kstamp::test
