// The worked example of docs/extending.md: a small network that tells balls, cubes and plates
// apart.
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <string>
#include <vector>

#include "cli/default_device.h"
#include "layers/conv1d.h"
#include "layers/prelu.h"
#include "ops/cloud_argmax.h"
#include "ops/losses.h"
#include "ops/random.h"
#include "ops/reductions.h"
#include "training/fresh_weights.h"
#include "training/optimizer.h"
#include "training/schedule.h"
#include "training/training_set.h"

namespace onecu {
namespace {

constexpr int64_t kShapes = 3;
constexpr int64_t kShapeFeatures = 32;

class ShapeNet {
 public:
  // What the backward pass needs of the forward one.
  struct Pass {
    Tensor points, lifted;
    CloudMaxima pooled;
    Tensor scores;
  };

  ShapeNet(const Weights& weights, Device device)
      : conv_(weights, "conv", device),
        prelu_(weights, "prelu", device, conv_.out_features()),
        fc_(weights, "fc", device, conv_.out_features()) {}

  Pass forward(const Clouds& clouds) const {
    const Tensor lifted = conv_.forward(clouds.points());
    const auto pooled = CloudMaxima::start(clouds.count(), lifted.size(1), clouds.device());
    raise_to_cloud_argmax(pooled, clouds.with_points(prelu_.forward(lifted)));
    return {clouds.points(), lifted, pooled, fc_.forward(pooled.values)};
  }

  void backward(const Pass& pass, Tensor gradient) const {
    gradient = fc_.backward(pass.pooled.values, gradient);
    gradient = cloud_max_backward(pass.pooled.rows, gradient, pass.points.size(0));
    gradient = prelu_.backward(pass.lifted, gradient);
    conv_.backward(pass.points, gradient);
  }

  void list_parameters(ParameterList& list) {
    conv_.list_parameters(list, "conv");
    prelu_.list_parameters(list, "prelu");
    fc_.list_parameters(list, "fc");
  }

 private:
  Conv1d conv_;
  Prelu prelu_;
  Linear fc_;
};

// Clouds of 40 to 69 points.
LabelledClouds make_shapes(int32_t count, RandomKey key) {
  std::vector<float> values;
  std::vector<int64_t> offsets{0};
  std::vector<int32_t> labels;
  for (int32_t cloud = 0; cloud < count; ++cloud) {
    const int64_t size = 40 + cloud % 30;
    const Tensor cube = uniform({size, 3}, 1, key.fork(cloud), Device::kCpu);
    labels.push_back(cloud % kShapes);
    for (const float* p = cube.data(); p != cube.data() + cube.elements(); p += 3) {
      const float shrink = labels.back() == 0 ? std::hypot(std::hypot(p[0], p[1]), p[2]) : 1;
      values.insert(values.end(),
                    {p[0] / shrink, p[1] / shrink, labels.back() == 2 ? 0 : p[2] / shrink});
    }
    offsets.push_back(offsets.back() + size);
  }
  return {{Tensor::from_vector(values, {offsets.back(), 3}, Device::kCpu), offsets}, labels};
}

void train_shapes(const ShapeNet& net, const ParameterSet& parameters, RandomKey key) {
  constexpr int64_t kBatch = 16;
  constexpr int64_t kEpochs = 20;
  TrainingSet set(make_shapes(192, key.fork(0)), kShapes, kBatch, parameters.values().device(),
                  Residence::kAuto);
  OptimizerOptions options(OptimizerKind::kAdamW);
  options.rate = 0.02;
  Optimizer optimizer(parameters, options);
  const int64_t batches = set.count() / kBatch;
  for (int64_t step = 0; step < kEpochs * batches; ++step) {
    set.draw(key.fork(1).fork(step / batches), step % batches, 64, {}, key.fork(2).fork(step));
    const ShapeNet::Pass pass = net.forward(set.batch());
    const Loss loss = cross_entropy(pass.scores, set.labels());
    net.backward(pass, loss.gradient);
    optimizer.step(Schedule().factor(step, batches, kEpochs));
    if (step % 60 == 0) std::printf("loss: %.4f\n", loss.value.to_vector()[0]);
  }
}

void run_example(const std::vector<std::string>& words) {
  require(words.empty(), "takes no arguments");
  FreshWeights weights(RandomKey(0));
  weights.add_linear("conv", 3, kShapeFeatures);
  weights.tensors["prelu.weight"].values.assign(kShapeFeatures, 0.25F);
  weights.add_linear("fc", kShapeFeatures, kShapes);
  const Device device = default_device();
  ShapeNet net(weights, device);
  train_shapes(net, ParameterSet::of(net), RandomKey(1));

  const LabelledClouds unseen = make_shapes(300, RandomKey(2));
  const auto guesses = argmax(net.forward(unseen.clouds.to(device)).scores, 1).to_vector();
  double right = 0;
  for (size_t i = 0; i < guesses.size(); ++i) right += guesses[i] == unseen.labels[i] ? 1 : 0;
  std::printf("accuracy: %.4f\n", right / static_cast<double>(guesses.size()));
}

}  // namespace
}  // namespace onecu

int main(int argc, char** argv) { return onecu::run_main(argc, argv, onecu::run_example); }
