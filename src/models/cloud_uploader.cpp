#include "models/cloud_uploader.h"

#include "core/trace.h"
#include "ops/fill.h"

namespace onecu {

CloudUploader::CloudUploader() {
  for (Slot& slot : slots_) {
    slot.points = zeros({kMaxValues}, Device::kCuda);
    slot.offsets = Clouds::Offsets({kMaxClouds + 1}, Device::kCuda);
    slot.free.record();  // Queued work may still be using the pool's blocks.
  }
}

Clouds CloudUploader::upload(const Clouds& batch, Copy copy) {
  const TraceRange range("upload");
  Slot& slot = slots_[next_];
  next_ = 1 - next_;
  slots_[next_].free.record();  // All work on the previous batch has been queued by now.
  Clouds uploaded;
  {
    const StreamScope scope(copy_stream_.handle());
    slot.free.await();
    uploaded = batch.laid_out_in(slot.points, slot.offsets);
    if (copy == Copy::kAll) uploaded.points().copy_from_async(batch.points());
    copied_.record();
  }
  copied_.await();
  return uploaded;
}

}  // namespace onecu
