// The parameters of a reference kernel of a convolution's geometry.
#pragma once

#include "conv/params.cuh"
#include "conv/reference_params.cuh"
#include "expression/words.cuh"

using ConvParams = ConvParamsWith<OperandWord, max_operand_words>;
