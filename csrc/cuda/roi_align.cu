// RoIAlign on a GPU: one launch for all layers, whose table travels as a kernel parameter.
//
// A thread handles kChannels channels of one bin, so that they share its geometry.
#include "launch.cuh"

namespace matrixnets {
namespace {

constexpr int kThreads = 256;
constexpr int kChannels = 8;

static_assert(sizeof(RoiArgs<double>) <= 4000, "kernel parameters are limited to 4 kB");

// The channels are dealt round to this many groups: group g has g, g + groups, g + 2 groups...
// With channels last, the threads of neighbouring groups thus read neighbouring addresses.
MATRIXNETS_INLINE int64_t channel_groups(int64_t channels) { return ceil_div(channels, kChannels); }

// Calls visit(k, channel) for each channel of a group.
template <typename Visit>
__device__ void for_each_channel(int64_t group, int64_t channels, Visit visit) {
  const int64_t groups = channel_groups(channels);
#pragma unroll
  for (int k = 0; k < kChannels; ++k) {
    if (group + k * groups < channels) visit(k, group + k * groups);
  }
}

// Splits an index into a place on the map or among the bins, and a group of channels, so that
// consecutive threads follow the order of `maps` in memory.
struct Item {
  int y, x;
  int64_t group;

  __device__ Item(int64_t index, const Maps& maps, int height, int width, int64_t groups) {
    const int places = height * width;
    const bool channels_last = maps.channel_step == 1;
    const int place = int(channels_last ? index / groups : index % places);
    group = channels_last ? index % groups : index / places;
    y = place / width, x = place % width;
  }
};

template <typename T>
MATRIXNETS_INLINE int64_t items_per_roi(const RoiArgs<T>& args) {
  return channel_groups(args.channels) * args.pooled.height * args.pooled.width;
}

// Pools the features into the bins or, backward, adds the bins' gradients to the layers.
template <typename S, bool forward>
__global__ void __launch_bounds__(kThreads)
    transfer(const __grid_constant__ RoiArgs<Exact<S>> args) {
  using T = Exact<S>;
  const int64_t per_roi = items_per_roi(args), channels = args.channels;
  for (int64_t i = int64_t(blockIdx.x) * blockDim.x + threadIdx.x; i < args.count * per_roi;
       i += int64_t(gridDim.x) * blockDim.x) {
    const int64_t r = i / per_roi;
    const Roi<T> roi = args.roi(r);
    const Layer& layer = args.layers[roi.layer];
    const Item item(i % per_roi, layer, args.pooled.height, args.pooled.width,
                    channel_groups(channels));
    const auto bin = [&](int64_t c) { return args.pooled.template at<S>(r, c, item.y, item.x); };

    T values[kChannels] = {};
    if (!forward)
      for_each_channel(item.group, channels, [&](int k, int64_t c) { values[k] = *bin(c); });
    roi.y.for_each_tap(item.y, [&](int y, T row_weight) {
      roi.x.for_each_tap(item.x, [&](int x, T column_weight) {
        const T weight = row_weight * column_weight;
        for_each_channel(item.group, channels, [&](int k, int64_t c) {
          if constexpr (forward) {
            values[k] = std::fma(T(*layer.at<S>(roi.image, c, y, x)), weight, values[k]);
          } else {
            atomicAdd(layer.at<T>(roi.image, c, y, x), weight * values[k]);
          }
        });
      });
    });
    if (forward)
      for_each_channel(item.group, channels, [&](int k, int64_t c) { *bin(c) = values[k]; });
  }
}

// The first and last cells that any bin of an axis reads. If there are none, last < first.
struct Extent {
  int first, last;

  template <typename T>
  __device__ Extent(const Axis<T>& axis, int bins) : first(axis.cells), last(-1) {
    for (int bin = 0; bin < bins; ++bin) {
      axis.for_each_tap(
          bin, [&](int cell, T) { first = lesser(first, cell), last = greater(last, cell); });
    }
  }

  __device__ int size() const { return greater(last - first + 1, 0); }
};

// Calls visit(bin, weight) for each bin of an axis that reads `cell`.
template <typename T, typename Visit>
__device__ void for_each_reader(const Axis<T>& axis, int bins, int cell, Visit visit) {
  for (int bin = 0; bin < bins; ++bin) {
    T weight = 0;
    axis.for_each_tap(bin, [&](int tap, T value) { weight = tap == cell ? value : weight; });
    if (weight > 0) visit(bin, weight);
  }
}

// The backward pass without atomics. A block owns one group of channels of one map and takes
// its RoIs in order, and each thread gathers the gradient of a cell from the bins that read it.
template <typename S>
__global__ void __launch_bounds__(kThreads)
    gather_gradients(const __grid_constant__ RoiArgs<Exact<S>> args) {
  using T = Exact<S>;
  const Maps& pooled = args.pooled;
  const int64_t groups = channel_groups(args.channels);
  for (int64_t task = blockIdx.x; task < args.layer_count * args.images * groups;
       task += gridDim.x) {
    const int64_t group = task % groups, image = task / groups % args.images;
    const int index = int(task / groups / args.images);
    for (int64_t r = 0; r < args.count; ++r) {
      if (args.layer_of[r] != index) continue;
      const Roi<T> roi = args.roi(r);
      if (roi.image != image) continue;
      const Extent rows(roi.y, pooled.height), columns(roi.x, pooled.width);
      for (int place = threadIdx.x; place < rows.size() * columns.size(); place += blockDim.x) {
        const int y = rows.first + place / columns.size();
        const int x = columns.first + place % columns.size();
        T sums[kChannels] = {};
        for_each_reader(roi.y, pooled.height, y, [&](int i, T row_weight) {
          for_each_reader(roi.x, pooled.width, x, [&](int j, T column_weight) {
            for_each_channel(group, args.channels, [&](int k, int64_t c) {
              sums[k] = std::fma(T(*pooled.at<S>(r, c, i, j)), row_weight * column_weight, sums[k]);
            });
          });
        });
        const Layer& layer = args.layers[index];
        for_each_channel(group, args.channels,
                         [&](int k, int64_t c) { *layer.at<T>(image, c, y, x) += sums[k]; });
      }
      __syncthreads();  // The next RoI may give the same cell to another thread.
    }
  }
}

template <typename S, bool forward>
void launch_transfer(const RoiArgs<Exact<S>>& args, Stream stream) {
  const int64_t blocks = ceil_div(args.count * items_per_roi(args), kThreads);
  launch(transfer<S, forward>, blocks, kThreads, stream, args);
}

}  // namespace

template <typename S>
void RoiAlignKernels<S>::forward(const RoiArgs<Exact<S>>& args, Stream stream) {
  launch_transfer<S, true>(args, stream);
}

template <typename S>
void RoiAlignKernels<S>::backward(const RoiArgs<Exact<S>>& args, bool deterministic,
                                  Stream stream) {
  if (!deterministic) return launch_transfer<S, false>(args, stream);
  const int64_t blocks = args.layer_count * args.images * channel_groups(args.channels);
  launch(gather_gradients<S>, blocks, kThreads, stream, args);
}

template struct RoiAlignKernels<float>;
template struct RoiAlignKernels<double>;
template struct RoiAlignKernels<Half>;
template struct RoiAlignKernels<BFloat16>;

}  // namespace matrixnets
