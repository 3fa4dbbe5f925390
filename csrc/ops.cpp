// Turns tensors into the kernels' arguments, and registers the ops through PyTorch's stable ABI.
//
// This file is compiled into the CPU library and, with MATRIXNETS_CUDA, into the CUDA library.
// The Python wrappers explain a user's mistakes. The checks here are the ones that memory safety
// rests on, for callers of torch.ops.
#include <torch/csrc/stable/library.h>
#include <torch/csrc/stable/ops.h>
#include <torch/csrc/stable/tensor.h>

#include <algorithm>
#include <limits>
#include <optional>
#include <tuple>
#include <vector>

#include "kernels.h"

namespace matrixnets {
namespace {

using torch::headeronly::ScalarType;
using torch::stable::Tensor;
using Shape = std::vector<int64_t>;

#ifdef MATRIXNETS_CUDA
constexpr bool kOnGpu = true;

// Makes a tensor's GPU the current one, and finds the stream that PyTorch is using on it.
struct DeviceScope {
  explicit DeviceScope(const Tensor& tensor) : guard(tensor.get_device_index()) {
    TORCH_ERROR_CODE_CHECK(aoti_torch_get_current_cuda_stream(tensor.get_device_index(), &stream));
  }
  torch::stable::accelerator::DeviceGuard guard;
  Stream stream = nullptr;
};
#else
constexpr bool kOnGpu = false;

struct DeviceScope {
  explicit DeviceScope(const Tensor&) {}
  Stream stream = nullptr;
};
#endif

Shape extend(Shape shape, std::initializer_list<int64_t> more) {
  shape.insert(shape.end(), more);
  return shape;
}

// `like` gives the device that the tensor must be on.
void check(const Tensor& tensor, const char* name, const Shape& shape, ScalarType dtype,
           const Tensor& like) {
  const auto sizes = tensor.sizes();
  STD_TORCH_CHECK(std::equal(sizes.begin(), sizes.end(), shape.begin(), shape.end()), name,
                  " has the wrong shape");
  STD_TORCH_CHECK(tensor.scalar_type() == dtype, name, " has the wrong dtype");
  STD_TORCH_CHECK(tensor.is_cpu() != kOnGpu && tensor.get_device_index() == like.get_device_index(),
                  name, " is on the wrong device");
}

Tensor dense(const Tensor& tensor) {
  return tensor.is_contiguous() ? tensor : torch::stable::contiguous(tensor);
}

template <typename T>
T* data(const Tensor& tensor) {
  return static_cast<T*>(tensor.data_ptr());
}

// boxes is (B, N, 4), or (N, 4) for one image, whose results then have no batch axis either.
std::tuple<Tensor, Tensor, Tensor> soft_nms(Tensor boxes, Tensor scores,
                                            std::optional<Tensor> labels,
                                            std::optional<Tensor> merge_weights, int64_t method,
                                            double iou_threshold, double sigma, double min_score,
                                            int64_t max_num, int64_t offset,
                                            double merge_exponent) {
  STD_TORCH_CHECK(boxes.dim() == 2 || boxes.dim() == 3, "boxes has the wrong shape");
  const Shape batch = boxes.dim() == 3 ? Shape{boxes.size(0)} : Shape{};
  const int64_t n = boxes.size(boxes.dim() - 2);
  const int64_t k = max_num < 0 ? n : std::min(max_num, n);
  STD_TORCH_CHECK(n < (int64_t{1} << 30), "boxes must have fewer than 2^30 rows an image");

  const bool wide = boxes.scalar_type() == ScalarType::Double;
  const ScalarType dtype = wide ? ScalarType::Double : ScalarType::Float;
  const auto accept = [&](Tensor& tensor, const char* name, const Shape& shape, ScalarType type) {
    check(tensor, name, shape, type, boxes);
    tensor = dense(tensor);
  };
  accept(boxes, "boxes", extend(batch, {n, 4}), dtype);
  accept(scores, "scores", extend(batch, {n}), dtype);
  if (labels) accept(*labels, "labels", extend(batch, {n}), ScalarType::Long);
  if (merge_weights) accept(*merge_weights, "merge_weights", extend(batch, {n, 2}), dtype);

  const DeviceScope scope(boxes);
  const Tensor dets = torch::stable::new_empty(boxes, extend(batch, {k, 5}));
  const Tensor keep = torch::stable::new_empty(boxes, extend(batch, {k}), ScalarType::Long);
  const Tensor counts = torch::stable::new_empty(boxes, batch, ScalarType::Long);
  const Tensor workspace = kOnGpu ? torch::stable::new_empty(boxes, extend(batch, {n})) : scores;

  const auto run = [&](auto zero) {
    using T = decltype(zero);
    const auto finite = [](double value) {
      return T(std::clamp<double>(value, std::numeric_limits<T>::lowest(),
                                  std::numeric_limits<T>::max()));
    };
    NmsArgs<T> args{};
    args.images = counts.numel(), args.candidates = n, args.max_num = k;
    args.rule = {Method(method),    T(iou_threshold), finite(1 / sigma),
                 finite(min_score), T(offset),        T(merge_exponent)};
    args.boxes = data<T>(boxes);
    args.scores = data<T>(scores);
    args.labels = labels ? data<int64_t>(*labels) : nullptr;
    args.merge_weights = merge_weights ? data<T>(*merge_weights) : nullptr;
    args.dets = data<T>(dets);
    args.keep = data<int64_t>(keep);
    args.counts = data<int64_t>(counts);
    soft_nms_kernel(args, kOnGpu ? data<T>(workspace) : nullptr, scope.stream);
  };
  wide ? run(double{}) : run(float{});
  return {dets, keep, counts};
}

template <typename Library>
void register_kernels(Library& m) {
  m.impl("soft_nms", TORCH_BOX(&soft_nms));
}

}  // namespace

#ifdef MATRIXNETS_CUDA
STABLE_TORCH_LIBRARY_IMPL(matrixnets, CUDA, m) { register_kernels(m); }
#else
STABLE_TORCH_LIBRARY(matrixnets, m) {
  m.def(
      "soft_nms(Tensor boxes, Tensor scores, Tensor? labels, Tensor? merge_weights, int method, "
      "float iou_threshold, float sigma, float min_score, int max_num, int offset, "
      "float merge_exponent) -> (Tensor, Tensor, Tensor)");
}

STABLE_TORCH_LIBRARY_IMPL(matrixnets, CPU, m) { register_kernels(m); }
#endif

}  // namespace matrixnets
