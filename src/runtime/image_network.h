// A planned graph from images to a row for each image, such as a face's feature.
#pragma once

#include <cstdint>
#include <string>

#include "graph/replayed_executor.h"
#include "ops/images/half_images.h"
#include "ops/images/window.h"

namespace onecu {

// One thread at a time may use it.
class ImageNetwork {
 public:
  // `origin` names the model in messages.
  ImageNetwork(const Graph& graph, const std::string& output, Precision precision,
               std::string origin);

  const Plan& plan() const { return executor_.plan(); }
  Device device() const { return plan().graph.device(); }
  int64_t channels() const { return image_[1]; }
  Size2d image_size() const { return {image_[2], image_[3]}; }
  int64_t output_width() const { return plan().graph[plan().outputs[0]].type.width(); }
  // The most images that should go into one call.
  int64_t batch_size() const { return batch_size_; }

  // From host images, either bytes [images, height, width, channels] or floats [images, channels,
  // height, width], to rows on the host. Throws if a result is not finite.
  Tensor forward(const ByteTensor& images) { return checked(queue(images.to(device()))); }
  Tensor forward(const Tensor& images) { return checked(queue(images.to(device()))); }

  // Queues the work for images that are on the device. The result lasts until the next call.
  Tensor queue(const ByteTensor& images);
  Tensor queue(const Tensor& images);

 private:
  Tensor checked(const Tensor& rows) const;

  std::string origin_;
  Shape image_;  // As a batch of one.
  int64_t batch_size_;
  ReplayedExecutor executor_;
};

}  // namespace onecu
