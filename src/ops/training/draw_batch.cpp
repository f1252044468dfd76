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
struct Warp {
  ONECU_HOST_DEVICE void draw(float height, Dice& dice) {
    constexpr float kMaxRadiansPerRadius = 2.5F;
    for (Wave& wave : waves) {
      wave.phase = dice.angle();
      for (float& rate : wave.rates) rate = dice.within(kMaxRadiansPerRadius);
      wave.height = dice.within(height);
    }
  }

  ONECU_HOST_DEVICE void move(float (&p)[3], float radius) const {
    const float unit[3] = {p[0] / radius, p[1] / radius, p[2] / radius};
    for (int i = 0; i < 6; ++i) {
      float phase = waves[i].phase;
      for (int c = 0; c < 3; ++c) phase += waves[i].rates[c] * unit[c];
      p[i / 2] += waves[i].height * sinf(phase);
    }
  }

  struct Wave {
    float phase, rates[3], height;
  } waves[6];
};

struct Stretch {
  ONECU_HOST_DEVICE void draw(float bound, Dice& dice) {
    for (float& entry : entries) entry = dice.within(bound);
  }

  ONECU_HOST_DEVICE void move(float (&p)[3]) const {
    const float before[3] = {p[0], p[1], p[2]};
    for (int i = 0; i < 9; ++i) p[i / 3] += entries[i] * before[i % 3];
  }

  float entries[9];
};

struct Rotation {
  ONECU_HOST_DEVICE void draw(float degrees, int only_axis, Dice& dice) {
    for (int axis = 0; axis < 3; ++axis) {
      const float angle = only_axis < 0 || axis == only_axis ? dice.angle() * degrees / 180 : 0;
      cosines[axis] = cosf(angle);
      sines[axis] = sinf(angle);
    }
  }

  ONECU_HOST_DEVICE void move(float (&p)[3]) const {
    for (int axis = 0; axis < 3; ++axis) {
      const float u = p[(axis + 1) % 3];
      const float v = p[(axis + 2) % 3];
      p[(axis + 1) % 3] = cosines[axis] * u - sines[axis] * v;
      p[(axis + 2) % 3] = sines[axis] * u + cosines[axis] * v;
    }
  }

  float cosines[3], sines[3];
};

// What is drawn once for a cloud of a batch.
class Distortion {
 public:
  ONECU_HOST_DEVICE Distortion(const Augmentation& bounds, const SourceCloud& source, Dice dice)
      : bounds_(bounds), source_(source) {
    if (warps()) warp_.draw(bounds.warp * source.radius, dice);
    if (bounds.stretch > 0) stretch_.draw(bounds.stretch, dice);
    if (bounds.rotation > 0) rotation_.draw(bounds.rotation, bounds.axis, dice);
    factor_ = expf(dice.within(log1pf(bounds.scale)));
    for (float& shift : shifts_) shift = dice.within(bounds.shift);
  }

  ONECU_HOST_DEVICE void move(const float* point, Dice point_dice, float* out) const {
    const float stored[3] = {point[0], point[1], point[2]};
    float p[3];
    for (int c = 0; c < 3; ++c) p[c] = stored[c] - source_.centre[c];
    if (warps()) warp_.move(p, source_.radius);
    if (bounds_.stretch > 0) stretch_.move(p);
    if (bounds_.rotation > 0) rotation_.move(p);
    for (int c = 0; c < 3; ++c) {
      // As a displacement, so that a point that nothing moves keeps its bits.
      float moved = factor_ * p[c] - (stored[c] - source_.centre[c]) + shifts_[c];
      if (bounds_.jitter > 0) moved += bounds_.jitter * point_dice.normal();
      out[c] = stored[c] + moved;
    }
  }

 private:
  ONECU_HOST_DEVICE bool warps() const { return bounds_.warp > 0 && source_.radius > 0; }

  const Augmentation& bounds_;
  const SourceCloud& source_;
  Warp warp_{};
  Stretch stretch_{};
  Rotation rotation_{};
  float factor_ = 1, shifts_[3] = {};
};

// A thread takes a run of rows, and draws their cloud's distortion for itself, which costs less
// than a second launch. A run's rows lie kRunStep apart, so that a warp's accesses are contiguous.
constexpr int64_t kRunStep = 32;

struct DrawRows {
  const float* points;
  const SourceCloud* sources;
  BatchChoice choice;
  Augmentation bounds;
  RandomKey key;
  Segments batch;
  float* result;
  int32_t* labels;
  int64_t channels, span;  // kRunStep runs share `span` rows.

  ONECU_HOST_DEVICE void operator()(int64_t run) const {
    const int64_t first = run / kRunStep * span;
    const int64_t end = first + span < batch.rows ? first + span : batch.rows;
    for (int64_t row = first + run % kRunStep; row < end;) row = draw_in_one_cloud(row, end);
  }

  // Returns the first row of the run that it has left.
  ONECU_HOST_DEVICE int64_t draw_in_one_cloud(int64_t row, int64_t end) const {
    const int slot = batch.find(row);
    const SourceCloud source = sources[choice.cloud(slot)];
    const int64_t first = batch.begin(slot), size = batch.end(slot) - first;
    if (row == first) labels[slot] = source.label;

    const RandomKey cloud_key = key.fork(slot);
    Dice dice{cloud_key.fork(0), 0};
    const auto dropped = static_cast<int64_t>(dice.share() * bounds.point_dropout * size);
    const int64_t kept = dropped < size ? size - dropped : 1;
    const Distortion distortion(bounds, source, dice);
    for (; row < end && row < first + size; row += kRunStep) {
      auto pick = static_cast<uint64_t>(row - first < kept ? row - first : (row - first) % kept);
      if (kept < source.rows) pick = cloud_key.fork(1).shuffled(pick, source.rows);
      const float* point = points + (source.first_row + pick) * channels;
      float* out = result + row * channels;
      for (int64_t c = 3; c < channels; ++c) out[c] = point[c];
      distortion.move(point, {cloud_key.fork(2).fork(pick), 0}, out);
    }
    return row;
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
  constexpr int64_t kRunsThatFillADevice = 100000;
  const int64_t span = kRunStep * (batch.rows() / kRunsThatFillADevice + 1);
  for_each(batch.device(), ceil_div(batch.rows(), span) * kRunStep,
           DrawRows{points.data(), sources.data(), choice, augmentation, key, batch.segments(),
                    batch.points().data(), labels.data(), batch.channels(), span});
}

}  // namespace onecu
