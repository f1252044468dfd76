#include "models/cloud_uploader.h"

#include "core/trace.h"

namespace onecu {

CloudUploader::CloudUploader() {
  for (Slot& slot : slots_) {
    slot.points = Tensor({kMaxValues}, Device::kCuda);
    slot.offsets = Clouds::Offsets({kMaxClouds + 1}, Device::kCuda);
    slot.free.record();  // Queued work may still be using the pool's blocks.
  }
}

Clouds CloudUploader::upload(const Clouds& batch) {
  const TraceRange range("upload");
  Slot& slot = slots_[next_];
  next_ = 1 - next_;
  slots_[next_].free.record();  // All work on the previous batch has been queued by now.
  Clouds uploaded;
  {
    const StreamScope scope(copy_stream_.handle());
    slot.free.await();
    uploaded = batch.copy_async_into(slot.points, slot.offsets);
    copied_.record();
  }
  copied_.await();
  return uploaded;
}

}  // namespace onecu
