// Restores buffers and variables between timed runs. The kernels take no constants, and any grid.
template <class T>
__device__ void copy(T* to, const T* from, long long count) {
  const long long step = static_cast<long long>(gridDim.x) * blockDim.x;
  for (long long i = static_cast<long long>(blockIdx.x) * blockDim.x + threadIdx.x; i < count; i += step)
    to[i] = from[i];
}

extern "C" __global__ void copy_words(uint4* to, const uint4* from, long long count) {
  copy(to, from, count);
}
extern "C" __global__ void copy_bytes(char* to, const char* from, long long count) { copy(to, from, count); }
