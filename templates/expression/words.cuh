// How an expression's tensors reach a kernel; the host includes this too.
#pragma once

// A channel operand is one word, its address. A pixel operand is its address and then five strides: of the
// image, depth, height, width and channel.
union OperandWord {
  const void* address;
  long long stride;
};

constexpr int pixel_operand_words = 6;
constexpr int max_operand_words = 16 * pixel_operand_words;
