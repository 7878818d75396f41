// The constants of the Hopper cost model, wgmma_cost.cpp. bench/refit_cost_model.py fits them to measured
// times and rewrites the values here: see docs/cost_model.md.
#pragma once

#include "kstamp/target.hpp"

namespace kstamp::detail::conv {

/// The peak bandwidth of an H200's memory. It is also assumed for a target whose own is not known.
inline constexpr double reference_gb_per_second = 4800;

/// Every member is a positive `double` on a line of its own, since the fit reads this file.
struct WgmmaConstants {
  // One step of the mainloop: loading BLOCK_K channels into a stage, and multiplying them.

  /// Bytes a cycle that one SM can take in from the L2 cache.
  double sm_load_bytes_per_cycle = 211;
  /// The same in a weight gradient.
  double weight_gradient_sm_load_bytes_per_cycle = 99.4;
  /// One SM's share of the L2 cache's bandwidth, for data that the next block does not load too.
  double l2_bytes_per_cycle = 39.9;
  /// One SM's share of the L2 cache's bandwidth in a weight gradient with no SPLIT_K.
  double weight_gradient_l2_bytes_per_cycle = 30.5;
  /// L2 traffic with multicast, over the bytes that a block asks for.
  double multicast_l2_factor = 0.967;
  /// Cycles for the blocks of a cluster with multicast to meet at their start and end.
  double multicast_start_cycles = 790;
  /// Fraction by which a step is slower where the blocks of a cluster wait for each other.
  double multicast_step_penalty = 0.0903;
  /// Bytes a cycle that SMs get from one slice of the L2 cache, where many ask for the same lines.
  double l2_slice_bytes_per_cycle = 311;
  /// Neighbouring bytes that lie in the same slice.
  double l2_slice_run_bytes = 3130;
  /// Bytes of L2 bandwidth that a row of a TMA load costs beyond its own.
  double l2_overhead_bytes_per_row = 7.96;
  /// Bytes a cycle of shared memory, for the loads that fill it and the wgmma that read it.
  double shared_bytes_per_cycle = 149;
  /// Shared-memory traffic of an A operand that is gathered into registers, over that of one read in place.
  double register_operand_traffic_factor = 3.36;
  /// Cycles that a warpgroup waits to gather the A operand of one wgmma into registers.
  double register_operand_cycles = 90.3;
  /// Cycles of a step spent waiting for its wgmma to end, where the A operand is in registers.
  double register_operand_drain_cycles = 42;
  /// Shared-memory traffic of stacked_wgmma's input rows, over their size.
  double stacked_traffic_factor = 1.02;
  /// Cycles of each wait for wgmma within a step of stacked_wgmma.
  double stacked_wait_cycles = 26.7;
  /// Cycles for stacked_wgmma to add one tap's partial sum to one result.
  double stacked_cycles_per_partial_sum = 0.0765;
  /// Cycles of the TMA unit for each byte that it loads.
  double tma_cycles_per_byte = 0.00106;
  /// Cycles of the TMA unit for each row that it loads.
  double tma_cycles_per_row = 2.09;
  /// Cycles of the TMA unit for each row that it loads in a weight gradient.
  double weight_gradient_tma_cycles_per_row = 1.53;
  /// Cycles of the TMA unit for each row that patch_wgmma loads.
  double tma_cycles_per_patch_row = 2.82;
  /// Extra cycles of the TMA unit for a row that lies past the last output channel or pixel.
  double tma_cycles_per_empty_row = 9.16;
  /// Extra cycles of the TMA unit for a row that ends past the tensor's last channel.
  double tma_cycles_per_clipped_row = 1.79;
  /// Extra cycles of the TMA unit for a row that lies in two cache lines.
  double tma_cycles_per_straddling_row = 2.27;
  /// Extra cycles of the TMA unit for each pixel of an im2col load.
  double tma_cycles_per_im2col_pixel = 0.603;
  /// Cycles from the issue of a stage's loads to their first byte. More stages hide it.
  double load_latency_cycles = 1830;
  /// Bytes a cycle at which one stage's loads arrive, after their latency.
  double stage_bytes_per_cycle = 64;
  /// Cycles that one block needs for a step, however small the step is.
  double least_step_cycles = 317;
  /// The same in a weight gradient.
  double weight_gradient_least_step_cycles = 118;
  /// Fraction by which a step is slower with four consumer warpgroups.
  double four_warpgroups_penalty = 0.0928;
  /// Fraction by which a step is slower where a warpgroup has more than 64 rows.
  double several_slabs_penalty = 0.0183;
  /// The time of the products over their nominal cycles, since the clock falls under their load.
  double product_factor = 1.28;

