// The arithmetic of Soft-NMS, shared by the CPU and CUDA kernels.
//
// T is float or double. V is T, or on the CPU a SIMD vector of T.
#pragma once

#include "host_device.h"

namespace matrixnets {

// In the order of METHODS in mmdet_matrixnets/ops/nms_loop.py.
enum class Method { kNaive, kLinear, kGaussian, kHard };

// The score of a box that has won, has been removed, or never took part.
template <typename T>
constexpr T kGone = -T(INFINITY);

template <typename V>
struct Box {
  V x1, y1, x2, y2;
};

template <typename T>
struct NmsRule {
  Method method;
  T iou_threshold;
  T inverse_sigma;
  T min_score;  // Finite, so that kGone is below it.
  T offset;     // Added to side lengths.
  T merge_exponent;
};

// A batch of B images with N candidates each. All arrays are contiguous.
template <typename T>
struct NmsArgs {
  int64_t images, candidates, max_num;  // B, N, K
  NmsRule<T> rule;

  const T* boxes;          // (B, N, 4)
  const T* scores;         // (B, N)
  const int64_t* labels;   // (B, N), or null for one class
  const T* merge_weights;  // (B, N, 2), or null for no merging

  T* dets;          // (B, K, 5)
  int64_t* keep;    // (B, K)
  int64_t* counts;  // (B,)

  // The same problem with every pointer moved to one image.
  MATRIXNETS_INLINE NmsArgs image(int64_t b) const {
    NmsArgs one = *this;
    one.boxes += b * candidates * 4;
    one.scores += b * candidates;
    if (labels) one.labels += b * candidates;
    if (merge_weights) one.merge_weights += b * candidates * 2;
    one.dets += b * max_num * 5;
    one.keep += b * max_num;
    one.counts += b;
    return one;
  }

  MATRIXNETS_INLINE Box<T> box(int64_t i) const {
    return {boxes[4 * i], boxes[4 * i + 1], boxes[4 * i + 2], boxes[4 * i + 3]};
  }

  MATRIXNETS_INLINE int64_t label(int64_t i) const { return labels ? labels[i] : 0; }

  // False for padding, for a score below min_score, and for any NaN or infinity.
  MATRIXNETS_INLINE bool takes_part(int64_t i) const {
    const Box<T> b = box(i);
    // Zero times a value is zero exactly when that value is finite.
    const T poison = (b.x1 * 0 + b.y1 * 0) + (b.x2 * 0 + b.y2 * 0) + scores[i] * 0;
    return (poison == 0) & (scores[i] >= rule.min_score) & (label(i) >= 0);
  }

  MATRIXNETS_INLINE void write(int64_t row, const Box<T>& b, T score, int64_t index) const {
    T* det = dets + 5 * row;
    det[0] = b.x1, det[1] = b.y1, det[2] = b.x2, det[3] = b.y2, det[4] = score;
    keep[row] = index;
  }

  MATRIXNETS_INLINE void write_padding(int64_t row) const { write(row, {}, 0, -1); }
};

// A candidate for the next winner. Higher scores win, and among equal scores lower indices.
template <typename T>
struct Contender {
  T score;
  int32_t index;

  MATRIXNETS_INLINE bool beats(const Contender& other) const {
    return score > other.score || (score == other.score && index < other.index);
  }
};

template <typename V, typename T>
MATRIXNETS_INLINE V area(const Box<V>& b, T offset) {
  return (b.x2 - b.x1 + offset) * (b.y2 - b.y1 + offset);
}

template <typename V, typename T>
MATRIXNETS_INLINE V intersection(const Box<V>& a, const Box<V>& b, T offset) {
  const V width = lesser(a.x2, b.x2) - greater(a.x1, b.x1) + offset;
  const V height = lesser(a.y2, b.y2) - greater(a.y1, b.y1) + offset;
  return greater(width, V{}) * greater(height, V{});
}

// In [0, 1]. It is 0 if either box is empty or inverted, or has an area that overflows.
template <typename V, typename T>
MATRIXNETS_INLINE V iou(const Box<V>& a, const Box<V>& b, T offset) {
  const V shared = intersection(a, b, offset);
  const V whole = area(a, offset) + area(b, offset) - shared;
  return whole > 0 ? shared / whole : V{};
}

// The factor on a box's score when it overlaps a winner. It is 1 where `overlap` is 0.
template <typename V, typename T, typename Exp>
MATRIXNETS_INLINE V decay(V overlap, const NmsRule<T>& rule, Exp exponential) {
  const V one = V{} + 1;
  switch (rule.method) {
    case Method::kGaussian:
      return exponential(-(overlap * overlap) * rule.inverse_sigma);
    case Method::kLinear:
      return overlap >= rule.iou_threshold ? one - overlap : one;
    case Method::kNaive:
      return overlap >= rule.iou_threshold && overlap > 0 ? V{} : one;
    default:
      return overlap > rule.iou_threshold ? V{} : one;
  }
}

// A score after its decay, or kGone if the box drops out.
template <typename V, typename T>
MATRIXNETS_INLINE V rescore(V score, V factor, const NmsRule<T>& rule) {
  const V gone = V{} + kGone<T>;
  if (rule.method == Method::kHard) return factor > 0 ? score : gone;
  const V decayed = score * factor;
  return decayed >= rule.min_score ? decayed : gone;
}

// The pull of the decayed boxes on a winner's corners. It sums displacements rather than
// coordinates, so that a winner with no neighbours comes out unchanged, bit for bit.
template <typename T>
struct Merge {
  Box<T> shift;
  T top_left, bottom_right;  // Total weights.

  // `q` is the two corner weights of `other`, and `factor` its decay.
  MATRIXNETS_INLINE void add(const Box<T>& winner, const Box<T>& other, const T* q, T factor,
                             const NmsRule<T>& rule) {
    const T closeness = std::pow(1 - factor, rule.merge_exponent);
    const T first = q[0] * closeness, second = q[1] * closeness;
    shift.x1 += first * (other.x1 - winner.x1);
    shift.y1 += first * (other.y1 - winner.y1);
    shift.x2 += second * (other.x2 - winner.x2);
    shift.y2 += second * (other.y2 - winner.y2);
    top_left += first;
    bottom_right += second;
  }

  // `q` is the winner's own weights. A corner whose weights have no positive sum stays put.
  MATRIXNETS_INLINE Box<T> apply(Box<T> winner, const T* q) const {
    const T first = top_left + q[0], second = bottom_right + q[1];
    if (first > 0) winner.x1 += shift.x1 / first, winner.y1 += shift.y1 / first;
    if (second > 0) winner.x2 += shift.x2 / second, winner.y2 += shift.y2 / second;
    return winner;
  }
};

}  // namespace matrixnets
