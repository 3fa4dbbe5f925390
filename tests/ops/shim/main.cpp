// Runs one kernel of csrc/kernels.h on tensors that are files in the working directory, and
// writes them all back. The numbers come on standard input, from test_sanitizers.py.
#include <filesystem>
#include <fstream>
#include <iostream>
#include <map>
#include <string>
#include <vector>

#include "kernels.h"

using namespace matrixnets;

namespace {

// Each is an allocation of exactly its size, so AddressSanitizer sees a step past either end.
std::map<std::string, std::vector<char>> tensors;

template <typename T>
T* tensor(const std::string& name) {
  if (!std::filesystem::exists(name)) return nullptr;
  std::vector<char>& bytes = tensors[name] = std::vector<char>(std::filesystem::file_size(name));
  std::ifstream(name, std::ios::binary).read(bytes.data(), bytes.size());
  return reinterpret_cast<T*>(bytes.data());
}

template <typename T>
void run_soft_nms() {
  NmsArgs<T> args{};
  NmsRule<T>& rule = args.rule;
  int method;
  std::cin >> args.images >> args.candidates >> args.max_num >> method >> rule.iou_threshold >>
      rule.inverse_sigma >> rule.min_score >> rule.offset >> rule.merge_exponent;
  rule.method = Method(method);
  args.boxes = tensor<T>("boxes");
  args.scores = tensor<T>("scores");
  args.labels = tensor<int64_t>("labels");
  args.merge_weights = tensor<T>("merge_weights");
  args.dets = tensor<T>("dets");
  args.keep = tensor<int64_t>("keep");
  args.counts = tensor<int64_t>("counts");
  soft_nms_kernel(args, tensor<T>("workspace"), nullptr);
}

void read_maps(Maps& maps, const std::string& name) {
  maps.data = tensor<char>(name);
  std::cin >> maps.image_step >> maps.channel_step >> maps.row_step >> maps.column_step >>
      maps.height >> maps.width;
}

template <typename S>
void run_roi_align(const std::string& pass) {
  RoiArgs<Exact<S>> args{};
  std::cin >> args.count >> args.images >> args.channels >> args.sampling_ratio >> args.layer_count;
  args.aligned = true;
  args.rois = tensor<Exact<S>>("rois");
  args.layer_of = tensor<int64_t>("layers");
  read_maps(args.pooled, "pooled");
  for (int i = 0; i < args.layer_count; ++i) {
    read_maps(args.layers[i], "map" + std::to_string(i));
    std::cin >> args.layers[i].stride_y >> args.layers[i].stride_x;
  }
  if (pass == "forward") return RoiAlignKernels<S>::forward(args, nullptr);
  RoiAlignKernels<S>::backward(args, pass == "deterministic", nullptr);
}

}  // namespace

int main() {
  std::string op, dtype;
  std::cin >> op >> dtype;
  const auto run = [&]<typename S>(const char* name, S) {
    if (dtype == name) op == "soft_nms" ? run_soft_nms<Exact<S>>() : run_roi_align<S>(op);
  };
  run("torch.float32", float{});
  run("torch.float64", double{});
  run("torch.float16", Half{});
  run("torch.bfloat16", BFloat16{});
  for (const auto& [name, bytes] : tensors) {
    std::ofstream(name, std::ios::binary).write(bytes.data(), bytes.size());
  }
  return !std::cin;
}
