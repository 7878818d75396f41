// The fields of a pointwise descriptor, their checks, and the index maps that they spell.
#pragma once

#include "kstamp/pointwise.hpp"
#include "plan/fields.hpp"
#include "templates/pointwise/params.cuh"

namespace kstamp::detail::pointwise {

void list_fields(Fields& fields, PointwiseDescriptor& descriptor);

/// Checks the descriptor, and clears each field that has its default value.
PointwiseDescriptor normalised(PointwiseDescriptor descriptor);

/// For a normalised descriptor.
IndexMap index_map(const PointwiseDescriptor& descriptor, std::size_t axis);

/// Whether one of the first `extent` output indices reads outside the input.
bool leaves_input(const IndexMap& map, i64 extent);

}  // namespace kstamp::detail::pointwise