  // The epilogue of one tile. A result is one element of the output.

  /// Cycles that an epilogue takes, however small the tile is.
  double epilogue_latency_cycles = 588;
  /// The same in a weight gradient.
  double weight_gradient_epilogue_latency_cycles = 175;
  /// Cycles of the TMA unit to begin storing a tile.
  double tma_cycles_per_stored_tile = 470;
  /// Cycles of the TMA unit for each row that it stores.
  double tma_cycles_per_stored_row = 0.903;
  /// Fraction by which a stored row is slower where pixels do not end on 32 bytes.
  double unaligned_store_penalty = 2.55;
  /// Fraction of a tile's TMA load time that does not overlap its TMA stores.
  double load_share_beside_stores = 0.865;
  /// Cycles for each result and each activation as costly as a sigmoid.
  double cycles_per_activation = 0.046;
  /// Cycles for each result whose residual is loaded without TMA.
  double cycles_per_direct_residual = 0.101;
  /// Cycles for each result that is stored from registers into partly filled sectors.
  double cycles_per_scattered_store = 0.258;
  /// Extra cycles for each result of one phase of a stride, whose neighbours in a plane are of other phases.
  double cycles_per_phase_store = 1.53;
  /// Bytes of shared-memory traffic for each byte that the consumers transpose.
  double transposing_traffic_factor = 4.37;
  /// Cycles for which such a step leaves the tensor cores idle, at its barrier.
  double transposing_step_cycles = 204;
  /// Cycles for each result of a tile whose rows are channels, where it is stored without TMA.
  double cycles_per_transposed_store = 0.0381;
  /// Cycles for each 64 x 64 results of such a tile, or fewer at its end.
  double cycles_per_relayed_piece = 503;
  /// Fraction by which those are slower where planes do not end on 8 bytes.
  double odd_plane_penalty = 0.274;
  /// Cycles of one warpgroup for each result, in an epilogue that no mainloop overlaps.
  double exposed_cycles_per_result = 0.0317;
  /// Cycles of one warpgroup for each result, in an epilogue that no mainloop overlaps, where the tile's rows
  /// are channels.
  double exposed_cycles_per_swapped_result = 0.00443;
  /// The same in a weight gradient.
  double exposed_cycles_per_weight = 0.031;
  /// Cycles of one warpgroup for each result and costly activation, in an epilogue that no mainloop overlaps.
  double exposed_cycles_per_activation = 0.0644;
  /// Factor on the cost of stores without TMA, in an epilogue that no mainloop overlaps.
  double exposed_store_factor = 1.6;
  /// Cycles that a tile waits for its residual, where the mainloop is too short to hide that.
  double residual_latency_cycles = 1350;
  /// Cycles for the blocks of a SPLIT_K cluster to meet.
  double split_k_latency_cycles = 1350;
  /// The same in a weight gradient.
  double weight_gradient_split_k_cycles = 2420;
  /// Cycles for each partial sum that a block gets from the others of its SPLIT_K cluster.
  double split_k_cycles_per_partial_sum = 0.25;

  // The start and the end of one block.

  /// Bytes a cycle at which an SM's first stage arrives.
  double first_load_bytes_per_cycle = 49.1;
  /// Bytes a cycle at which a block loads a filter that it keeps in shared memory.
  double filter_fill_bytes_per_cycle = 57.4;
  /// Cycles for each TMA row while a block loads a filter that it keeps in shared memory.
  double filter_fill_cycles_per_row = 0.685;
  /// Fraction by which a kept filter's row loads more slowly if it lies past the last output channel.
  double empty_filter_row_penalty = 0.858;
  /// Cycles for each byte of a kept filter that the first tile's products do not hide.
  double exposed_cycles_per_filter_byte = 0.00696;
  /// Fraction by which a kernel after a copy is slower if an SM has room for more blocks than its share.
  double uneven_start_penalty = 0.147;
  /// Cycles for each result of an SM's last tiles, which leave after every load has ended.
  double tail_cycles_per_result = 0.203;
  /// The same in a weight gradient.
  double weight_gradient_tail_cycles_per_result = 0.264;
  /// The same for a partial sum that goes to the workspace.
  double tail_cycles_per_partial_sum = 0.464;
  /// Extra cycles for each result of an SM's last tiles and each costly activation.
  double tail_cycles_per_activation = 0.159;
  /// Extra cycles for each result of an SM's last tiles, where rows are channels and TMA does not store them.
  double tail_cycles_per_transposed_store = 0.00645;
  /// Extra cycles for each result of an SM's last tiles that is stored into partly filled sectors.
  double tail_cycles_per_scattered_store = 0.223;
  /// Cycles lost where shared memory has no room for a block of the next kernel to start early.
  double no_overlap_cycles = 13.6;
  /// Cycles to set up a second team of consumers, for ping-pong.
  double ping_pong_cycles = 5.74;
  /// Fraction by which a kernel is slower if clusters of over two blocks nearly fill the GPU.
  double crowded_clusters_penalty = 0.162;

