// The tensor memory accelerator. A load poisons its box when issued and lands when it is waited for. A store
// reads at its wait, and its box must hold the same bytes then as when it was issued.
#include <algorithm>
#include <cstring>

#include "base/integer.hpp"
#include "tests/harness/machine.hpp"
#include "tests/harness/tensor_map.hpp"

namespace kstamp::emulator {
namespace {

using Position = std::array<i64, 5>;

/// A row that is shorter than its swizzle has the room of a whole one, the rest of which is left alone.
int row_pitch(const MapFields& map) { return std::max<int>(map.row_bytes(), map.swizzle_bytes); }

std::size_t box_bytes(const MapFields& map) { return std::size_t(map.rows()) * row_pitch(map); }

/// The first and last coordinate that the rows of a transfer take along an outer axis.
std::pair<i64, i64> span_of(const MapFields& map, const Transfer& transfer, int axis) {
  if (!map.im2col_pixels)
    return {transfer.coordinates[axis], i64{transfer.coordinates[axis]} + map.box[axis] - 1};
  if (axis == map.rank - 1) return {0, std::numeric_limits<i64>::max()};
  return {map.lower_corner[axis - 1], map.extent[axis] - 1 + map.upper_corner[axis - 1]};
}

/// Null for a row outside the tensor.
u8* row_address(const MapFields& map, const Transfer& transfer, const Position& position) {
  u8* address = map.address;
  for (int axis = 1; axis < map.rank; ++axis) {
    const i64 at = position[axis] + (axis < map.rank - 1 ? transfer.offsets[axis - 1] : 0);
    if (at < 0 || at >= map.extent[axis]) return nullptr;
    address += at * map.stride_bytes[axis - 1];
  }
  return address;
}

/// Calls `visit(shared, global, bytes)` for each 16 bytes of the box, of which the first `bytes` are in
/// bounds.
template <class Visit>
void for_each_chunk(const Transfer& transfer, Visit visit) {
  const MapFields map = decode(transfer.map);
  const i64 first_byte = i64{transfer.coordinates[0]} * map.element_bytes();
  const i64 extent_bytes = map.extent[0] * map.element_bytes();
  Position position;
  std::copy(transfer.coordinates.begin(), transfer.coordinates.end(), position.begin());
  auto shared = reinterpret_cast<std::uintptr_t>(transfer.shared);

  for (int rows = map.rows(); rows > 0; --rows) {
    u8* const row = row_address(map, transfer, position);
    for (i64 at = first_byte; at < first_byte + map.row_bytes(); at += chunk_bytes, shared += chunk_bytes) {
      const i64 inside = row && at >= 0 ? std::clamp<i64>(extent_bytes - at, 0, chunk_bytes) : 0;
      visit(reinterpret_cast<u8*>(swizzled(shared, map.swizzle_bytes)), inside ? row + at : map.address,
            inside);
    }
    shared += row_pitch(map) - map.row_bytes();
    for (int axis = 1; axis < map.rank; ++axis) {
      const auto [first, last] = span_of(map, transfer, axis);
      position[axis] += map.step[axis];
      if (position[axis] <= last) break;
      position[axis] = first;
    }
  }
}

void round_chunk_to_tf32(u8* chunk) {
  std::array<u32, 4> values;
  std::memcpy(values.data(), chunk, chunk_bytes);
  for (u32& bits : values) {
    const bool is_nan = (bits & 0x7fffffff) > 0x7f800000;
    bits = (is_nan ? 0x7fffffff : bits + 0xfff + (bits >> 13 & 1)) & ~0x1fffu;
  }
  std::memcpy(chunk, values.data(), chunk_bytes);
}

void require_im2col_start(const MapFields& map, const Transfer& transfer) {
  for (int axis = 1; axis < map.rank - 1; ++axis) {
    const auto [first, last] = span_of(map, transfer, axis);
    const int start = transfer.coordinates[axis];
    const int offset = transfer.offsets[axis - 1];
    if (start < first || start > last) {
      refuse("an im2col load starts at {} on axis {}, outside its bounding box of {} to {}", start, axis,
             first, last);
    }
    if (offset < 0 || offset >> im2col_bits(map.rank)) {
      refuse("the im2col offset {} does not fit {} unsigned bits", offset, im2col_bits(map.rank));
    }
  }
}

Transfer make_transfer(const char* instruction, const void* shared, const void* encoded, int rank,
                       const int* coordinates, const int* offsets) {
  require_capability(instruction, 90);
  require_prior_kernel_done(instruction);
  Transfer transfer{};
  std::memcpy(&transfer.map, encoded, sizeof transfer.map);
  transfer.shared = static_cast<u8*>(const_cast<void*>(shared));
  std::copy_n(coordinates, rank, transfer.coordinates.begin());
  if (offsets) std::copy_n(offsets, rank - 2, transfer.offsets.begin());

  const MapFields map = decode(transfer.map);
  if (map.mark != MapFields::encoded) refuse("{} is given something that is no tensor map", instruction);
  if (map.rank != rank) refuse("{} has {} coordinates for a map of rank {}", instruction, rank, +map.rank);
  if ((map.im2col_pixels != 0) != (offsets != nullptr))
    refuse("{} mixes the tiled and im2col modes", instruction);
  if (i64{coordinates[0]} * map.element_bytes() % chunk_bytes != 0) {
    refuse("{} is misaligned: its inner coordinate {} is no multiple of 16 bytes", instruction,
           coordinates[0]);
  }
  require_shared(instruction, shared, box_bytes(map), std::max(128, 8 * map.swizzle_bytes));
  if (offsets) require_im2col_start(map, transfer);
  return transfer;
}

void start(Transfer load, void* barrier) {
  for_each_chunk(load, [](u8* shared, const u8*, i64) { std::memset(shared, poison, chunk_bytes); });
  load.barrier = barrier;
  cluster().loads.push_back(std::move(load));
}

void land(const Transfer& load) {
  const MapFields map = decode(load.map);
  for_each_chunk(load, [&](u8* shared, const u8* global, i64 bytes) {
    if (bytes == chunk_bytes) {
      std::memcpy(shared, global, chunk_bytes);
    } else {
      std::memset(shared, 0, chunk_bytes);
      std::memcpy(shared, global, bytes);
    }
    if (map.element == jit::TensorMapSpec::Element::tf32) round_chunk_to_tf32(shared);
  });
  deliver_bytes(load.barrier, static_cast<u32>(map.rows() * map.row_bytes()));
}

void write_out(const Transfer& store) {
  for_each_chunk(store, [&](const u8* shared, u8* global, i64 bytes) {
    if (std::memcmp(shared, &store.at_issue[shared - store.shared], bytes) != 0) {
      refuse(
          "shared offset {} changed between its tma_store and the wait for it; a barrier or a wait is "
          "missing",
          shared - self().block->shared);
    }
    // As on an H200: a store is clipped to whole 16 bytes, so it writes past a row that ends within them.
    if (bytes > 0) std::memcpy(global, shared, chunk_bytes);
  });
}

}  // namespace

void tma_load(void* to, const void* map, void* barrier, int rank, const int* coordinates,
              const int* offsets) {
  Transfer load = make_transfer("tma_load", to, map, rank, coordinates, offsets);
  if (const MapFields fields = decode(load.map); row_pitch(fields) == fields.row_bytes())
    forget_unfenced_writes(to, box_bytes(fields));
  require_mbarrier("tma_load", barrier);
  start(std::move(load), barrier);
}

void tma_multicast(unsigned blocks, void* to, const void* map, void* barrier, int rank,
                   const int* coordinates) {
  Transfer load = make_transfer("tma_multicast", to, map, rank, coordinates, nullptr);
  for (int block = 0; blocks >> block != 0; ++block) {
    if ((blocks >> block & 1) == 0) continue;
    load.shared = static_cast<u8*>(in_block(to, block));
    start(load, mbarrier_in_block("tma_multicast", barrier, block));
  }
}

bool land_awaited_load() {
  std::vector<Transfer>& loads = cluster().loads;
  const auto load = std::find_if(loads.begin(), loads.end(),
                                 [](const Transfer& one) { return waits_only_for_bytes(one.barrier); });
  if (load == loads.end()) return false;
  land(*load);
  loads.erase(load);
  return true;
}

void tma_store(const void* map, const void* from, int rank, const int* coordinates) {
  Transfer store = make_transfer("tma_store", from, map, rank, coordinates, nullptr);
  if (*std::min_element(coordinates, coordinates + rank) < 0) refuse("tma_store has a negative coordinate");
  for_each_chunk(store, [](const u8* shared, const u8*, i64 bytes) {
    if (bytes) require_fenced("tma_store", shared);
  });
  store.at_issue.assign(store.shared, store.shared + box_bytes(decode(store.map)));
  self().stores.add(std::move(store));
}

void tma_store_commit() { self().stores.commit(); }

void tma_store_wait(int pending) {
  // The rest of the block goes first, so that a thread which reuses the box too early does so before this
  // looks.
  if (!self().stores.empty()) let_others_run("tma_store_wait_read");
  self().stores.wait(pending, write_out);
}

}  // namespace kstamp::emulator
