// Soft-NMS on a GPU: one block per image runs the whole loop.
//
// Each thread owns every blockDim-th candidate. In a round it decays its own and notes the best
// that remain, and the block then agrees on the next winner. Memory is one score per candidate.
#include "launch.cuh"

namespace matrixnets {
namespace {

constexpr int kWarp = 32;
constexpr int kMaxThreads = 512;
// More threads shorten the decay but lengthen the vote, so small images get fewer.
constexpr int kCandidatesPerThread = 4;

// Combines the values of a warp's lanes. Every lane gets the result.
template <typename Value, typename Combine>
__device__ Value warp_reduce(Value value, Combine combine) {
  for (int distance = kWarp / 2; distance > 0; distance /= 2) {
    int words[sizeof(Value) / sizeof(int)];
    memcpy(words, &value, sizeof value);
    for (int& word : words) word = __shfl_xor_sync(0xffffffff, word, distance);
    Value other;
    memcpy(&other, words, sizeof other);
    value = combine(value, other);
  }
  return value;
}

// The same for a block. `nothing` is the value that changes no result.
template <typename Value, typename Combine>
__device__ Value block_reduce(Value value, Value nothing, Combine combine) {
  __shared__ Value of_warp[kMaxThreads / kWarp];
  const unsigned lane = threadIdx.x % kWarp;
  value = warp_reduce(value, combine);
  if (lane == 0) of_warp[threadIdx.x / kWarp] = value;
  __syncthreads();  // Every warp has written.
  value = lane < blockDim.x / kWarp ? of_warp[lane] : nothing;
  __syncthreads();  // Every warp has read, so the next call may write.
  return warp_reduce(value, combine);
}

template <typename T>
__device__ Contender<T> elect(Contender<T> own) {
  return block_reduce(own, Contender<T>{kGone<T>, 0},
                      [](Contender<T> a, Contender<T> b) { return a.beats(b) ? a : b; });
}

template <typename T>
__device__ Merge<T> sum(Merge<T> own) {
  return block_reduce(own, Merge<T>{}, [](Merge<T> a, Merge<T> b) {
    return Merge<T>{{a.shift.x1 + b.shift.x1, a.shift.y1 + b.shift.y1, a.shift.x2 + b.shift.x2,
                     a.shift.y2 + b.shift.y2},
                    a.top_left + b.top_left,
                    a.bottom_right + b.bottom_right};
  });
}

// Applies a winner to this thread's candidates, and returns the best of those that remain.
template <typename T>
__device__ Contender<T> decay_own(const NmsArgs<T>& image, T* scores, int64_t winner,
                                  Merge<T>& merge) {
  const Box<T> box = image.box(winner);
  const int64_t label = image.label(winner);
  Contender<T> best{kGone<T>, 0};
  for (int64_t i = threadIdx.x; i < image.candidates; i += blockDim.x) {
    T score = scores[i];
    if (i == winner) scores[i] = score = kGone<T>;
    if (score == kGone<T>) continue;
    if (image.label(i) == label) {
      const Box<T> other = image.box(i);
      const T overlap = iou(box, other, image.rule.offset);
      const T factor =
          overlap > 0 ? decay(overlap, image.rule, [](T x) { return std::exp(x); }) : 1;
      if (factor < 1) {
        scores[i] = score = rescore(score, factor, image.rule);
        if (image.merge_weights) {
          merge.add(box, other, image.merge_weights + 2 * i, factor, image.rule);
        }
      }
    }
    const Contender<T> contender{score, int32_t(i)};
    if (contender.beats(best)) best = contender;
  }
  return best;
}

template <typename T>
__global__ void __launch_bounds__(kMaxThreads) suppress(const NmsArgs<T> args, T* workspace) {
  for (int64_t b = blockIdx.x; b < args.images; b += gridDim.x) {
    const NmsArgs<T> image = args.image(b);
    T* scores = workspace + b * args.candidates;

    Contender<T> own{kGone<T>, 0};
    for (int64_t i = threadIdx.x; i < image.candidates; i += blockDim.x) {
      const Contender<T> contender{image.takes_part(i) ? image.scores[i] : kGone<T>, int32_t(i)};
      scores[i] = contender.score;
      if (contender.beats(own)) own = contender;
    }

    int64_t count = 0;
    for (; count < image.max_num; ++count) {
      const Contender<T> winner = elect(own);
      if (winner.score == kGone<T>) break;
      Merge<T> merge{};
      own = decay_own(image, scores, winner.index, merge);
      Box<T> box = image.box(winner.index);
      if (image.merge_weights) {
        box = sum(merge).apply(box, image.merge_weights + 2 * int64_t(winner.index));
      }
      if (threadIdx.x == 0) image.write(count, box, winner.score, winner.index);
    }

    if (threadIdx.x == 0) *image.counts = count;
    for (int64_t row = count + threadIdx.x; row < image.max_num; row += blockDim.x) {
      image.write_padding(row);
    }
  }
}

}  // namespace

template <typename T>
void soft_nms_kernel(const NmsArgs<T>& args, T* workspace, Stream stream) {
  const int64_t warps =
      greater<int64_t>(ceil_div(args.candidates, kCandidatesPerThread * kWarp), 1);
  const int threads = int(lesser<int64_t>(warps * kWarp, kMaxThreads));
  launch(suppress<T>, args.images, threads, stream, args, workspace);
}

template void soft_nms_kernel(const NmsArgs<float>&, float*, Stream);
template void soft_nms_kernel(const NmsArgs<double>&, double*, Stream);

}  // namespace matrixnets
