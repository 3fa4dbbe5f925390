// The kernels behind ops.cpp. The CPU library takes them from cpu/, the CUDA library from cuda/.
#pragma once

#include "nms_geometry.h"

namespace matrixnets {

// A cudaStream_t. The CPU kernels ignore it.
using Stream = void*;

// `workspace` is (B, N) on a GPU, and unused on the CPU.
template <typename T>
void soft_nms_kernel(const NmsArgs<T>& args, T* workspace, Stream stream);

}  // namespace matrixnets
