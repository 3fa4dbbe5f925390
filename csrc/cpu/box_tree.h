// The candidates of Soft-NMS, in a tree that is at once an R-tree and a tournament.
//
// Each entry of a node holds the bounds of the boxes below it, and the best of them. The root
// therefore names the next winner, and a round visits only the branches that the winner
// overlaps. Every box still meets its winners in the order of the textbook loop, so the result
// is exact.
#pragma once

#include <limits>
#include <vector>

#include "../nms_geometry.h"
#include "simd.h"
#include "spatial_order.h"

namespace matrixnets {

template <typename T>
struct Winner : Contender<T> {
  Box<T> box;
};

template <typename T>
class BoxTree {
 public:
  // `indices` are the candidates of `image` to hold. Each must take part.
  BoxTree(const NmsArgs<T>& image, std::vector<int32_t> indices)
      : image_(image), order_(std::move(indices)), position_(image.candidates) {
    sort_spatially(image_, order_);
    scores_.reserve(order_.size());
    for (const int32_t i : order_) scores_.push_back(image_.scores[i]);
    build();
  }

  bool empty() const { return alive_ == 0; }

  // Removes the best box and decays those of its class that it overlaps.
  Winner<T> pop() {
    if (alive_ * kSparseness < int64_t(order_.size()) && top_level_ > 0) compact();
    const Contender<T> best = best_;
    const int64_t position = position_[best.index];
    const Box<T> box = image_.box(best.index);
    const NmsRule<T>& rule = image_.rule;

    Round round{};
    round.box = box;
    round.wide = {simd::splat(box.x1), simd::splat(box.y1), simd::splat(box.x2),
                  simd::splat(box.y2)};
    round.position = position;
    round.first = class_starts_[class_of_[position]];
    round.last = class_starts_[class_of_[position] + 1] - 1;
    // An IoU of t needs an intersection of t times the winner's area, less rounding.
    const T needed = rule.method == Method::kGaussian ? 0 : rule.iou_threshold * T(0.999);
    round.least_intersection = greater(needed * area(box, rule.offset), T(0));

    best_ = top_level_ ? visit_branch(round, top_level_, 0) : visit_leaf(round, 0);
    if (!image_.merge_weights) return {best, box};
    return {best, round.merge.apply(box, image_.merge_weights + 2 * int64_t(best.index))};
  }

 private:
  using V = simd::Vec<T>;
  using Int = simd::Int<T>;
  using Ints = simd::Vec<Int>;
  static constexpr int kLanes = simd::kLanes<T>;
  static constexpr int kFanBits = 4;
  static constexpr int kFan = 1 << kFanBits;
  // The tree is rebuilt once fewer than one box in this many is left.
  static constexpr int kSparseness = 4;

  // In a leaf the entries are the boxes themselves.
  struct alignas(64) Node {
    T x1[kFan], y1[kFan], x2[kFan], y2[kFan], score[kFan];
    Int index[kFan];

    Node() {}  // Left uninitialised, since build() writes every entry.

    MATRIXNETS_INLINE Box<V> boxes(int k) const {
      return {simd::load(x1 + k), simd::load(y1 + k), simd::load(x2 + k), simd::load(y2 + k)};
    }

    MATRIXNETS_INLINE void set(int k, const Box<T>& b, Contender<T> best) {
      x1[k] = b.x1, y1[k] = b.y1, x2[k] = b.x2, y2[k] = b.y2;
      score[k] = best.score, index[k] = best.index;
    }

    // Contender::beats over all entries, without branches.
    MATRIXNETS_INLINE Contender<T> best() const {
      const V top = highest(score);
      const Ints none = simd::splat<Int>(std::numeric_limits<int32_t>::max());
      Ints first = none;
      for (int k = 0; k < kFan; k += kLanes) {
        first = lesser(first, simd::load(score + k) == top ? simd::load(index + k) : none);
      }
      first = simd::reduce(first, [](Ints a, Ints b) { return lesser(a, b); });
      return {top[0], int32_t(first[0])};
    }

    Box<T> bounds() const { return {lowest(x1)[0], lowest(y1)[0], highest(x2)[0], highest(y2)[0]}; }
  };

  struct Round {
    Box<V> wide;  // The winner, in every lane.
    Box<T> box;
    int64_t position;     // The winner's place in order_,
    int64_t first, last;  // and the places that its class spans.
    T least_intersection;
    Merge<T> merge;
  };

  template <typename Op>
  static MATRIXNETS_INLINE V fold(const T* entries, Op op) {
    V result = simd::load(entries);
    for (int k = kLanes; k < kFan; k += kLanes) result = op(result, simd::load(entries + k));
    return simd::reduce(result, op);
  }
  static MATRIXNETS_INLINE V highest(const T* entries) {
    return fold(entries, [](V a, V b) { return greater(a, b); });
  }
  static MATRIXNETS_INLINE V lowest(const T* entries) {
    return fold(entries, [](V a, V b) { return lesser(a, b); });
  }

