// The kernels behind ops.cpp. The CPU library takes them from cpu/, the CUDA library from cuda/.
#pragma once

#include <torch/headeronly/util/BFloat16.h>
#include <torch/headeronly/util/Half.h>

#include "nms_geometry.h"
#include "roi_geometry.h"

namespace matrixnets {

using torch::headeronly::BFloat16;
using torch::headeronly::Half;

// A cudaStream_t. The CPU kernels ignore it.
using Stream = void*;

// `workspace` is (B, N) on a GPU, and unused on the CPU.
template <typename T>
void soft_nms_kernel(const NmsArgs<T>& args, T* workspace, Stream stream);

// S is the element type of the features and of `pooled`.
template <typename S>
struct RoiAlignKernels {
  static void forward(const RoiArgs<Exact<S>>& args, Stream stream);

  // On the CPU, this overwrites the layers, which hold S, and is always deterministic.
  // On a GPU it adds to them, and they hold Exact<S>.
  static void backward(const RoiArgs<Exact<S>>& args, bool deterministic, Stream stream);
};

}  // namespace matrixnets
