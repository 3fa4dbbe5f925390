// Moves a block of channels between a tensor and the packed form that RoIAlign computes on.
//
// All that depends on a tensor's dtype or memory format is here.
#pragma once

#include <algorithm>

#include "../kernels.h"
#include "simd.h"

namespace matrixnets {

// One cell of a map, or one bin of an RoI, for a block of channels.
template <typename T>
struct alignas(64) Cell {
  static constexpr int kVectors = 4;
  static constexpr int kChannels = kVectors * simd::kLanes<T>;

  simd::Vec<T> v[kVectors];

  MATRIXNETS_INLINE void add(const Cell& other, T weight) {
    const auto w = simd::splat(weight);
    for (int i = 0; i < kVectors; ++i) v[i] = simd::multiply_add(other.v[i], w, v[i]);
  }
};

template <typename S>
MATRIXNETS_INLINE simd::Vec<Exact<S>> load_widened(const S* from) {
  if constexpr (std::is_floating_point_v<S>) return simd::load(from);
#ifdef __AVX2__
  if constexpr (sizeof(S) == 2) {
    const __m128i raw = _mm_loadu_si128(reinterpret_cast<const __m128i*>(from));
    if constexpr (std::is_same_v<S, Half>) return _mm256_cvtph_ps(raw);
    return __m256(_mm256_slli_epi32(_mm256_cvtepu16_epi32(raw), 16));
  }
#endif
  simd::Vec<Exact<S>> v;
  for (int i = 0; i < simd::kLanes<Exact<S>>; ++i) v[i] = from[i];
  return v;
}

template <typename S>
MATRIXNETS_INLINE void store_narrowed(S* to, simd::Vec<Exact<S>> v) {
  if constexpr (std::is_floating_point_v<S>) return simd::store(to, v);
#ifdef __AVX2__
  if constexpr (std::is_same_v<S, Half>) {
    return _mm_storeu_si128(reinterpret_cast<__m128i*>(to),
                            _mm256_cvtps_ph(v, _MM_FROUND_TO_NEAREST_INT));
  } else if constexpr (std::is_same_v<S, BFloat16>) {
    using Bits = simd::Vec<uint32_t>;
    const Bits nearest_even = (Bits(v) + 0x7fff + (Bits(v) >> 16 & 1)) >> 16;
    const __m256i words = __m256i(v == v ? nearest_even : Bits{} + 0x7fc0);
    return _mm_storeu_si128(
        reinterpret_cast<__m128i*>(to),
        _mm_packus_epi32(_mm256_castsi256_si128(words), _mm256_extracti128_si256(words, 1)));
  }
#endif
  for (int i = 0; i < simd::kLanes<Exact<S>>; ++i) to[i] = v[i];
}

// Up to Cell::kChannels channels of one image of `maps`. Cells are numbered row by row.
template <typename S>
class ChannelBlock {
 public:
  using T = Exact<S>;

  ChannelBlock(const Maps& maps, int64_t image, int64_t first_channel, int64_t all_channels)
      : maps_(maps),
        origin_(maps.at<S>(image, first_channel)),
        channels_(lesser<int64_t>(all_channels - first_channel, Cell<T>::kChannels)) {}

  // Copies cells [begin, end) to the same places in `cells`. Missing channels become 0.
  void pack(Cell<T>* cells, int64_t begin, int64_t end) const {
    if (channels_ < Cell<T>::kChannels) std::fill(cells + begin, cells + end, Cell<T>{});
    copy<true>(cells, begin, end);
  }

  void unpack(Cell<T>* cells, int64_t begin, int64_t end) const { copy<false>(cells, begin, end); }

  void zero(int64_t begin, int64_t end) const {
    const int64_t channel_step = maps_.channel_step, step = maps_.column_step;
    const auto clear = [](S* first, int64_t count, int64_t gap) {
      if (gap == 1) return void(std::memset(static_cast<void*>(first), 0, count * sizeof(S)));
      for (int64_t i = 0; i < count; ++i) first[i * gap] = S{};
    };
    for_each_line(begin, end, [&](S* line, int64_t, int64_t length) {
      if (channel_step == 1) {
        for (int64_t x = 0; x < length; ++x) clear(line + x * step, channels_, 1);
      } else {
        for (int c = 0; c < channels_; ++c) clear(line + c * channel_step, length, step);
      }
    });
  }

