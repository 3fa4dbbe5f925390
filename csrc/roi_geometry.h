// Where RoIAlign samples, shared by the CPU and CUDA kernels, forward and backward.
//
// Bilinear sampling and averaging both factor by axis, so a bin is the sum over rows y and
// columns x of weight(y) * weight(x) * map[y][x]. A bin of g x g samples then reads about
// (g + 1)^2 cells rather than 4 g^2.
//
// T is float or double, also when the maps are stored in half precision.
#pragma once

#include <type_traits>

#include "host_device.h"

namespace matrixnets {

// The table of layers is a kernel parameter, and those are limited to 4 kB.
constexpr int kMaxLayers = 48;

// The type of coordinates and sums, for maps stored as S.
template <typename S>
using Exact = std::conditional_t<std::is_same_v<S, double>, double, float>;

// One axis of one RoI, in cells of its layer. Cell i holds the value at coordinate i.
template <typename T>
struct Axis {
  T start, bin_size;
  int samples;  // Per bin. With none, every bin is 0.
  int cells;

  // Calls emit(cell, weight) once for each cell that a bin reads, in ascending order.
  // It takes time in proportion to the map's side at most, however large the RoI.
  template <typename Emit>
  MATRIXNETS_INLINE void for_each_tap(int bin, Emit emit) const {
    if (samples == 0) return;
    const T origin = start + bin * bin_size;
    int first = 0, end = samples;
    if (samples > 8 && bin_size > 1) {
      const T per_cell = samples / bin_size;
      first = int(lesser(greater((-2 - origin) * per_cell - 1, T(0)), T(samples)));
      end = int(lesser(greater((cells + 1 - origin) * per_cell + 1, T(0)), T(samples)));
    }
    const T share = T(1) / samples;
    int cell = 0;
    T here = 0, next = 0;  // The weights gathered so far for `cell` and the one after it.
    // A last turn beyond the map flushes them, so that `emit` is inlined only once.
    for (int i = first; i <= end; ++i) {
      const int sample = bin_size < 0 ? samples - 1 - i : i;
      T position = origin + (sample + T(0.5)) * bin_size / samples;
      // Up to a cell outside the map, a sample takes the border's value. Further out it is 0.
      if (i < end && (position < -1 || position > cells)) continue;
      position = i < end ? lesser(greater(position, T(0)), T(cells - 1)) : T(cells);
      const int below = int(position);
      for (; cell < below && here > 0; ++cell, here = next, next = 0) emit(cell, here);
      cell = below;
      here += (1 - (position - below)) * share;
      next += (position - below) * share;
    }
  }
};

// A tensor of shape (N, C, height, width) with any strides, which count elements.
struct Maps {
  void* data;
  int64_t image_step, channel_step, row_step, column_step;
  int height, width;

  template <typename S>
  MATRIXNETS_INLINE S* at(int64_t image, int64_t channel, int64_t y = 0, int64_t x = 0) const {
    return static_cast<S*>(data) + image * image_step + channel * channel_step + y * row_step +
           x * column_step;
  }
};

struct Layer : Maps {
  double stride_y, stride_x;  // Pixels per cell.
};

template <typename T>
struct Roi {
  int layer;
  int64_t image;
  Axis<T> y, x;
};

// The forward pass reads `layers` and writes `pooled`. The backward pass does the reverse.
template <typename T>
struct RoiArgs {
  int64_t count, images, channels;  // R, N, C
  int sampling_ratio;               // Samples per bin and axis, or 0 for about one per cell.
  bool aligned;
  int layer_count;

  const T* rois;            // (R, 5), contiguous: image, x1, y1, x2, y2 in pixels.
  const int64_t* layer_of;  // (R,)
  Maps pooled;              // (R, C, bins down, bins across)
  Layer layers[kMaxLayers];

  // An RoI with an index out of range has no samples, and is placed on the first map.
  MATRIXNETS_INLINE Roi<T> roi(int64_t r) const {
    const T* row = rois + 5 * r;
    const int64_t index = layer_of[r];
    if (!(index >= 0 && index < layer_count && row[0] >= 0 && row[0] < T(images))) return {};
    const Layer& layer = layers[index];
    return {int(index), int64_t(row[0]),
            axis(row[2], row[4], T(layer.stride_y), pooled.height, layer.height),
            axis(row[1], row[3], T(layer.stride_x), pooled.width, layer.width)};
  }

  // A cell's value belongs at its centre: at stride 8, cell 1 spans pixels 8 to 16, so pixel 12
  // must fall on coordinate 1, which is 12 / 8 - 0.5. Unaligned RoIs omit that half.
  MATRIXNETS_INLINE Axis<T> axis(T from, T to, T stride, int bins, int cells) const {
    // Beyond this many cells a float cannot place a sample to within half a cell.
    constexpr T kReach = 1 << 22;
    const T shift = aligned ? T(0.5) : T(0);
    const T start = from / stride - shift, stop = to / stride - shift;
    if (!(std::abs(start) < kReach && std::abs(stop) < kReach && cells > 0)) return {};
    const T bin_size = (aligned ? stop - start : greater(stop - start, T(1))) / bins;
    const int samples = sampling_ratio > 0 ? sampling_ratio : int(std::ceil(bin_size));
    return {start, bin_size, greater(samples, 0), cells};
  }
};

}  // namespace matrixnets
