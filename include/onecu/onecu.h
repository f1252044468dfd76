// onecu's public C++ API: all in this folder stays compatible, and nothing else is promised.
// It needs C++14, and neither CUDA's headers nor HDF5's. Link onecu::onecu; see docs/cpp.md.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

struct CUstream_st;  // What a cudaStream_t points to.

namespace onecu {
inline namespace v1 {

struct ModelOptions {
  // kAuto is the GPU if one is usable, and else the CPU.
  enum class Device { kAuto, kCpu, kCuda };

  Device device = Device::kAuto;
  // Forbids fp16 operands. Sums are always fp32.
  bool fp32 = false;
  // Centres each cloud and scales it to the unit sphere. A model that remembers having been
  // trained so does it anyway.
  bool normalize = false;
};

// Clouds of any sizes, one after another. Cloud c owns the rows from offsets[c] up to offsets[c +
// 1].
struct CloudBatch {
  const float* points = nullptr;     // [offsets[count], channels], row-major.
  const int64_t* offsets = nullptr;  // [count + 1], rising from 0. Always on the host.
  int64_t count = 0;
  int64_t channels = 3;
  // Whether `points`, and the call's output, are on the GPU.
  bool on_gpu = false;
  // The stream for the GPU's work; null is the default one.
  CUstream_st* stream = nullptr;
};

// One of a model's results.
struct OutputInfo {
  std::string name;
  bool per_point = false;      // Whether there is one for each point, and not for each sample.
  std::vector<int64_t> shape;  // Of each, such as {classes}.
};

// A trained model: a preset such as PointNet, or any module that onecu.from_module has saved.
// Copies share the weights, and any number of threads may use one. Errors are thrown as
// std::runtime_error, with one line fit to show to a user.
//
// With host pointers, a call returns when the output is ready, and throws for a cloud that holds a
// NaN or overflows the precision. With GPU pointers it returns once the work is queued on the
// stream, and such a cloud's row gets NaNs. predict and global_features on GPU pointers can be
// captured into a CUDA graph, which keeps the offsets of that call; the model must outlive the
// graph.
//
// A model on the CPU keeps working in a child of fork, even if another thread was using it.
class __attribute__((visibility("default"))) Model {
 public:
  // `path` is an HDF5 file of weights or a txt folder.
  explicit Model(const std::string& path, const ModelOptions& options = {});

  int64_t channels() const;       // 0 if it takes no points.
  int64_t classes() const;        // The number of values in each row of its first output.
  int64_t feature_width() const;  // 0 unless it takes just points, and pools them with a maximum.
  // The shape of each sample's row in the inputs besides the points, such as {16} or {1, 28, 28}.
  std::vector<std::vector<int64_t>> input_shapes() const;
  std::vector<OutputInfo> outputs() const;
  // Empty unless the weights have them.
  const std::vector<std::string>& class_names() const;
  bool on_gpu() const;

  // Runs any model. `inputs` and `outputs` have a pointer for each of input_shapes() and outputs(),
  // on the same side as the points. Without points, only `count`, `on_gpu` and `stream` are read.
  void run(const CloudBatch& clouds, const std::vector<const float*>& inputs,
           const std::vector<float*>& outputs) const;
  // Writes the first output of a model that takes just points. For a PointNet classifier, that is
  // log-probabilities, [count, classes()]; a segmenter has a row for each point.
  void predict(const CloudBatch& clouds, float* output) const;
  // Writes the maxima over each cloud's points, [count, feature_width()].
  void global_features(const CloudBatch& clouds, float* output) const;
  // Writes which of its cloud's points gives each of those maxima, [count, feature_width()]. It
  // uses at least the model's precision, and always waits for the result.
  void critical_points(const CloudBatch& clouds, int32_t* output) const;

 private:
  struct Implementation;
  std::shared_ptr<const Implementation> implementation_;
};

// One layer of a BpNetwork, in the order of BP_GPU and of a .wts file.
struct BpWeights {
  std::vector<float> weights;  // From input j to output o at j * outputs + o.
  std::vector<float> biases;
};

struct BpOptions {
  ModelOptions::Device device = ModelOptions::Device::kAuto;
  int64_t bunch_size = 128;
  double rate = 1;  // The summed gradient is divided by the bunch size twice.
  double momentum = 0;
  double weight_cost = 0;
  // The shares of the first layer's inputs, and of the other layers', that training drops.
  float visible_omit = 0;
  float hidden_omit = 0;
  uint64_t seed = 0;  // Of dropout.
};

// BP_GPU's regression network, with ReLU hidden layers; docs/speech.md has its formulas. Frames are
// rows in host memory. Errors are thrown as for Model. One thread at a time may use it.
class __attribute__((visibility("default"))) BpNetwork {
 public:
  // `layer_sizes` starts with the input's. `start` has an entry for each later one.
  BpNetwork(const std::vector<int64_t>& layer_sizes, const std::vector<BpWeights>& start,
            const BpOptions& options = {});
  ~BpNetwork();
  BpNetwork(const BpNetwork&) = delete;
  BpNetwork& operator=(const BpNetwork&) = delete;

  // A step for each whole bunch, in order. Frames after the last one are left out.
  void train(int64_t frames, const float* inputs, const float* targets);
  // The squared error, summed over all frames and outputs.
  double cross_validate(int64_t frames, const float* inputs, const float* targets) const;
  // Not scaled for dropout. Throws if training has diverged.
  std::vector<BpWeights> weights() const;

 private:
  struct Implementation;
  std::unique_ptr<Implementation> implementation_;
};

}  // namespace v1
}  // namespace onecu
