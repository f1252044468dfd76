#include "training/face_batches.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <memory>
#include <utility>

#include "core/scalar.h"
#include "core/thread_pool.h"
#include "ops/binary.h"
#include "ops/images/warp.h"

namespace onecu {
namespace {

// The most that a crop is changed, either way. Half are mirrored too.
constexpr float kFaceRotationRadians = 0.2F;
constexpr float kFaceZoom = 0.12F;
constexpr float kFaceShift = 0.06F;  // Of the crop's side.
constexpr float kFaceContrast = 0.25F;
constexpr float kFaceBrightness = 25;

// A batch as its choices of crops and distortions. They lie in fresh buffers and differ in size, so
// this gives no address, and a step on them is never recorded as a CUDA graph.
struct DistortedFaces : PackedValue {
  Tensor unpack() const override {
    return add(mul(warp(crops, picks, transforms, size), contrasts), brightnesses);
  }

  TensorOf<uint8_t> crops;
  IndexTensor picks;
  Tensor transforms, contrasts, brightnesses;
  Size2d size{};
};

std::string digest_of_faces(const TensorOf<uint8_t>& crops, const std::vector<int32_t>& people) {
  std::vector<uint64_t> hashes(people.begin(), people.end());
  parallel_for(crops.size(0), [&](int64_t face) {
    const TensorOf<uint8_t> crop = crops.slice(face, 1);
    uint64_t hash = hashes[face];
    for (size_t at = 0; at < crop.bytes(); at += sizeof(uint64_t)) {
      uint64_t word = 0;
      std::memcpy(&word, crop.data() + at, std::min(sizeof word, crop.bytes() - at));
      hash = RandomKey(hash).bits(word);
    }
    hashes[face] = hash;
  });
  uint64_t joined = 0;
  for (const uint64_t hash : hashes) joined = RandomKey(joined).bits(hash);
  return concat(crops.size(0), " faces, digest ", std::hex, joined);
}

}  // namespace

FaceBatches::FaceBatches(const TensorOf<uint8_t>& crops, std::vector<int32_t> people, int64_t batch,
                         int64_t margin, uint64_t seed, Device device, const Ranks& ranks)
    : people_(std::move(people)),
      batches_(std::min(ceil_div(crops.size(0), batch), crops.size(0) / 2)),
      margin_(margin),
      seed_(seed),
      ranks_(ranks) {
  const int64_t faces = crops.size(0);
  require(faces >= 2 && static_cast<int64_t>(people_.size()) == faces,
          "training needs two faces or more, and a person for each");
  require(faces / batches_ >= int64_t{2} * ranks.count(), "a batch of ", faces / batches_,
          " faces does not give ", ranks.count(), " ranks two each; raise --batch, or use fewer");
  digest_ = digest_of_faces(crops, people_);
  crops_ = crops.to(device);
}

int64_t FaceBatches::batch_size() const {
  return round_up(ceil_div(crops_.size(0), batches_), ranks_.count());
}

TrainingBatch FaceBatches::draw(int64_t step) {
  const Ranks::Share batch = places_of(step % batches_), own = ranks_.share_of(batch.count);
  const Drawn drawn =
      faces_at(key_for(FaceSeedUse::kEpoch, seed_).fork(step / batches_),
               {batch.first + own.first, own.count}, 1, crops_.size(1) - 2 * margin_);
  return {{std::vector<Operand>{drawn.pixels}, own.count},
          {drawn.people, {}},
          key_for(FaceSeedUse::kDropout, seed_).fork(step * ranks_.count() + ranks_.rank())};
}

Tensor FaceBatches::undistorted(int64_t number) const {
  const RandomKey order = key_for(FaceSeedUse::kStatistics, seed_);
  return faces_at(order, places_of(number), 0, crops_.size(1)).pixels.plain();
}

Ranks::Share FaceBatches::places_of(int64_t number) const {
  const int64_t faces = crops_.size(0), first = number * faces / batches_;
  return {first, (number + 1) * faces / batches_ - first};
}

FaceBatches::Drawn FaceBatches::faces_at(RandomKey epoch, Ranks::Share places, float jitter,
                                         int64_t seen) const {
  const int64_t faces = crops_.size(0), side = crops_.size(1), count = places.count;
  const float centre = (side - 1) / 2.0F, half = (seen - 1) / 2.0F;
  std::vector<int32_t> picks, people;
  std::vector<float> transforms, contrasts, brightnesses;
  for (int64_t i = places.first; i < places.first + count; ++i) {
    const RandomKey own = epoch.fork(1).fork(i);
    const auto up_to = [&](float most, int which) {
      return jitter * most * (2 * own.uniform(which) - 1);
    };
    const float angle = up_to(kFaceRotationRadians, 0), zoom = 1 + up_to(kFaceZoom, 1);
    const float a = zoom * std::cos(angle), b = zoom * std::sin(angle);
    const float mirror = up_to(1, 2) < 0 ? -1.0F : 1.0F;
    const float x = centre + up_to(kFaceShift * side, 3), y = centre + up_to(kFaceShift * side, 4);
    transforms.insert(transforms.end(), {mirror * a, -b, x - (mirror * a - b) * half, mirror * b, a,
                                         y - (mirror * b + a) * half});
    contrasts.push_back(1 + up_to(kFaceContrast, 5));
    brightnesses.push_back(up_to(kFaceBrightness, 6));
    picks.push_back(static_cast<int32_t>(epoch.fork(0).shuffled(i, faces)));
    people.push_back(people_[picks.back()]);
  }
  const Device device = crops_.device();
  const auto pixels = std::make_shared<DistortedFaces>();
  pixels->crops = crops_;
  pixels->picks = IndexTensor::from_vector(picks, {count}, device);
  pixels->transforms = Tensor::from_vector(transforms, {count, 6}, device);
  pixels->contrasts = Tensor::from_vector(contrasts, {count, 1, 1, 1}, device);
  pixels->brightnesses = Tensor::from_vector(brightnesses, {count, 1, 1, 1}, device);
  pixels->size = {seen, seen};
  return {Operand(pixels), IndexTensor::from_vector(people, {count}, device)};
}

}  // namespace onecu
