// What the geometry headers need in order to compile for both the CPU and a GPU.
#pragma once

#include <cmath>
#include <cstdint>

#ifdef __CUDACC__
#define MATRIXNETS_INLINE __host__ __device__ __forceinline__
#else
#define MATRIXNETS_INLINE inline __attribute__((always_inline))
#endif

namespace matrixnets {

// Unlike std::min and std::max, these also take SIMD vectors and run on a GPU.
template <typename V>
MATRIXNETS_INLINE V lesser(V a, V b) {
  return a < b ? a : b;
}

template <typename V>
MATRIXNETS_INLINE V greater(V a, V b) {
  return a > b ? a : b;
}

MATRIXNETS_INLINE int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }

}  // namespace matrixnets
