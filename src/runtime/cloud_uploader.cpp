#include "runtime/cloud_uploader.h"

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
  latest_ = (latest_ + 1) % slots_.size();
  Slot& slot = slots_[latest_];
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

void CloudUploader::release() { slots_[latest_].free.record(); }

}  // namespace onecu
