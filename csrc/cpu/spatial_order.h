// Orders boxes so that those of one class are adjacent, and similar ones within it are close.
#pragma once

#include <array>
#include <utility>
#include <vector>

#include "../nms_geometry.h"

namespace matrixnets {

// One stable pass of a radix sort. `digit` maps an item to a byte.
template <typename Digit>
void sort_by_byte(std::vector<uint64_t>& items, std::vector<uint64_t>& spare, Digit digit) {
  std::array<uint32_t, 256> next{};
  for (const uint64_t item : items) ++next[digit(item)];
  uint32_t total = 0;
  for (uint32_t& slot : next) total += std::exchange(slot, total);
  for (const uint64_t item : items) spare[next[digit(item)]++] = item;
  items.swap(spare);
}

// Moves bit i of a byte to bit 4 i.
inline constexpr auto kSpreadBits = [] {
  std::array<uint32_t, 256> table{};
  for (uint32_t byte = 0; byte < 256; ++byte) {
    for (int bit = 0; bit < 8; ++bit) table[byte] |= (byte >> bit & 1) << 4 * bit;
  }
  return table;
}();

// Sorts `indices` by label, then along a Z-order curve through (x1, y1, x2, y2). Using all
// four coordinates keeps large boxes apart from the small ones that they cover.
// The order within a class affects only speed.
template <typename T>
void sort_spatially(const NmsArgs<T>& image, std::vector<int32_t>& indices) {
  T left = -kGone<T>, top = left, right = kGone<T>, bottom = right;
  uint64_t label_bits = 0;
  for (const int32_t i : indices) {
    const Box<T> b = image.box(i);
    left = lesser(left, b.x1), top = lesser(top, b.y1);
    right = greater(right, b.x2), bottom = greater(bottom, b.y2);
    label_bits |= image.label(i);
  }
  const T scale = 255 / greater(right - left, bottom - top);
  const auto spread = [scale](T distance) {
    // In this order of arguments, a NaN from a degenerate scale becomes 0.
    return kSpreadBits[int(lesser(greater(distance * scale, T(0)), T(255)))];
  };

  const size_t count = indices.size();
  std::vector<uint64_t> items(count), spare(count);
  for (size_t k = 0; k < count; ++k) {
    const Box<T> b = image.box(indices[k]);
    const uint64_t key = spread(b.x1 - left) << 3 | spread(b.y1 - top) << 2 |
                         spread(b.x2 - left) << 1 | spread(b.y2 - top);
    items[k] = key << 32 | indices[k];
  }
  // Few boxes are told apart by the leading bytes of the key alone.
  const int key_bytes = count <= 64 ? 0 : count <= 2048 ? 2 : count <= 65536 ? 3 : 4;
  for (int shift = 64 - 8 * key_bytes; shift < 64; shift += 8) {
    sort_by_byte(items, spare, [shift](uint64_t item) { return uint8_t(item >> shift); });
  }
  for (int shift = 0; label_bits >> shift; shift += 8) {
    sort_by_byte(items, spare,
                 [&](uint64_t item) { return uint8_t(image.labels[uint32_t(item)] >> shift); });
    if (shift == 56) break;
  }
  for (size_t k = 0; k < count; ++k) indices[k] = int32_t(items[k]);
}

}  // namespace matrixnets
