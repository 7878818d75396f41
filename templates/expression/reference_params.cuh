// An epilogue as expression/reference.cuh reads it; the host includes this too.
#pragma once

struct ReferenceEpilogue {
  struct Operand {
    int dtype;
    // For a kernel that reads `OperandWord`s: its first word, and a channel operand's stride. That is -1 for
    // a pixel operand, whose strides are among its words.
    int word;
    long long channel_stride;
  };
  struct Step {
    unsigned long long tag;  // The first eight characters of its name, the first in the lowest byte.
    double constants[2];
    unsigned operand_mask;      // Bit i says whether it reads operand i.
    unsigned char operands[4];  // The first four that it reads, in the order of its arguments.
  };

  static constexpr int max_operands = 16;
  static constexpr int max_steps = 16;

  int operand_count, step_count;
  Operand operands[max_operands];
  Step steps[max_steps];
};

// The operands of an output of any rank.
struct ReferenceOperands {
  static constexpr int max_rank = 6;

  const void* address[ReferenceEpilogue::max_operands];
  // Along each of the output's axes; 0 where the operand is broadcast, and past the rank.
  long long strides[ReferenceEpilogue::max_operands][max_rank];
};
