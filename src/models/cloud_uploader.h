// Copies batches to the GPU on a second stream, so that only the first copy is not hidden behind
// the work on the batch before it.
#pragma once

#include <cstdint>

#include "core/clouds.h"
#include "core/stream.h"

namespace onecu {

class CloudUploader {
 public:
  // The largest batch, in coordinates and in clouds.
  static constexpr int64_t kMaxValues = int64_t{24} << 20;
  static constexpr int64_t kMaxClouds = 4096;

  // kSizes leaves the points unread; the batch gets whatever points the slot holds.
  enum class Copy { kAll, kSizes };

  CloudUploader();

  // Returns the batch on the GPU, for work on the current stream that is queued before the next
  // call. `batch` must stay alive until that stream has been synchronised.
  Clouds upload(const Clouds& batch, Copy copy);

 private:
  struct Slot {
    Tensor points;
    Clouds::Offsets offsets;
    Event free;
  };

  Stream copy_stream_;
  Event copied_;
  Slot slots_[2];
  int next_ = 0;
};

}  // namespace onecu
