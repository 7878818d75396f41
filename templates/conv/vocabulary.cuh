// The types and functions that a convolution's constants name. Every convolution template includes this
// first, with <...>.
#pragma once

#include "common/strides.cuh"
#include "expression/functions.cuh"
#include "expression/operands.cuh"
