#include "io/slab_reader.h"

#include <algorithm>

#include "core/trace.h"
#include "core/unit_sphere.h"

namespace onecu {
namespace {

constexpr int64_t kSlabValues = int64_t{24} << 20;

}  // namespace

SlabReader::SlabReader(const CloudFile& file, int64_t channels, CoordinateFrame coordinates,
                       Memory memory)
    : file_(file), coordinates_(coordinates) {
  int64_t rows = std::min(kSlabValues / channels, file.offsets(0, file.count()).back());
  for (const CloudEntry& entry : file.entries()) rows = std::max(rows, entry.points);
  space_ = Tensor({rows, channels}, memory);
}

Clouds SlabReader::next() {
  const TraceRange range("read clouds");
  const int64_t first = position_;
  const bool as_stored = coordinates_ == CoordinateFrame::kAsStored;
  int64_t rows = 0;
  while (!done() && rows + file_.entries()[position_].points <= space_.size(0)) {
    if (!as_stored) read_normalized(position_, space_.data() + rows * space_.size(1));
    rows += file_.entries()[position_++].points;
  }
  if (as_stored) file_.read_many(first, position_ - first, space_.size(1), space_.data());
  return {space_.slice(0, rows), file_.offsets(first, position_ - first)};
}

void SlabReader::read_normalized(int64_t cloud, float* values) {
  const int64_t channels = space_.size(1);
  precise_.resize(file_.entries()[cloud].points * channels);
  file_.read_points(cloud, channels, precise_.data());
  fit_unit_sphere(precise_, channels);
  std::copy(precise_.begin(), precise_.end(), values);
}

}  // namespace onecu