  // Starts to load cells [begin, end). The hardware does not foresee so many short streams.
  MATRIXNETS_INLINE void prefetch(int64_t begin, int64_t end) const {
    constexpr int kLine = 64 / sizeof(S);
    const int64_t channel_step = maps_.channel_step, step = maps_.column_step;
    const int cells_apart = step == 1 ? kLine : 1, channels_apart = channel_step == 1 ? kLine : 1;
    for_each_line(begin, end, [&](S* line, int64_t, int64_t length) {
      for (int64_t x = 0; x < length + cells_apart - 1; x += cells_apart) {
        const S* cell = line + lesser(x, length - 1) * step;
        for (int c = 0; c < channels_; c += channels_apart) {
          __builtin_prefetch(cell + c * channel_step);
        }
      }
    });
  }

 private:
  static constexpr int kLanes = simd::kLanes<T>;

  // Calls visit(address, first cell, length) for stretches of evenly spaced cells.
  template <typename Visit>
  MATRIXNETS_INLINE void for_each_line(int64_t begin, int64_t end, Visit visit) const {
    const int64_t width = maps_.width;
    if (maps_.row_step == width * maps_.column_step) {
      return visit(origin_ + begin * maps_.column_step, begin, end - begin);
    }
    while (begin < end) {
      const int64_t y = begin / width, x = begin % width, length = lesser(width - x, end - begin);
      visit(origin_ + y * maps_.row_step + x * maps_.column_step, begin, length);
      begin += length;
    }
  }

  template <bool packing>
  void copy(Cell<T>* cells, int64_t begin, int64_t end) const {
    const int64_t channel_step = maps_.channel_step, step = maps_.column_step;
    for_each_line(begin, end, [&](S* line, int64_t first, int64_t length) {
      int vectors = channels_ / kLanes;
      if (channel_step == 1) {
        copy_interleaved<packing>(line, cells + first, length, vectors);
      } else if (step == 1 && length >= kLanes) {
        copy_planar<packing>(line, cells + first, length, vectors);
      } else {
        vectors = 0;
      }
      for (int c = vectors * kLanes; c < channels_; ++c) {
        for (int64_t x = 0; x < length; ++x) {
          S& element = line[x * step + c * channel_step];
          auto& vector = cells[first + x].v[c / kLanes];
          if constexpr (packing) {
            vector[c % kLanes] = element;
          } else {
            element = T(vector[c % kLanes]);
          }
        }
      }
    });
  }

  template <bool packing>
  MATRIXNETS_INLINE void copy_interleaved(S* line, Cell<T>* cells, int64_t length,
                                          int vectors) const {
    const int64_t step = maps_.column_step;
    for (int64_t x = 0; x < length; ++x, line += step) {
      for (int i = 0; i < Cell<T>::kVectors && i < vectors; ++i) {
        if constexpr (packing) {
          cells[x].v[i] = load_widened(line + i * kLanes);
        } else {
          store_narrowed(line + i * kLanes, cells[x].v[i]);
        }
      }
    }
  }

  template <bool packing>
  MATRIXNETS_INLINE void copy_planar(S* line, Cell<T>* cells, int64_t length, int vectors) const {
    const int64_t channel_step = maps_.channel_step;
    // In chunks, so that a cell stays in the cache until all of its vectors are done.
    constexpr int64_t kChunk = 128;
    for (int64_t chunk = 0; chunk < length; chunk += kChunk) {
      for (int i = 0; i < vectors; ++i) {
        S* planes = line + i * kLanes * channel_step;
        for (int64_t next = chunk; next < lesser(chunk + kChunk, length); next += kLanes) {
          const int64_t x = lesser(next, length - kLanes);  // The last square overlaps.
          simd::Vec<T> square[kLanes];
          for (int k = 0; k < kLanes; ++k) {
            square[k] = packing ? load_widened(planes + k * channel_step + x) : cells[x + k].v[i];
          }
          simd::transpose(square);
          for (int k = 0; k < kLanes; ++k) {
            if constexpr (packing) {
              cells[x + k].v[i] = square[k];
            } else {
              store_narrowed(planes + k * channel_step + x, square[k]);
            }
          }
        }
      }
    }
  }

  const Maps& maps_;
  S* origin_;
  int channels_;
};

}  // namespace matrixnets
