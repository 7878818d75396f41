// The launch arguments of the batch-norm folding kernels; the host includes this too.
#pragma once

struct NormVector {
  void* data;
  long long stride;  // In elements.
};

struct NormVectors {
  NormVector gamma, beta, mean, variance, scale, shift;
  long long channels;
  double eps;
};
