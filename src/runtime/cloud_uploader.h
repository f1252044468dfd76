// Copies batches to the GPU on a second stream, so that only the first copy is not hidden behind
// the work on the batch before it.
#pragma once

#include <array>
#include <cstdint>

#include "core/clouds.h"
#include "core/stream.h"

namespace onecu {

class CloudUploader {
 public:
  // The largest batch, in coordinates and in clouds.
  static constexpr int64_t kMaxValues = int64_t{9} << 20;
  static constexpr int64_t kMaxClouds = 4096;

  // kSizes leaves the points unread; the batch gets whatever points the slot holds.
  enum class Copy { kAll, kSizes };

  CloudUploader();

  // Returns the batch on the GPU, for work on the current stream. `batch` must stay alive until
  // that stream has been synchronised.
  Clouds upload(const Clouds& batch, Copy copy);
  // To be called on the same stream, once all work on the latest batch has been queued.
  void release();

 private:
  struct Slot {
    Tensor points;
    Clouds::Offsets offsets;
    Event free;
  };

  Stream copy_stream_;
  Event copied_;
  std::array<Slot, 4> slots_;  // Three batches are at work while a fourth is copied.
  size_t latest_ = 0;
};

}  // namespace onecu
