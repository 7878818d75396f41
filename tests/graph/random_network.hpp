// Seeded random networks, made to meet the passes' rules in every combination.
#pragma once

#include "tests/graph/builder.hpp"

namespace kstamp::test {

struct RandomNetwork {
  Network network;
  NetworkOptions options;
};

/// About `layers` layers, on images of up to `side` pixels a side. Its values stay of the size of 1.
RandomNetwork random_network(std::uint64_t seed, int layers, std::int64_t side);

}  // namespace kstamp::test
