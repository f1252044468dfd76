#include "ops/training/draw_batch.h"

#include "backends/for_each.h"

namespace onecu {
namespace {

// Hands out a key's numbers one after another.
struct Dice {
  RandomKey key;
  uint64_t thrown;

  ONECU_HOST_DEVICE float share() { return key.uniform(thrown++); }
  ONECU_HOST_DEVICE float within(float bound) { return (2 * share() - 1) * bound; }
  ONECU_HOST_DEVICE float angle() { return within(3.14159265F); }
  ONECU_HOST_DEVICE float normal() {
    const float length = sqrtf(-2 * logf(1 - share()));
    return length * cosf(angle());
  }
};

// Moves each coordinate by two plane waves, each a few radii long.
ONECU_HOST_DEVICE void warp_point(float (&p)[3], float height, float radius, Dice& dice) {
  constexpr float kMaxRadiansPerRadius = 2.5F;
  const float unit[3] = {p[0] / radius, p[1] / radius, p[2] / radius};
  for (int wave = 0; wave < 6; ++wave) {
    float phase = dice.angle();
    for (const float coordinate : unit) phase += dice.within(kMaxRadiansPerRadius) * coordinate;
    p[wave / 2] += dice.within(height * radius) * sinf(phase);
  }
}

ONECU_HOST_DEVICE void stretch_point(float (&p)[3], float bound, Dice& dice) {
  const float before[3] = {p[0], p[1], p[2]};
  for (float& result : p) {
    for (const float coordinate : before) result += dice.within(bound) * coordinate;
  }
}

ONECU_HOST_DEVICE void rotate_point(float (&p)[3], float degrees, int only_axis, Dice& dice) {
  for (int axis = 0; axis < 3; ++axis) {
    if (only_axis >= 0 && axis != only_axis) continue;
    const float angle = dice.angle() * degrees / 180;
    const float u = p[(axis + 1) % 3];
    const float v = p[(axis + 2) % 3];
    p[(axis + 1) % 3] = cosf(angle) * u - sinf(angle) * v;
    p[(axis + 2) % 3] = sinf(angle) * u + cosf(angle) * v;
  }
}

// Every row works out its cloud's distortion again, which costs less than a second launch.
struct DrawRow {
  const float* points;
  const SourceCloud* sources;
  BatchChoice choice;
  Augmentation bounds;
  RandomKey key;
  Segments batch;
  float* result;
  int32_t* labels;
  int64_t channels;

  ONECU_HOST_DEVICE void operator()(int64_t row) const {
    const int slot = batch.find(row);
    const SourceCloud source = sources[choice.cloud(slot)];
    const int64_t place = row - batch.begin(slot);
    if (place == 0) labels[slot] = source.label;

    const RandomKey cloud_key = key.fork(slot);
    Dice dice{cloud_key.fork(0), 0};
    const int64_t size = batch.end(slot) - batch.begin(slot);
    const auto dropped = static_cast<int64_t>(dice.share() * bounds.point_dropout * size);
    const int64_t kept = dropped < size ? size - dropped : 1;
    auto pick = static_cast<uint64_t>(place % kept);
    if (kept < source.rows) pick = cloud_key.fork(1).shuffled(pick, source.rows);

    const float* point = points + (source.first_row + pick) * channels;
    float* out = result + row * channels;
    for (int64_t c = 3; c < channels; ++c) out[c] = point[c];
    distort(point, source, dice, {cloud_key.fork(2).fork(pick), 0}, out);
  }

  ONECU_HOST_DEVICE void distort(const float* point, const SourceCloud& source, Dice dice,
                                 Dice point_dice, float* out) const {
    const float stored[3] = {point[0], point[1], point[2]};
    float p[3];
    for (int c = 0; c < 3; ++c) p[c] = stored[c] - source.centre[c];
    if (bounds.warp > 0 && source.radius > 0) warp_point(p, bounds.warp, source.radius, dice);
    if (bounds.stretch > 0) stretch_point(p, bounds.stretch, dice);
    if (bounds.rotation > 0) rotate_point(p, bounds.rotation, bounds.axis, dice);
    const float factor = expf(dice.within(log1pf(bounds.scale)));
    for (int c = 0; c < 3; ++c) {
      // As a displacement, so that a point that nothing moves keeps its bits.
      float moved = factor * p[c] - (stored[c] - source.centre[c]) + dice.within(bounds.shift);
      if (bounds.jitter > 0) moved += bounds.jitter * point_dice.normal();
      out[c] = stored[c] + moved;
    }
  }
};

}  // namespace

void draw_batch(const Tensor& points, const TensorOf<SourceCloud>& sources,
                const BatchChoice& choice, const Augmentation& augmentation, RandomKey key,
                const Clouds& batch, const IndexTensor& labels) {
  require_same_device("draw_batch", sources, batch);
  if (points.memory() != Memory::kPinned) require_same_device("draw_batch", points, batch);
  require(points.size(1) == batch.channels() && labels.elements() == batch.count() &&
              choice.set_size == sources.elements() &&
              choice.first_place + batch.count() <= choice.set_size,
          "draw_batch: the batch does not fit the training set");
  for_each(batch.device(), batch.rows(),
           DrawRow{points.data(), sources.data(), choice, augmentation, key, batch.segments(),
                   batch.points().data(), labels.data(), batch.channels()});
}

}  // namespace onecu
