#include "models/face_plan.h"

#include <algorithm>

#include "models/face_layers.h"
#include "ops/conv2d_half.h"
#include "ops/images/image_frame.h"

namespace onecu {
namespace {

bool has_filters(const FaceLayer& layer) {
  return layer.op == FaceOp::kConv || layer.op == FaceOp::kInnerProduct;
}

// Everything is indexed by value: a layer goes by the value that it makes.
class FacePlanner {
 public:
  FacePlanner(const FaceGraph& graph, const std::vector<Shape>& shapes, Device device)
      : graph_(graph),
        shapes_(shapes),
        device_(device),
        readers_(shapes.size()),
        in_half_(shapes.size(), false),
        taken_in_(shapes.size(), false),
        steps_(shapes.size()) {
    for (int value = 1; value < count(); ++value) {
      for (const int input : layer(value).inputs) readers_[input].push_back(value);
    }
  }

  std::vector<FaceStep> plan(Precision precision) {
    for (int value = 1; value < count() && precision == Precision::kFp16; ++value) {
      if (has_filters(layer(value))) plan_half_conv(value);
      if (layer(value).op == FaceOp::kMaxPool && !taken_in_[value] && in_half_[input_of(value)]) {
        plan_half_pool(value);
      }
    }
    std::vector<FaceStep> steps;
    for (int value = 1; value < count(); ++value) {
      if (!taken_in_[value]) steps.push_back(steps_[value].run ? steps_[value] : plain_step(value));
    }
    return steps;
  }

 private:
  int count() const { return static_cast<int>(shapes_.size()); }
  const FaceLayer& layer(int value) const { return graph_.layers[value - 1]; }
  int input_of(int value) const { return layer(value).inputs[0]; }
  bool has_one_reader(int value) const {
    return value != graph_.output && readers_[value].size() == 1;
  }

  FaceStep plain_step(int value) const {
    const PlainFaceLayer run =
        plain_face_layer(layer(value), shapes_[input_of(value)], shapes_[value], device_);
    const bool two_inputs = layer(value).inputs.size() == 2;
    return {
        input_of(value), layer(value).inputs.back(), value,
        [=](const FaceValue& x, const FaceValue& other) {
          return FaceValue{{}, run(x.as_planar(), two_inputs ? other.as_planar() : Tensor()), {}};
        }};
  }

  void plan_half_pool(int value) {
    const int64_t window = layer(value).window, stride = layer(value).stride;
    in_half_[value] = true;
    steps_[value] = {input_of(value), input_of(value), value,
                     [=](const FaceValue& x, const FaceValue&) {
                       return FaceValue{{}, {}, relu_max_pool(x.half, window, stride)};
                     }};
  }

  bool can_take_in(int value, FaceOp op) const {
    return value > 0 && layer(value).op == op && has_one_reader(value) && !taken_in_[value];
  }

  // Moves `source` back past the layer that makes it, and returns that layer.
  const FaceLayer& take_in(int& source) {
    taken_in_[source] = true;
    return layer(std::exchange(source, input_of(source)));
  }

  // Moves `value` on past the layers that the result stands for.
  HalfConvEpilogue take_in_ending(int& value) {
    HalfConvEpilogue ending;
    ChannelMap map(shapes_[value][1]);
    while (has_one_reader(value) && ending.activation == Activation::kNone) {
      const FaceLayer& next = layer(readers_[value][0]);
      if (next.op == FaceOp::kMaxPool && next.window == 1 && next.stride == 1) {
        ending.activation = Activation::kRelu;
      } else if (!map.absorb(next)) {
        break;
      }
      value = readers_[value][0];
      taken_in_[value] = true;
    }
    ending.norm = map.on(device_);
    return ending;
  }

  bool is_wanted_in_half(int value) const {
    return value != graph_.output &&
           std::all_of(readers_[value].begin(), readers_[value].end(), [&](int reader) {
             const FaceLayer& next = layer(reader);
             return has_filters(next) || next.op == FaceOp::kMaxPool ||
                    (next.op == FaceOp::kPad && next.pad >= 0);
           });
  }

  void plan_half_conv(int value) {
    int source = input_of(value), result = value;
    Tensor weight = layer(value).blobs[0];
    Sliding sliding;
    if (layer(value).op == FaceOp::kConv) {
      sliding.stride = {layer(value).stride, layer(value).stride};
    } else {
      weight = weight.reshape(shapes_[source].resized(0, weight.size(0)));
    }
    if (can_take_in(source, FaceOp::kPad) && layer(source).pad >= 0) {
      const int64_t pad = take_in(source).pad;
      sliding.padding = {pad, pad};
    }
    HalfConvPrologue intake;
    const bool ready = in_half_[source];
    if (!ready) intake.layout = HalfConv2d::best_layout(weight.size(1), sliding);
    if (can_take_in(source, FaceOp::kPad) && layer(source).pad < 0)
      intake.margin = -take_in(source).pad;
    if (can_take_in(source, FaceOp::kAdd)) intake.addend = take_in(source).blobs[0].to(device_);

    const HalfConv2d conv(weight.to(device_), sliding, take_in_ending(result), intake.layout);
    const bool gives_half = in_half_[result] = is_wanted_in_half(result);
    steps_[value] = {source, source, result, [=](const FaceValue& x, const FaceValue&) {
                       const HalfImages images = ready ? x.half : x.rounded(intake);
                       if (gives_half) return FaceValue{{}, {}, conv.forward(images)};
                       return FaceValue{{}, conv.forward_planar(images), {}};
                     }};
  }

  const FaceGraph& graph_;
  const std::vector<Shape>& shapes_;
  Device device_;
  std::vector<std::vector<int>> readers_;
  std::vector<bool> in_half_;
  std::vector<bool> taken_in_;  // By another layer's step.
  std::vector<FaceStep> steps_;
};

}  // namespace

Tensor FaceValue::as_planar() const {
  if (planar.defined()) return planar;
  return bytes.defined() ? to_planar(bytes) : to_planar(half);
}

HalfImages FaceValue::rounded(const HalfConvPrologue& intake) const {
  return bytes.defined() ? to_half_images(bytes, intake) : to_half_images(as_planar(), intake);
}

std::vector<FaceStep> plan_face_steps(const FaceGraph& graph, const std::vector<Shape>& shapes,
                                      Device device, Precision precision) {
  return FacePlanner(graph, shapes, device).plan(precision);
}

}  // namespace onecu
