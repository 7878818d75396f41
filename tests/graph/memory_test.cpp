// Views and the arena, against brute force.
#include <doctest/doctest.h>

#include "graph/arena.hpp"
#include "graph/view.hpp"
#include "plan/signature.hpp"
#include "tests/support/random.hpp"

namespace kstamp::test {
namespace {

std::vector<i64> offsets_of(const Dims& shape, const Dims& strides) {
  std::vector<i64> offsets{0};
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    std::vector<i64> next;
    for (const i64 offset : offsets) {
      for (i64 i = 0; i < shape[axis]; ++i) next.push_back(offset + i * strides[axis]);
    }
    offsets = next;
  }
  return offsets;
}

Dims random_factors(Random& random, std::size_t rank) {
  Dims shape;
  while (shape.size() < rank) shape.push_back(1);
  for (const i64 factor : {2, 2, 2, 3, 3}) shape[random.next() % rank] *= factor;
  return shape;
}

TEST_CASE("a reshape is a view exactly when some strides reach the same elements") {
  Random random(1);
  int views = 0;
  for (int trial = 0; trial < 2000; ++trial) {
    graph::View view{.shape = random_factors(random, 1 + random.next() % 4)};
    const Dims order = graph::order_ending_with(random.next() % 6, view.shape.size());
    Dims stored = graph::permuted(view.shape, order);
    if (random.one_in(3)) stored[random.next() % stored.size()] += 1;
    view.strides = graph::permuted(detail::dense_strides(stored), graph::inverse(order));
    if (random.one_in(5)) view.strides[random.next() % stored.size()] = 0;

    const Dims shape = random_factors(random, 1 + random.next() % 4);
    const std::vector<i64> wanted = offsets_of(view.shape, view.strides);
    Dims only_strides = detail::dense_strides(shape);
    for (std::size_t axis = 0; axis < shape.size(); ++axis)
      only_strides[axis] = shape[axis] > 1 ? wanted[static_cast<std::size_t>(only_strides[axis])] : 0;
    const std::optional<graph::View> found = graph::reshaped(view, shape);
    REQUIRE(found.has_value() == (offsets_of(shape, only_strides) == wanted));
    if (!found) continue;
    ++views;
    REQUIRE(offsets_of(shape, found->strides) == wanted);
  }
  CHECK(views > 500);
}

TEST_CASE("a small value between two large ones costs the arena no gap") {
  constexpr std::size_t unit = 1024;
  const std::vector<graph::Lifetime> chain{
      {2 * unit, 0, 1}, {2 * unit, 1, 2}, {unit, 2, 3}, {3 * unit, 3, 4}};
  CHECK(graph::plan_arena(chain).bytes == 4 * unit);
}

TEST_CASE("values that are alive together never share bytes of the arena") {
  Random random(2);
  for (int trial = 0; trial < 200; ++trial) {
    std::vector<graph::Lifetime> lifetimes(1 + random.next() % 40);
    for (graph::Lifetime& lifetime : lifetimes) {
      lifetime.bytes = random.next() % 3000;
      lifetime.first = random.next() % 30;
      lifetime.last = lifetime.first + random.next() % (random.one_in(4) ? 30 : 3);
    }
    const graph::Arena arena = graph::plan_arena(lifetimes);
    bool is_sound = arena.bytes >= arena.live_bytes;
    for (std::size_t a = 0; a < lifetimes.size(); ++a) {
      const std::size_t end = arena.offsets[a] + lifetimes[a].bytes;
      is_sound = is_sound && end <= arena.bytes && arena.offsets[a] % 256 == 0;
      for (std::size_t b = 0; b < a; ++b) {
        const bool meet = lifetimes[a].first <= lifetimes[b].last && lifetimes[b].first <= lifetimes[a].last;
        const bool share = std::max(arena.offsets[a], arena.offsets[b]) <
                           std::min(end, arena.offsets[b] + lifetimes[b].bytes);
        is_sound = is_sound && !(meet && share);
      }
    }
    REQUIRE(is_sound);
  }
}

}  // namespace
}  // namespace kstamp::test
