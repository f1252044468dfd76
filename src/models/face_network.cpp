#include "models/face_network.h"

#include <algorithm>

#include "models/face_shapes.h"

namespace onecu {
namespace {

constexpr int64_t kMostFacesOnGpu = 256, kMostFacesOnCpu = 16;
constexpr int64_t kFaceBatchValues = int64_t{1} << 30;

}  // namespace

FaceNetwork::FaceNetwork(const FaceGraph& graph, Device device, Precision precision)
    : origin_(graph.origin),
      device_(device),
      precision_(precision),
      crop_{1, graph.channels, graph.height, graph.width},
      feature_size_(graph.feature_size),
      output_(graph.output) {
  const std::vector<Shape> shapes = face_value_shapes(graph);
  require_usable(device);
  int64_t values = 0;
  for (const Shape& shape : shapes) values += shape.resized(1, round_up(shape[1], 4)).elements();
  batch_size_ = std::min(device == Device::kCuda ? kMostFacesOnGpu : kMostFacesOnCpu,
                         ceil_div(kFaceBatchValues, values));
  steps_ = plan_face_steps(graph, shapes, device, precision);
  last_reader_.resize(shapes.size());
  for (size_t i = 0; i < steps_.size(); ++i) {
    last_reader_[steps_[i].first_input] = last_reader_[steps_[i].last_input] = i;
  }
  last_reader_[output_] = steps_.size();
  synchronize(device);
}

Tensor FaceNetwork::features(const ByteTensor& crops) {
  return checked(queue({crops.to(device_), {}, {}}));
}

Tensor FaceNetwork::features(const Tensor& crops) {
  return checked(queue({{}, crops.to(device_), {}}));
}

Tensor FaceNetwork::queue(const FaceValue& crops) {
  const bool bytes = crops.bytes.defined();
  const Shape& shape = bytes ? crops.bytes.shape() : crops.planar.shape();
  const Shape one = bytes ? Shape{1, crop_[2], crop_[3], crop_[1]} : crop_;
  require(shape.resized(0, 1) == one, origin_, ": takes crops of ", one, ", not ", shape);
  const CudaGraph::Signature signature{reinterpret_cast<intptr_t>(crops.bytes.data()),
                                       reinterpret_cast<intptr_t>(crops.planar.data()), shape[0]};
  const auto record = [&] {
    const Tensor result = run_steps(crops);
    replayed_ = Tensor::borrow(result.data(), result.shape(), result.memory());
  };
  if (device_ == Device::kCuda && replay_.run(signature, record)) return replayed_;
  return run_steps(crops);
}

Tensor FaceNetwork::run_steps(const FaceValue& crops) const {
  std::vector<FaceValue> values(last_reader_.size());
  values[0] = crops;
  for (size_t i = 0; i < steps_.size(); ++i) {
    const FaceStep& step = steps_[i];
    values[step.output] = step.run(values[step.first_input], values[step.last_input]);
    for (const int input : {step.first_input, step.last_input}) {
      if (last_reader_[input] == i) values[input] = {};
    }
  }
  const Tensor result = values[output_].as_planar();
  return result.reshape({result.size(0), feature_size_});
}

Tensor FaceNetwork::checked(const Tensor& features) const {
  Tensor host = features.to(Device::kCpu);
  require(std::all_of(host.data(), host.data() + host.elements(), is_finite), origin_,
          ": gives a feature that is not finite",
          precision_ == Precision::kFp16 ? "; if fp16 overflowed, fp32 may not" : "");
  return host;
}

}  // namespace onecu
