// Turns a FaceGraph into steps that run on one device.
#pragma once

#include <functional>
#include <vector>

#include "core/face_graph.h"
#include "core/precision.h"
#include "ops/images/half_images.h"

namespace onecu {

// A value of the graph for a batch, in one of three forms.
struct FaceValue {
  ByteTensor bytes;  // Interleaved; only the input.
  Tensor planar;
  HalfImages half;

  Tensor as_planar() const;
  HalfImages rounded(const HalfConvPrologue& intake) const;
};

struct FaceStep {
  int first_input = 0, last_input = 0, output = 0;
  std::function<FaceValue(const FaceValue&, const FaceValue&)> run;
};

// In fp32, each layer is a step. In fp16, a Conv or an InnerProduct runs on tensor cores, and takes
// in the layers around it that nothing else reads: before it, an addition, a cut and padding; after
// it, maps of each channel and a ReLU. Pooling then stays in fp16, and all else is as in fp32.
std::vector<FaceStep> plan_face_steps(const FaceGraph& graph, const std::vector<Shape>& shapes,
                                      Device device, Precision precision);

}  // namespace onecu
