// The spiking LeNet of the course's 2025 assignment. reference/spiking.py is the same in PyTorch.
#pragma once

#include "graph/nodes/conv2d.h"
#include "graph/nodes/integrate_and_fire.h"
#include "graph/nodes/linear.h"
#include "graph/nodes/max_pool2d.h"
#include "graph/nodes/reshape.h"
#include "graph/nodes/step_mean.h"

namespace onecu {

constexpr int64_t kTimeSteps = 8;

inline Graph spiking_lenet(const Scope& net, Device device) {
  Graph graph(device);
  Value x = conv2d(net["conv1"], graph.input({1, 28, 28}), 6, {5, 5});
  x = integrate_and_fire(x, kTimeSteps).named(net["if1"]);
  x = max_pool2d(x, 2, 2).named(net["pool1"]);
  x = conv2d(net["conv2"], x, 16, {5, 5});
  x = integrate_and_fire(x, kTimeSteps).named(net["if2"]);
  x = max_pool2d(x, 2, 2).named(net["pool2"]);
  x = integrate_and_fire(linear(net["fc1"], flatten(x), 120), kTimeSteps).named(net["if3"]);
  x = integrate_and_fire(linear(net["fc2"], x, 84), kTimeSteps).named(net["if4"]);
  graph.add_output("scores", step_mean(linear(net["fc3"], x, 10)).named(net["output"]));
  return graph;
}

}  // namespace onecu