  // The whole GPU.

  /// The clock of an SM under load.
  double cycles_per_microsecond = 2610;
  /// What kernels get of a memory whose peak is `reference_gb_per_second`. Other memories are in proportion.
  double memory_bytes_per_microsecond = 4.68e+06;
  /// Memory bandwidth falls as the average SM's load over the busiest's, to this power.
  double imbalance_exponent = 0.0888;
  /// Bytes of loads in flight on each SM at which memory gives half of its bandwidth.
  double bytes_in_flight_for_half_bandwidth = 640;
  /// Fraction by which memory is slower for input rows under 128 bytes, in a tile of 64 pixels.
  double short_row_penalty = 0.145;
  /// Fraction by which memory is slower for each doubling of the tiles across a pixel's output channels.
  double narrow_store_penalty = 0.049;
  /// Fraction by which memory is slower where threads store results from their registers.
  double direct_store_penalty = 0.252;
  /// Fraction by which memory is slower where a tile's phases interleave in the planes of a channel.
  double phase_columns_penalty = 2.59;
  /// What a tile's run of a channel's pixels costs beyond its own bytes, where planes end inside sectors.
  double ragged_run_bytes = 80.2;
  /// The time of a kernel that does nothing.
  double launch_microseconds = 1.17;
  /// What layout copies add to a plan, over their own estimate.
  double copy_factor = 1.22;
  /// Fraction by which a copy is slower beside a kernel of more than two warpgroups, which leave it no
  /// registers to start early.
  double late_copy_penalty = 0.127;
  /// The launch that adds a weight gradient's parts.
  double adding_microseconds = 1.04;
  /// The rate of those parts' way through the L2 cache.
  double part_bytes_per_microsecond = 2.2e+06;
  /// What a weight gradient in parts loses with more than one consumer.
  double several_consumers_microseconds = 0.806;
  /// What it loses where shared memory has no room for the launch that adds the parts to start early.
  double late_adding_microseconds = 0.551;

  // The mma.sync kernels, where they read in place what wgmma would need a copy of. See `MmaRates`.

  double mma_launch_microseconds = 1.09;
  double mma_cycles_per_microsecond = 1600;
  /// Of the bandwidth that wgmma kernels get.
  double mma_memory_share = 0.748;
  double mma_load_latency_cycles = 324;
  double mma_barrier_cycles = 361;
  double mma_start_and_end_cycles = 471;
  double mma_results_per_cycle = 16;
  double mma_latency_per_result = 21.8;
  double mma_cache_bytes_per_cycle = 41.5;
  double mma_warps_for_half_bandwidth = 3.32;
  double mma_input_access_factor = 0.712;
  double mma_exposed_share = 0.719;
  /// Fraction by which 4-byte cp.async is slower in a grid that leaves SMs free, onto which the next crowds.
  double mma_crowding_penalty = 0.347;
  /// A weight gradient's time over its own estimate, once the launch is taken from that.
  double mma_weight_gradient_factor = 0.909;
  /// Fraction by which it is slower for each 128 x 128 sums of a tile.
  double mma_weight_gradient_size_penalty = 0.159;
  double mma_weight_gradient_launch_microseconds = 1.56;
};

const WgmmaConstants& wgmma_constants();

/// The bytes that kernels move through the target's memory in a microsecond.
double memory_bytes_per_microsecond(const Target& target);

/// For the fit alone: replaces the constants in this process. No other thread may be planning.
void set_wgmma_constants(const WgmmaConstants& replacement);

}  // namespace kstamp::detail::conv
