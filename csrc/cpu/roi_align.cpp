// RoIAlign on the CPU.
//
// A task is one block of channels of one map. It packs the cells that its RoIs read into a
// buffer that stays in the cache, and computes there with the channels in SIMD lanes. No two
// tasks write the same element and each takes its RoIs in a fixed order, so the backward pass
// needs no atomics and gives the same bits with any number of threads.
#include <torch/csrc/stable/ops.h>
#include <torch/csrc/stable/tensor.h>

#include <atomic>
#include <memory>

#include "channel_block.h"
#include "roi_plan.h"

#ifdef __linux__
#include <sys/mman.h>
#endif

namespace matrixnets {
namespace {

// Faulting in fresh memory 4 kB at a time takes longer than RoIAlign takes to fill it.
void prefer_huge_pages([[maybe_unused]] void* data, [[maybe_unused]] size_t bytes) {
#ifdef MADV_HUGEPAGE
  constexpr uintptr_t kHuge = 2 << 20;
  const uintptr_t begin = (uintptr_t(data) + kHuge - 1) & -kHuge;
  const uintptr_t end = (uintptr_t(data) + bytes) & -kHuge;
  if (begin < end) madvise(reinterpret_cast<void*>(begin), end - begin, MADV_HUGEPAGE);
#endif
}

template <typename S>
void prefer_huge_pages(const Maps& maps, int64_t images, int64_t channels) {
  prefer_huge_pages(maps.data, sizeof(S) * images * channels * maps.height * maps.width);
}

// Runs `work` on each thread, with a function that claims the next task or returns -1.
// Tasks differ too much in size for parallel_for's even split.
template <typename Work>
void share_out(int64_t tasks, Work work) {
  std::atomic<int64_t> claimed{0};
  const auto claim = [&] {
    const int64_t task = claimed.fetch_add(1, std::memory_order_relaxed);
    return task < tasks ? task : -1;
  };
  torch::stable::parallel_for(0, tasks, 1, [&](int64_t, int64_t) { work(claim); });
}

// Calls run(plan, first channel, buffer for the map, buffer for an RoI's bins) for every task.
template <typename T, typename Run>
void for_each_task(const RoiArgs<T>& args, Run run) {
  std::vector<MapPlan<T>> plans = group_rois(args);
  share_out(plans.size(), [&](auto claim) {
    for (int64_t i; (i = claim()) >= 0;) plans[i].trace(args);
  });
  int64_t cells = 0;
  for (const MapPlan<T>& plan : plans) {
    if (!plan.spans.empty()) cells = greater(cells, plan.spans.back().end);
  }
  const int64_t bins = int64_t(args.pooled.height) * args.pooled.width;
  const int64_t blocks = ceil_div(args.channels, Cell<T>::kChannels);
  share_out(plans.size() * blocks, [&](auto claim) {
    const std::unique_ptr<Cell<T>[]> buffer(new Cell<T>[bins + cells]);
    prefer_huge_pages(buffer.get(), (bins + cells) * sizeof(Cell<T>));
    for (int64_t i; (i = claim()) >= 0;) {
      run(plans[i / blocks], i % blocks * Cell<T>::kChannels, buffer.get() + bins, buffer.get());
    }
  });
}

// Moves values from the map to the bins of the plan's k-th RoI, or gradients the other way.
// Meanwhile it prefetches a contiguous block of bins at `ahead`, which is to be copied next.
template <bool forward, typename S, typename T>
void transfer(const MapPlan<T>& plan, size_t k, const Maps& pooled, Cell<T>* map, Cell<T>* bins,
              const S* ahead) {
  constexpr size_t kBytesPerBin = sizeof(S) * Cell<T>::kChannels;
  uintptr_t next = uintptr_t(ahead);
  const Tap<T>* taps = plan.taps.data();
  const size_t* rows = &plan.tap_starts[k * (pooled.height + pooled.width)];
  const size_t* columns = rows + pooled.height;
  for (int i = 0; i < pooled.height; ++i) {
    for (int j = 0; j < pooled.width; ++j, ++bins) {
      for (size_t line = 0; line < kBytesPerBin; line += 64) {
        __builtin_prefetch(reinterpret_cast<const void*>(next + line));
      }
      next += kBytesPerBin;
      Cell<T> bin = forward ? Cell<T>{} : *bins;
      const Tap<T>*left = taps + columns[j], *right = taps + columns[j + 1];
      for (const Tap<T>* y = taps + rows[i]; y != taps + rows[i + 1]; ++y) {
        Cell<T>* row = map + y->offset;
        const T row_weight = y->weight;
        for (const Tap<T>* x = left; x != right; ++x) {
          if constexpr (forward) {
            bin.add(row[x->offset], row_weight * x->weight);
          } else {
            row[x->offset].add(bin, row_weight * x->weight);
          }
        }
      }
      if constexpr (forward) *bins = bin;
    }
  }
}

}  // namespace

template <typename S>
void RoiAlignKernels<S>::forward(const RoiArgs<Exact<S>>& args, Stream) {
  using T = Exact<S>;
  const Maps& pooled = args.pooled;
  prefer_huge_pages<S>(pooled, args.count, args.channels);
  for_each_task(args, [&](const MapPlan<T>& plan, int64_t channel, Cell<T>* map, Cell<T>* bins) {
    const ChannelBlock<S> features(args.layers[plan.layer], plan.image, channel, args.channels);
    for (size_t k = 0; k < plan.spans.size(); ++k) {
      const auto& upcoming = plan.spans[lesser(k + 1, plan.spans.size() - 1)];
      features.prefetch(upcoming.begin, upcoming.end);
      features.pack(map, plan.spans[k].begin, plan.spans[k].end);
    }
    for (size_t k = 0; k < plan.rois.size(); ++k) {
      transfer<true>(plan, k, pooled, map, bins, pooled.at<S>(plan.rois[k], channel));
      ChannelBlock<S>(pooled, plan.rois[k], channel, args.channels)
          .unpack(bins, 0, pooled.height * pooled.width);
    }
  });
}

template <typename S>
void RoiAlignKernels<S>::backward(const RoiArgs<Exact<S>>& args, bool, Stream) {
  using T = Exact<S>;
  const Maps& pooled = args.pooled;
  for (int i = 0; i < args.layer_count; ++i) {
    prefer_huge_pages<S>(args.layers[i], args.images, args.channels);
  }
  for_each_task(args, [&](const MapPlan<T>& plan, int64_t channel, Cell<T>* map, Cell<T>* bins) {
    for (const auto& span : plan.spans) std::fill(map + span.begin, map + span.end, Cell<T>{});
    for (size_t k = 0; k < plan.rois.size(); ++k) {
      ChannelBlock<S>(pooled, plan.rois[k], channel, args.channels)
          .pack(bins, 0, pooled.height * pooled.width);
      const int64_t upcoming = plan.rois[lesser(k + 1, plan.rois.size() - 1)];
      transfer<false>(plan, k, pooled, map, bins, pooled.at<S>(upcoming, channel));
    }
    const Layer& layer = args.layers[plan.layer];
    const ChannelBlock<S> grad(layer, plan.image, channel, args.channels);
    int64_t done = 0;
    for (const auto& span : plan.spans) {
      grad.zero(done, span.begin);
      grad.unpack(map, span.begin, done = span.end);
    }
    grad.zero(done, layer.height * layer.width);
  });
}

template struct RoiAlignKernels<float>;
template struct RoiAlignKernels<double>;
template struct RoiAlignKernels<Half>;
template struct RoiAlignKernels<BFloat16>;

}  // namespace matrixnets