  // Fills the tree from order_ and scores_.
  void build() {
    alive_ = order_.size();
    if (empty()) return;
    int64_t total = 0, width = alive_;
    for (top_level_ = 0;; ++top_level_) {
      level_starts_[top_level_] = total;
      total += width = ceil_div(width, kFan);
      if (width == 1) break;
    }
    nodes_.resize(total);

    class_starts_.clear();
    class_of_.resize(alive_);
    int64_t label = -1;
    for (int64_t p = 0; p < alive_; ++p) {
      const int32_t i = order_[p];
      if (image_.label(i) != label) label = image_.label(i), class_starts_.push_back(p);
      class_of_[p] = class_starts_.size() - 1;
      position_[i] = p;
      nodes_[p >> kFanBits].set(p & (kFan - 1), image_.box(i), {scores_[p], i});
    }
    class_starts_.push_back(alive_);

    const T far = -kGone<T>;
    for (int64_t level = 0, entries = alive_; level <= top_level_; ++level) {
      Node* row = &nodes_[level_starts_[level]];
      for (int64_t e = 0; level > 0 && e < entries; ++e) {
        const Node& child = nodes_[level_starts_[level - 1] + e];
        row[e >> kFanBits].set(e & (kFan - 1), child.bounds(), child.best());
      }
      for (int64_t e = entries; e % kFan; ++e) {
        row[e >> kFanBits].set(e & (kFan - 1), {far, far, -far, -far}, {kGone<T>, 0});
      }
      entries = ceil_div(entries, kFan);
    }
    best_ = nodes_.back().best();
  }

  // Drops the boxes that are gone, which refills the SIMD lanes and tightens the bounds.
  void compact() {
    size_t kept = 0;
    for (size_t p = 0; p < order_.size(); ++p) {
      order_[kept] = order_[p];
      scores_[kept] = nodes_[p >> kFanBits].score[p & (kFan - 1)];
      kept += scores_[kept] > kGone<T>;
    }
    order_.resize(kept);
    build();
  }

  // Both visits apply a round to the n-th node of a level, and return its best box.
  Contender<T> visit_branch(Round& round, int level, int64_t n) {
    Node& node = nodes_[level_starts_[level] + n];
    unsigned reached = 0;
    for (int k = 0; k < kFan; k += kLanes) {
      const V shared = intersection(round.wide, node.boxes(k), image_.rule.offset);
      const auto hit =
          (shared > round.least_intersection) & (simd::load(node.score + k) > kGone<T>);
      reached |= simd::bits(hit) << k;
    }
    const auto entry_of = [&](int64_t p) { return (p >> kFanBits * level) - n * kFan; };
    reached &= ~0u << greater<int64_t>(entry_of(round.first), 0);
    reached &= ~(~1u << lesser<int64_t>(entry_of(round.last), kFan - 1));
    // An empty winner overlaps nothing, but has to leave the tree all the same.
    const uint64_t own = entry_of(round.position);
    reached |= unsigned(own < kFan) << (own & (kFan - 1));

    for (; reached; reached &= reached - 1) {
      const int k = __builtin_ctz(reached);
      const Contender<T> best = level == 1 ? visit_leaf(round, n * kFan + k)
                                           : visit_branch(round, level - 1, n * kFan + k);
      node.score[k] = best.score, node.index[k] = best.index;
    }
    return node.best();
  }

  MATRIXNETS_INLINE Contender<T> visit_leaf(Round& round, int64_t n) {
    Node& node = nodes_[n];
    const NmsRule<T> rule = image_.rule;
    const V gone = simd::splat(kGone<T>);
    Ints lane;
    for (int k = 0; k < kLanes; ++k) lane[k] = k;

    for (int k = 0; k < kFan; k += kLanes) {
      const Ints place = lane + Int(n * kFan + k);
      const V before = simd::load(node.score + k);
      const V score = place == Int(round.position) ? gone : before;
      const Ints in_class = (place >= Int(round.first)) & (place <= Int(round.last));
      const V overlap = in_class ? iou(round.wide, node.boxes(k), rule.offset) : V{};
      const V factor = decay(overlap, rule, [](V x) { return simd::exp_negative(x); });
      const V after = rescore(score, factor, rule);
      simd::store(node.score + k, after);
      alive_ -= __builtin_popcount(simd::bits((before > gone) & (after == gone)));
      if (image_.merge_weights) {
        merge(round, node.index + k, factor, simd::bits((score > gone) & (factor < 1)));
      }
    }
    return node.best();
  }

  void merge(Round& round, const Int* indices, V factors, unsigned decayed) const {
    for (; decayed; decayed &= decayed - 1) {
      const int k = __builtin_ctz(decayed);
      const int64_t i = indices[k];
      round.merge.add(round.box, image_.box(i), image_.merge_weights + 2 * i, factors[k],
                      image_.rule);
    }
  }

  const NmsArgs<T> image_;
  std::vector<int32_t> order_;         // Place -> candidate.
  std::vector<int32_t> position_;      // Candidate -> place.
  std::vector<T> scores_;              // Place -> score when the tree was last built.
  std::vector<int32_t> class_of_;      // Place -> rank of its class.
  std::vector<int32_t> class_starts_;  // Rank of a class -> its first place.
  std::vector<Node> nodes_;            // The leaves, then each level above them.
  int64_t level_starts_[32 / kFanBits] = {};
  int top_level_ = 0;
  int64_t alive_ = 0;
  Contender<T> best_{};
};

}  // namespace matrixnets
