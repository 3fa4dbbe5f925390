// PyTorch's thread pool, so that the CPU kernels too can run under a sanitizer without libtorch.
#pragma once

#include <cstdint>
#include <thread>

namespace torch::stable {

inline uint32_t get_num_threads() { return 2; }

template <typename Body>
void parallel_for(int64_t begin, int64_t end, int64_t, const Body& body) {
  const int64_t middle = (begin + end) / 2;
  const std::jthread other(body, begin, middle);
  body(middle, end);
}

}  // namespace torch::stable
