// Just enough of CUDA to run the kernels in csrc/cuda, unchanged, on the CPU.
//
// Each CUDA thread of a block is a real thread, so a sanitizer sees its races and its stray
// accesses. Blocks run one after another, which lets __shared__ be a static variable.
#pragma once

#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <deque>
#include <thread>
#include <vector>

#define __global__
#define __device__
#define __grid_constant__
#define __launch_bounds__(threads)
#define __shared__ static

struct dim3 {
  dim3(unsigned x = 1) : x(x) {}
  unsigned x;
};

using cudaStream_t = void*;
enum cudaError_t { cudaSuccess, cudaErrorInvalidConfiguration };

struct cudaLaunchConfig_t {
  dim3 gridDim, blockDim;
  cudaStream_t stream;
};

inline thread_local dim3 threadIdx, blockIdx;
inline dim3 blockDim, gridDim;

namespace shim {

constexpr unsigned kWarp = 32;
// Fewer blocks than asked for, so that the kernels' grid-stride loops take several turns.
constexpr unsigned kMaxBlocks = 3;

class Barrier {
 public:
  explicit Barrier(unsigned threads) { pthread_barrier_init(&barrier_, nullptr, threads); }
  ~Barrier() { pthread_barrier_destroy(&barrier_); }
  void wait() { pthread_barrier_wait(&barrier_); }

 private:
  pthread_barrier_t barrier_;
};

struct Warp {
  Barrier barrier{kWarp};
  int slots[2][kWarp];  // Used in turn, so that a shuffle needs only one wait.
};

inline Barrier* block;
inline thread_local Warp* warp;
inline thread_local unsigned shuffles;

}  // namespace shim

inline void __syncthreads() { shim::block->wait(); }

inline int __shfl_xor_sync(unsigned, int value, int distance) {
  int* slots = shim::warp->slots[shim::shuffles++ % 2];
  const unsigned lane = threadIdx.x % shim::kWarp;
  slots[lane] = value;
  shim::warp->barrier.wait();
  return slots[lane ^ distance];
}

// Relaxed, as on a GPU: it orders nothing, and so hides no race.
template <typename T>
T atomicAdd(T* address, T value) {
  return std::atomic_ref<T>(*address).fetch_add(value, std::memory_order_relaxed);
}

inline const char* cudaGetErrorString(cudaError_t) { return "invalid configuration"; }

template <typename... Parameters, typename... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...),
                               const Arguments&... arguments) {
  const unsigned threads = config->blockDim.x;
  if (config->gridDim.x == 0 || threads == 0 || threads > 1024 || threads % shim::kWarp) {
    return cudaErrorInvalidConfiguration;
  }
  blockDim = threads;
  gridDim = std::min(config->gridDim.x, shim::kMaxBlocks);
  shim::Barrier block(threads), finished(threads);
  shim::block = &block;
  std::deque<shim::Warp> warps(threads / shim::kWarp);
  std::vector<std::jthread> running;
  for (unsigned t = 0; t < threads; ++t) {
    running.emplace_back([&, t] {
      threadIdx = t;
      shim::warp = &warps[t / shim::kWarp];
      for (blockIdx = 0; blockIdx.x < gridDim.x; ++blockIdx.x) {
        kernel(arguments...);
        finished.wait();
      }
    });
  }
  return cudaSuccess;
}
