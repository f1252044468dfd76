#include "ops/training/frame_windows.h"

#include "backends/for_each.h"

namespace onecu {
namespace {

struct FrameWindowCell {
  const float *frames, *extras;
  const int32_t *starts, *extra_rows;
  float* rows;
  int64_t width, window;

  ONECU_HOST_DEVICE void operator()(int64_t row, int64_t column) const {
    rows[row * (window + width) + column] = column < window
                                                ? frames[starts[row] * width + column]
                                                : extras[extra_rows[row] * width + column - window];
  }
};

}  // namespace

Tensor frame_windows(const Tensor& frames, const IndexTensor& starts, int64_t context,
                     const Tensor& extras, const IndexTensor& extra_rows) {
  require_same_device("frame_windows", frames, starts);
  require_same_device("frame_windows", frames, extras);
  require_same_device("frame_windows", frames, extra_rows);
  require(frames.rank() == 2 && extras.rank() == 2 && frames.size(1) == extras.size(1) &&
              starts.elements() == extra_rows.elements() && context >= 1,
          "frame_windows: frames ", frames.shape(), " at ", starts.shape(), " do not suit extras ",
          extras.shape(), " at ", extra_rows.shape());
  const int64_t width = frames.size(1);
  Tensor rows({starts.elements(), (context + 1) * width}, frames.device());
  for_each_cell(frames.device(), rows.size(0), rows.size(1),
                FrameWindowCell{frames.data(), extras.data(), starts.data(), extra_rows.data(),
                                rows.data(), width, context * width});
  return rows;
}

}  // namespace onecu
