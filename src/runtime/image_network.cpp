#include "runtime/image_network.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "core/scalar.h"
#include "graph/images.h"
#include "graph/rules/image_rules.h"

namespace onecu {
namespace {

constexpr int64_t kMostImagesOnGpu = 256, kMostImagesOnCpu = 16;
constexpr int64_t kImageBatchValues = int64_t{1} << 30;

Shape input_image(const Graph& graph) {
  require(graph.points_input() < 0 && graph.sample_inputs().size() == 1,
          "an image network has one input");
  return one_image("an image network", graph[graph.sample_inputs()[0]].type);
}

// In fp16 the channels are padded to eight, which take the room of four floats.
int64_t images_per_batch(const Graph& graph) {
  int64_t values = 0;
  for (int value = 0; value < graph.size(); ++value) {
    const Shape& row = graph[value].type.row;
    values += row.resized(0, round_up(row[0], 4)).elements();
  }
  return std::min(graph.device() == Device::kCuda ? kMostImagesOnGpu : kMostImagesOnCpu,
                  ceil_div(kImageBatchValues, values));
}

}  // namespace

ImageNetwork::ImageNetwork(const Graph& graph, const std::string& output, Precision precision,
                           std::string origin)
    : origin_(std::move(origin)),
      image_(input_image(graph)),
      batch_size_(images_per_batch(graph)),
      executor_(Plan(graph, {output}, Mode::kInference, Target::of(graph.device(), {precision}),
                     image_inference_rules())) {
  synchronize(device());
}

Tensor ImageNetwork::queue(const ByteTensor& images) {
  const Shape one{1, image_[2], image_[3], image_[1]};
  require(images.shape().resized(0, 1) == one, origin_, ": takes images of ", one, ", not ",
          images.shape());
  require_same_device("input", images, plan().graph);
  std::vector<Operand> inputs{packed_operand<PackedImageBytes>(images)};
  return executor_.run({std::move(inputs), images.size(0)})[0];
}

Tensor ImageNetwork::queue(const Tensor& images) {
  require(images.shape().resized(0, 1) == image_, origin_, ": takes images of ", image_, ", not ",
          images.shape());
  return executor_.run(images)[0];
}

Tensor ImageNetwork::checked(const Tensor& rows) const {
  Tensor host = rows.to(Device::kCpu);
  require(std::all_of(host.data(), host.data() + host.elements(), is_finite), origin_,
          ": gives a feature that is not finite",
          plan().precision() == Precision::kFp16 ? "; if fp16 overflowed, fp32 may not" : "");
  return host;
}

}  // namespace onecu
