// Soft-NMS on the CPU: one BoxTree per image, or per share of an image's classes.
#include <torch/csrc/stable/ops.h>
#include <torch/csrc/stable/tensor.h>

#include <algorithm>

#include "../kernels.h"
#include "box_tree.h"

namespace matrixnets {
namespace {

// Less work than this is not worth another thread.
constexpr int64_t kCandidatesPerThread = 2048;

// The winners, best first, among the classes whose label is `share` modulo `shares`.
template <typename T>
std::vector<Winner<T>> suppress(const NmsArgs<T>& image, uint32_t share, uint32_t shares) {
  std::vector<int32_t> indices(image.candidates);
  int64_t count = 0;
  for (int64_t i = 0; i < image.candidates; ++i) {
    indices[count] = i;
    count += image.takes_part(i) & (shares == 1 || uint32_t(image.label(i)) % shares == share);
  }
  indices.resize(count);

  std::vector<Winner<T>> winners;
  winners.reserve(lesser(count, image.max_num));
  BoxTree<T> tree(image, std::move(indices));
  // Scores only fall, so winners come out best first and stopping at max_num is exact.
  while (!tree.empty() && int64_t(winners.size()) < image.max_num) winners.push_back(tree.pop());
  return winners;
}

// Writes the best of several lists of winners, and pads the rest.
template <typename T>
void write_best(const NmsArgs<T>& image, std::vector<Winner<T>>* lists, int64_t shares) {
  for (int64_t step = 1; step < shares; step *= 2) {
    for (int64_t s = 0; s + step < shares; s += 2 * step) {
      const auto &left = lists[s], &right = lists[s + step];
      std::vector<Winner<T>> both(left.size() + right.size());
      std::merge(left.begin(), left.end(), right.begin(), right.end(), both.begin(),
                 [](const Winner<T>& a, const Winner<T>& b) { return a.beats(b); });
      lists[s] = std::move(both);
    }
  }
  const int64_t count = *image.counts = lesser<int64_t>(lists->size(), image.max_num);
  for (int64_t row = 0; row < count; ++row) {
    const Winner<T>& winner = (*lists)[row];
    image.write(row, winner.box, winner.score, winner.index);
  }
  for (int64_t row = count; row < image.max_num; ++row) image.write_padding(row);
}

}  // namespace

template <typename T>
void soft_nms_kernel(const NmsArgs<T>& args, T*, Stream) {
  if (args.images == 0) return;
  // Classes are independent, so threads that the batch leaves idle share them out.
  const int64_t idle = args.labels ? torch::stable::get_num_threads() / args.images : 1;
  const int64_t shares = greater<int64_t>(lesser(idle, args.candidates / kCandidatesPerThread), 1);
  const int64_t grain = greater<int64_t>(kCandidatesPerThread / (args.candidates + 1), 1);

  std::vector<std::vector<Winner<T>>> lists(args.images * shares);
  torch::stable::parallel_for(0, lists.size(), grain, [&](int64_t begin, int64_t end) {
    for (int64_t task = begin; task < end; ++task) {
      lists[task] = suppress(args.image(task / shares), task % shares, shares);
    }
  });
  torch::stable::parallel_for(0, args.images, grain, [&](int64_t begin, int64_t end) {
    for (int64_t b = begin; b < end; ++b) write_best(args.image(b), &lists[b * shares], shares);
  });
}

template void soft_nms_kernel(const NmsArgs<float>&, float*, Stream);
template void soft_nms_kernel(const NmsArgs<double>&, double*, Stream);

}  // namespace matrixnets
