// The geometry of all RoIs, worked out once and then used for every block of channels.
#pragma once

#include <algorithm>
#include <vector>

#include "../roi_geometry.h"

namespace matrixnets {

template <typename T>
struct Tap {
  int32_t offset;  // In cells from the start of the map: y * width for a row, x for a column.
  T weight;
};

// The RoIs of one image on one layer.
template <typename T>
struct MapPlan {
  struct Span {
    int64_t begin, end;
  };

  int layer = 0;
  int64_t image = 0;
  std::vector<int64_t> rois;
  // For each RoI in turn, the taps of its rows of bins and then of its columns of bins.
  std::vector<Tap<T>> taps;
  std::vector<size_t> tap_starts;
  // The cells that any RoI reads, in ascending order, rounded out to whole tiles.
  std::vector<Span> spans;

  void trace(const RoiArgs<T>& args) {
    // Taking RoIs from top to bottom keeps the rows that they share in the cache.
    std::stable_sort(rois.begin(), rois.end(), [&](int64_t a, int64_t b) {
      return top(args.rois + 5 * a) < top(args.rois + 5 * b);
    });
    const int width = args.layers[layer].width;
    const int64_t cells = int64_t(args.layers[layer].height) * width;
    std::vector<char> touched(rois.empty() ? 0 : ceil_div(cells, kTile));
    tap_starts.assign(1, 0);
    for (const int64_t r : rois) {
      const Roi<T> roi = args.roi(r);
      const size_t rows = taps.size();
      add_taps(roi.y, args.pooled.height, width);
      const size_t columns = taps.size();
      add_taps(roi.x, args.pooled.width, 1);
      int32_t left = width, right = 0;
      for (size_t t = columns; t < taps.size(); ++t) {
        left = lesser(left, taps[t].offset), right = greater(right, taps[t].offset);
      }
      for (size_t t = rows; t < columns && left <= right; ++t) {
        std::fill(&touched[(taps[t].offset + left) / kTile],
                  &touched[(taps[t].offset + right) / kTile] + 1, true);
      }
    }
    for (int64_t tile = 0; tile < int64_t(touched.size()); ++tile) {
      if (!touched[tile]) continue;
      const int64_t begin = tile * kTile;
      if (tile == 0 || !touched[tile - 1] || begin - spans.back().begin == kLongestSpan) {
        spans.push_back({begin, 0});
      }
      spans.back().end = lesser(begin + kTile, cells);
    }
  }

 private:
  static constexpr int kTile = 8;
  // One span is prefetched while another is copied, and both must fit in the cache.
  static constexpr int kLongestSpan = 256;

  // Never NaN, which would break the sort.
  static T top(const T* roi) { return greater(roi[2], T(0)); }

  void add_taps(const Axis<T>& axis, int bins, int step) {
    for (int bin = 0; bin < bins; ++bin) {
      axis.for_each_tap(bin, [&](int cell, T weight) { taps.push_back({cell * step, weight}); });
      tap_starts.push_back(taps.size());
    }
  }
};

// A plan, not yet traced, for every image of every layer.
template <typename T>
std::vector<MapPlan<T>> group_rois(const RoiArgs<T>& args) {
  std::vector<MapPlan<T>> plans(args.layer_count * args.images);
  for (size_t i = 0; i < plans.size(); ++i) {
    plans[i].layer = int(i / args.images), plans[i].image = i % args.images;
  }
  for (int64_t r = 0; r < args.count; ++r) {
    const Roi<T> roi = args.roi(r);
    plans[roi.layer * args.images + roi.image].rois.push_back(r);
  }
  return plans;
}

}  // namespace matrixnets
