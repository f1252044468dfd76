// The worked example of docs/train_a_network.md: a small network that tells balls, cubes and
// plates apart.
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <string>
#include <vector>

#include "cli/default_device.h"
#include "graph/draw_parameters.h"
#include "graph/executor.h"
#include "graph/nodes/cloud_max.h"
#include "graph/nodes/linear.h"
#include "graph/nodes/log_softmax.h"
#include "graph/nodes/prelu.h"
#include "ops/random.h"
#include "ops/reductions.h"
#include "training/cloud_training.h"

namespace onecu {
namespace {

constexpr int64_t kShapes = 3;

Graph shape_net(const Scope& net, Device device) {
  Graph graph(device);
  Value x = prelu(net["prelu"], conv1d(net["conv"], graph.points(3), 32));
  x = linear(net["fc"], cloud_max(x), kShapes);
  graph.add_output("logp", log_softmax(x));
  return graph;
}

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

void train_shapes(const Graph& graph) {
  Recipe recipe;
  recipe.epochs = 20;
  recipe.batch = 16;
  recipe.optimizer.rate = 0.02;
  recipe.optimizer.weight_decay = 0.01;
  recipe.augmentation = {};
  recipe.label_smoothing = 0;
  GraphTrainer trainer(cloud_training(graph, make_shapes(192, RandomKey(1)), recipe,
                                      Target::of(graph.device()), Rules()));
  trainer.run();
  for (int64_t epoch = 0; epoch < recipe.epochs; epoch += 5)
    std::printf("loss: %.4f\n", trainer.history()[epoch].loss);
}

void run_example(const std::vector<std::string>& words) {
  require(words.empty(), "takes no arguments");
  const Graph graph = shape_net(Scope(), default_device());
  draw_parameters(graph, RandomKey(0));
  train_shapes(graph);

  const Executor executor(
      Plan(graph, {"logp"}, Mode::kInference, Target::of(graph.device()), Rules()));
  const LabelledClouds unseen = make_shapes(300, RandomKey(2));
  const auto guesses = argmax(executor.run(unseen.clouds)[0], 1).to_vector();
  double right = 0;
  for (size_t i = 0; i < guesses.size(); ++i) right += guesses[i] == unseen.labels[i] ? 1 : 0;
  std::printf("accuracy: %.4f\n", right / static_cast<double>(guesses.size()));
}

}  // namespace
}  // namespace onecu

int main(int argc, char** argv) { return onecu::run_main(argc, argv, onecu::run_example); }
