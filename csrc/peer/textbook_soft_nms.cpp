// Gaussian Soft-NMS as a scalar loop. It is the peer in benchmarks/soft_nms.py on machines without
// mmcv's compiled ops, and no part of the libraries.
#include <algorithm>
#include <cmath>

#include "../nms_geometry.h"

struct Det {
  matrixnets::Box<float> box;
  float score;
};

// Moves the winners to the front of `dets`, best first, and returns how many there are.
extern "C" int soft_nms(Det* dets, int count, float sigma, float min_score) {
  for (int won = 0; won < count; ++won) {
    int best = won;
    float highest = dets[won].score;
    for (int i = won + 1; i < count; ++i) {
      if (dets[i].score > highest) best = i, highest = dets[i].score;
    }
    std::swap(dets[won], dets[best]);
    const Det winner = dets[won];
    for (int i = count - 1; i > won; --i) {
      const float overlap = matrixnets::iou(winner.box, dets[i].box, 0.f);
      dets[i].score *= std::exp(-overlap * overlap / sigma);
      if (dets[i].score < min_score) dets[i] = dets[--count];
    }
  }
  return count;
}
