// Prints one training step of the residual point MLP, for test_graph_gradients.py: each line is a
// tensor's name and its values. Usage: residual_gradients cpu|cuda fused|layers
#include <cstdio>
#include <exception>
#include <string>
#include <vector>

#include "graph/draw_parameters.h"
#include "graph/rules/training_rules.h"
#include "graph/training_executor.h"
#include "models/residual_point_mlp.h"
#include "ops/random.h"
#include "training/classifier_loss.h"

namespace onecu {
namespace {

template <class Number>
void print_values(const std::string& name, const std::vector<Number>& values) {
  std::printf("%s", name.c_str());
  for (const Number value : values) std::printf(" %.9g", static_cast<double>(value));
  std::printf("\n");
}

void print_step(const std::vector<std::string>& words) {
  require(words.size() == 2, "needs a device and a path");
  const Device device = words[0] == "cuda" ? Device::kCuda : Device::kCpu;
  const Graph graph = residual_point_mlp(Scope(), 24, 3, device);
  draw_parameters(graph, RandomKey(1));
  TrainingExecutor executor(graph, std::make_shared<ClassifierLoss>(graph, 0),
                            Target::of(device, {Precision::kFp32}),
                            words[1] == "fused" ? point_training_rules() : Rules());
  const std::vector<int64_t> offsets{0, 1, 18, 82, 147, 150};
  const std::vector<int32_t> labels{0, 1, 2, 1, 0};
  const Clouds clouds(uniform({offsets.back(), 3}, 1, RandomKey(2), device), offsets);
  const Targets targets{IndexTensor::from_vector(labels, {clouds.count()}, device), {}};
  print_values("offsets", offsets);
  print_values("labels", labels);
  print_values("points", clouds.points().to_vector());
  print_values("loss", executor.compute_gradients(clouds, targets, RandomKey(3)).loss.to_vector());
  for (const ParameterSet::Entry& entry : executor.parameters().entries()) {
    print_values(entry.name, entry.value.to_vector());
    if (entry.gradient.defined()) print_values(entry.name + ".grad", entry.gradient.to_vector());
  }
}

}  // namespace
}  // namespace onecu

int main(int argc, char** argv) {
  try {
    onecu::print_step({argv + 1, argv + argc});
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
