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

// Calls `run` with a value of the C++ type for `dtype`.
template <typename Run>
void dispatch(ScalarType dtype, Run run) {
  switch (dtype) {
    case ScalarType::Float:
      return run(float{});
    case ScalarType::Double:
      return run(double{});
    case ScalarType::Half:
      return run(Half{});
    case ScalarType::BFloat16:
      return run(BFloat16{});
    default:
      STD_TORCH_CHECK(false, "features must be floating point");
  }
}

Maps describe(const Tensor& tensor) {
  const auto sizes = tensor.sizes(), steps = tensor.strides();
  STD_TORCH_CHECK(sizes[2] < (1 << 22) && sizes[3] < (1 << 22) && sizes[2] * sizes[3] < (1 << 30),
                  "a map must have fewer than 2^22 cells a side and 2^30 in all");
  return {tensor.data_ptr(), steps[0], steps[1], steps[2], steps[3], int(sizes[2]), int(sizes[3])};
}

enum class Pass { kForward, kBackward, kDeterministicBackward };

// `strides` is (y, x) for each of `maps` in turn.
void roi_align(Pass pass, const std::vector<Tensor>& maps, const Tensor& pooled, Tensor rois,
               Tensor layers, const std::vector<double>& strides, int64_t sampling_ratio,
               bool aligned) {
  STD_TORCH_CHECK(!maps.empty() && maps.size() <= kMaxLayers, "features must be 1 to ", kMaxLayers,
                  " maps");
  STD_TORCH_CHECK(strides.size() == 2 * maps.size(), "strides must have a pair for each map");
  STD_TORCH_CHECK(sampling_ratio >= 0 && sampling_ratio <= 1024,
                  "sampling_ratio must be from 0 to 1024");
  STD_TORCH_CHECK(pooled.dim() == 4, "the pooled tensor has the wrong shape");
  const int64_t count = pooled.size(0), channels = pooled.size(1);
  const ScalarType dtype = pooled.scalar_type();
  const ScalarType exact = dtype == ScalarType::Double ? dtype : ScalarType::Float;
  check(rois, "rois", {count, 5}, exact, pooled);
  check(layers, "layers", {count}, ScalarType::Long, pooled);
  check(pooled, "the pooled tensor", {count, channels, pooled.size(2), pooled.size(3)}, dtype,
        rois);
  for (const Tensor& map : maps) {
    STD_TORCH_CHECK(map.dim() == 4, "features has the wrong shape");
    check(map, "features", {maps[0].size(0), channels, map.size(2), map.size(3)},
          kOnGpu && pass != Pass::kForward ? exact : dtype, rois);
  }
  STD_TORCH_CHECK(count == 0 || maps[0].size(0) > 0, "rois refer to an empty batch");
  rois = dense(rois), layers = dense(layers);

  const DeviceScope scope(rois);
  dispatch(dtype, [&](auto zero) {
    using S = decltype(zero);
    RoiArgs<Exact<S>> args{};
    args.count = count, args.images = maps[0].size(0), args.channels = channels;
    args.sampling_ratio = int(sampling_ratio);
    args.aligned = aligned;
    args.layer_count = int(maps.size());
    args.rois = data<Exact<S>>(rois);
    args.layer_of = data<int64_t>(layers);
    args.pooled = describe(pooled);
    STD_TORCH_CHECK(args.pooled.height > 0 && args.pooled.width > 0,
                    "output_size must be positive");
    for (size_t i = 0; i < maps.size(); ++i) {
      args.layers[i] = {describe(maps[i]), strides[2 * i], strides[2 * i + 1]};
    }
    if (pass == Pass::kForward) return RoiAlignKernels<S>::forward(args, scope.stream);
    RoiAlignKernels<S>::backward(args, pass == Pass::kDeterministicBackward, scope.stream);
  });
}

void roi_align_forward(std::vector<Tensor> features, Tensor rois, Tensor layers,
                       std::vector<double> strides, int64_t sampling_ratio, bool aligned,
                       Tensor output) {
  roi_align(Pass::kForward, features, output, rois, layers, strides, sampling_ratio, aligned);
}

void roi_align_backward(Tensor grad_output, Tensor rois, Tensor layers, std::vector<double> strides,
                        int64_t sampling_ratio, bool aligned, bool deterministic,
                        std::vector<Tensor> grads) {
  roi_align(deterministic ? Pass::kDeterministicBackward : Pass::kBackward, grads, grad_output,
            rois, layers, strides, sampling_ratio, aligned);
}

template <typename Library>
void register_kernels(Library& m) {
  m.impl("soft_nms", TORCH_BOX(&soft_nms));
  m.impl("roi_align_forward_into", TORCH_BOX(&roi_align_forward));
  m.impl("roi_align_backward_into", TORCH_BOX(&roi_align_backward));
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
  m.def(
      "roi_align_forward_into(Tensor[] features, Tensor rois, Tensor layers, float[] strides, "
      "int sampling_ratio, bool aligned, Tensor(a!) output) -> ()");
  m.def(
      "roi_align_backward_into(Tensor grad_output, Tensor rois, Tensor layers, float[] strides, "
      "int sampling_ratio, bool aligned, bool deterministic, Tensor(a!)[] grads) -> ()");
}

STABLE_TORCH_LIBRARY_IMPL(matrixnets, CPU, m) { register_kernels(m); }
#endif

}  // namespace matrixnets
