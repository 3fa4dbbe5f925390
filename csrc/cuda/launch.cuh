// A checked kernel launch.
#pragma once

#include <cuda_runtime.h>

#include <stdexcept>
#include <string>

#include "../kernels.h"

namespace matrixnets {

// Kernels stride over their work, so a grid need never be larger than this.
constexpr int64_t kMaxBlocks = 1 << 20;

// Does nothing if `blocks` is 0. It avoids <<< >>> so that a C++ compiler can read it too,
// which is how the tests run the kernels without a GPU.
template <typename... Parameters, typename... Arguments>
void launch(void (*kernel)(Parameters...), int64_t blocks, int threads, Stream stream,
            const Arguments&... arguments) {
  if (blocks == 0) return;
  cudaLaunchConfig_t config{};
  config.gridDim = dim3(unsigned(lesser(blocks, kMaxBlocks)));
  config.blockDim = dim3(threads);
  config.stream = static_cast<cudaStream_t>(stream);
  const cudaError_t status = cudaLaunchKernelEx(&config, kernel, arguments...);
  if (status != cudaSuccess) {
    throw std::runtime_error(std::string("CUDA launch failed: ") + cudaGetErrorString(status));
  }
}

}  // namespace matrixnets
