// Portable SIMD through the vector extensions of GCC and Clang.
//
// The CPU library is built once per instruction set, and Python loads the build that suits
// the processor, so the vector width is a constant here.
#pragma once

#include <cstring>
#include <initializer_list>
#include <type_traits>

#include "../host_device.h"

#ifdef __SSE2__
#include <immintrin.h>
#endif

namespace matrixnets::simd {

#ifdef __AVX2__
constexpr int kBytes = 32;
#else
constexpr int kBytes = 16;
#endif

template <typename T>
struct VectorOf {
  typedef T type __attribute__((vector_size(kBytes)));
};

template <typename T>
using Vec = typename VectorOf<T>::type;

// The integer as wide as T. Comparing two Vec<T> gives a Vec<Int<T>> of 0 and -1.
template <typename T>
using Int = std::conditional_t<sizeof(T) == 4, int32_t, int64_t>;

template <typename T>
constexpr int kLanes = kBytes / sizeof(T);

template <typename T>
MATRIXNETS_INLINE Vec<T> load(const T* from) {
  Vec<T> v;
  std::memcpy(&v, from, sizeof v);
  return v;
}

template <typename T>
MATRIXNETS_INLINE void store(T* to, Vec<T> v) {
  std::memcpy(to, &v, sizeof v);
}

template <typename T>
MATRIXNETS_INLINE Vec<T> splat(T value) {
  return value - Vec<T>{};  // Unlike adding zero, subtracting it compiles to nothing.
}

// a * b + c. The build turns contraction off, so that IoUs round as other libraries' do.
template <typename V>
MATRIXNETS_INLINE V multiply_add(V a, V b, V c) {
#ifdef __FMA__
  if constexpr (sizeof(a[0]) == 4) return _mm256_fmadd_ps(a, b, c);
#endif
  return a * b + c;
}

// Bit i is set where lane i of a comparison holds.
template <typename Mask>
MATRIXNETS_INLINE unsigned bits(Mask mask) {
#if defined(__AVX2__)
  if constexpr (sizeof(mask[0]) == 4) return _mm256_movemask_ps(__m256(mask));
#elif defined(__SSE2__)
  if constexpr (sizeof(mask[0]) == 4) return _mm_movemask_ps(__m128(mask));
#endif
  unsigned result = 0;
  for (unsigned i = 0; i < sizeof mask / sizeof mask[0]; ++i) result |= (mask[i] & 1) << i;
  return result;
}

// Combines all lanes with `op`, and leaves the result in every lane.
template <typename V, typename Op>
MATRIXNETS_INLINE V reduce(V v, Op op) {
  constexpr int lanes = sizeof v / sizeof v[0];
  if constexpr (lanes == 8) {
    v = op(v, V{v[4], v[5], v[6], v[7], v[0], v[1], v[2], v[3]});
    v = op(v, V{v[2], v[3], v[0], v[1], v[6], v[7], v[4], v[5]});
    return op(v, V{v[1], v[0], v[3], v[2], v[5], v[4], v[7], v[6]});
  } else if constexpr (lanes == 4) {
    v = op(v, V{v[2], v[3], v[0], v[1]});
    return op(v, V{v[1], v[0], v[3], v[2]});
  } else {
    return op(v, V{v[1], v[0]});
  }
}

// The even or odd lanes of a, then of b.
template <int odd, typename V>
MATRIXNETS_INLINE V alternate(V a, V b) {
  if constexpr (sizeof a / sizeof a[0] == 4) {
    return V{a[odd], a[2 + odd], b[odd], b[2 + odd]};
  } else {
    return V{a[odd], b[odd]};
  }
}

// Transposes a square of as many vectors as each has lanes.
template <typename V, int lanes>
MATRIXNETS_INLINE void transpose(V (&rows)[lanes]) {
#ifdef __AVX2__
  if constexpr (lanes == 8) {
    // Each pass is the 4 x 4 step below within both halves. The halves are then exchanged.
    V t[8];
    for (int i = 0; i < 8; i += 4) {
      const V* r = rows + i;
      const V a = _mm256_shuffle_ps(r[0], r[1], 0x88), b = _mm256_shuffle_ps(r[2], r[3], 0x88);
      const V c = _mm256_shuffle_ps(r[0], r[1], 0xdd), d = _mm256_shuffle_ps(r[2], r[3], 0xdd);
      t[i] = _mm256_shuffle_ps(a, b, 0x88), t[i + 1] = _mm256_shuffle_ps(c, d, 0x88);
      t[i + 2] = _mm256_shuffle_ps(a, b, 0xdd), t[i + 3] = _mm256_shuffle_ps(c, d, 0xdd);
    }
    for (int i = 0; i < 4; ++i) {
      rows[i] = _mm256_permute2f128_ps(t[i], t[i + 4], 0x20);
      rows[i + 4] = _mm256_permute2f128_ps(t[i], t[i + 4], 0x31);
    }
  }
#endif
  if constexpr (lanes < 8) {
    for (int pass = 1; pass < lanes; pass *= 2) {
      V t[lanes];
      for (int i = 0; i < lanes / 2; ++i) {
        t[i] = alternate<0>(rows[2 * i], rows[2 * i + 1]);
        t[i + lanes / 2] = alternate<1>(rows[2 * i], rows[2 * i + 1]);
      }
      for (int i = 0; i < lanes; ++i) rows[i] = t[i];
    }
  }
}

// e^x for x <= 0, to within two units in the last place, and 0 below e^-87.
MATRIXNETS_INLINE Vec<float> exp_negative(Vec<float> x) {
  using V = Vec<float>;
  // e^x = 2^n e^r with |r| <= ln(2) / 2. Adding 1.5 * 2^23 rounds n into the low bits, and
  // ln 2 is split in two so that the first product is exact.
  const V rounder = splat(12582912.f);
  const V shifted = multiply_add(x, splat(1.44269504f), rounder);
  const V n = shifted - rounder;
  const V r = multiply_add(n, splat(2.12194440e-4f), multiply_add(n, splat(-0.693359375f), x));
  V series = splat(1.f / 5040);
#pragma GCC unroll 7
  for (float term : {1.f / 720, 1.f / 120, 1.f / 24, 1.f / 6, 1.f / 2, 1.f, 1.f}) {
    series = multiply_add(series, r, splat(term));
  }
  const V power = V((Vec<uint32_t>(shifted) + 127) << 23);
  return x > -87.f ? series * power : V{};
}

MATRIXNETS_INLINE Vec<double> exp_negative(Vec<double> x) {
  for (int i = 0; i < kLanes<double>; ++i) x[i] = std::exp(x[i]);
  return x;
}

}  // namespace matrixnets::simd
