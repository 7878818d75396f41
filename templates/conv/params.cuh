// The launch arguments of every convolution kernel; the host includes this too.
#pragma once

// Every problem has three spatial axes here: one of lower rank has a depth, then a height, of 1.
//
// The host fills in a struct with room for any epilogue. A kernel declares only the words that its own
// epilogue has, so a launch copies only that start of the host's struct.
template <class Word, int OPERAND_WORDS>
struct ConvParamsWith {
  const void* input;
  const void* weight;
  void* output;
  long long batch;
  int in[3];  // Depth, height, width.
  int out[3];
  long long input_strides[5];  // Image, depth, height, width, channel.
  long long output_strides[5];
  int parts;                     // The parts into which a weight gradient splits the pixels.
  bool backwards;                // See common/direction.cuh.
  Word operands[OPERAND_WORDS];  // The `OperandWord`s of expression/words.cuh.
};
