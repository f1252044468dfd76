// Labelled clouds, kept where the device can draw batches from them with no help from the host.
#pragma once

#include <cstdint>
#include <vector>

#include "ops/training/draw_batch.h"

namespace onecu {

struct LabelledClouds {
  Clouds clouds;  // On the host; for a GPU, best in pinned memory.
  std::vector<int32_t> labels;
};

// Throws a CloudError for a cloud that is empty or not finite, or whose label is not in
// 0 .. classes - 1. It reads every point.
std::vector<SourceCloud> survey_clouds(const LabelledClouds& data, int64_t classes);

enum class Residence {
  kAuto,    // On the GPU if the points take at most half of its memory.
  kStream,  // In pinned host memory, from which each step reads the points that it draws.
};

class TrainingSet {
 public:
  TrainingSet(const LabelledClouds& data, int64_t classes, int64_t batch_size, Device device,
              Residence residence);

  int64_t count() const { return sources_.elements(); }
  bool streams() const { return points_.memory() == Memory::kPinned; }

  // Queues the drawing of batch `index` of the epoch that `order` shuffles, with at most `points`
  // points of each cloud. Batches share their buffers, which grow only when `points` does.
  void draw(RandomKey order, int64_t index, int64_t points, const Augmentation& augmentation,
            RandomKey key);
  const Clouds& batch() const { return batch_; }
  const IndexTensor& labels() const { return labels_; }

 private:
  void reserve(int64_t points);

  std::vector<SourceCloud> host_sources_;
  TensorOf<SourceCloud> sources_;
  Tensor points_;

  int64_t reserved_points_ = 0;
  Tensor point_space_;
  Clouds::Offsets offset_space_;
  std::vector<int64_t> offsets_;
  Clouds batch_;
  IndexTensor labels_;
};

}  // namespace onecu
