#include "training/face_trainer.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "ops/binary.h"
#include "ops/images/warp.h"
#include "ops/losses.h"
#include "training/schedule.h"

namespace onecu {
namespace {

constexpr double kFaceWeightDecay = 0.05;
constexpr double kFaceWarmUp = 0.1;
constexpr float kFaceDropout = 0.3F;
constexpr float kFaceLabelSmoothing = 0.1F;

// The most that a crop is changed, either way. Half are mirrored too.
constexpr float kFaceTurnRadians = 0.2F;
constexpr float kFaceZoom = 0.12F;
constexpr float kFaceShift = 0.06F;  // Of the crop's side.
constexpr float kFaceContrast = 0.25F;
constexpr float kFaceBrightness = 25;

OptimizerOptions face_optimizer_options(double rate) {
  OptimizerOptions options(OptimizerKind::kAdamW);
  options.rate = rate;
  options.weight_decay = kFaceWeightDecay;
  return options;
}

int64_t count_people(const std::vector<int32_t>& people, int64_t faces) {
  require(faces >= 2 && static_cast<int64_t>(people.size()) == faces,
          "training needs two faces or more, and a person for each");
  return *std::max_element(people.begin(), people.end()) + 1;
}

}  // namespace

FaceTrainer::FaceTrainer(const TensorOf<uint8_t>& crops, std::vector<int32_t> people,
                         const FaceRecipe& recipe, const FaceArchitecture& architecture)
    : crops_(crops),
      people_(std::move(people)),
      recipe_(recipe),
      margin_(architecture.margin),
      batches_(std::min(ceil_div(crops.size(0), recipe.batch), crops.size(0) / 2)),
      key_(recipe.seed),
      net_(architecture, count_people(people_, crops.size(0)), key_.fork(0), crops.device()),
      optimizer_(ParameterSet::of(net_), face_optimizer_options(recipe.rate)) {}

double FaceTrainer::run_epoch(int64_t epoch) {
  Schedule schedule;
  schedule.warm_up = kFaceWarmUp;
  const Tensor mean_loss = zeros({1}, crops_.device());
  for (int64_t number = 0; number < batches_; ++number) {
    const int64_t step = epoch * batches_ + number;
    const Batch batch = draw(key_.fork(1).fork(epoch), number, 1);
    const TrainableFaceNet::Pass pass =
        net_.forward(batch.pixels, kFaceDropout, key_.fork(2).fork(step));
    const Loss loss = cross_entropy(pass.scores, batch.people, kFaceLabelSmoothing);
    net_.backward(pass, loss.gradient);
    optimizer_.step(schedule.factor(step, batches_, recipe_.epochs));
    add_(mean_loss, loss.value, 1, 1.0F / batches_);
  }
  const float result = mean_loss.to_vector()[0];
  require(is_finite(result), "the loss is not finite in epoch ", epoch + 1);
  return result;
}

FaceGraph FaceTrainer::finish() {
  for (int64_t number = 0; number < batches_; ++number) {
    net_.set_momentum(1.0F / (number + 1));
    net_.forward(draw(key_.fork(3), number, 0).pixels, 0, key_);
  }
  return net_.graph();
}

FaceTrainer::Batch FaceTrainer::draw(RandomKey epoch, int64_t number, float jitter) const {
  const int64_t faces = crops_.size(0), side = crops_.size(1), seen = side - 2 * margin_;
  const float centre = (side - 1) / 2.0F, half = (seen - 1) / 2.0F;
  std::vector<int32_t> picks, people;
  std::vector<float> transforms, contrasts, brightnesses;
  for (int64_t i = number * faces / batches_; i < (number + 1) * faces / batches_; ++i) {
    const RandomKey own = epoch.fork(1).fork(i);
    const auto up_to = [&](float most, int which) {
      return jitter * most * (2 * own.uniform(which) - 1);
    };
    const float turn = up_to(kFaceTurnRadians, 0), zoom = 1 + up_to(kFaceZoom, 1);
    const float a = zoom * std::cos(turn), b = zoom * std::sin(turn);
    const float mirror = up_to(1, 2) < 0 ? -1.0F : 1.0F;
    const float x = centre + up_to(kFaceShift * side, 3), y = centre + up_to(kFaceShift * side, 4);
    transforms.insert(transforms.end(), {mirror * a, -b, x - (mirror * a - b) * half, mirror * b, a,
                                         y - (mirror * b + a) * half});
    contrasts.push_back(1 + up_to(kFaceContrast, 5));
    brightnesses.push_back(up_to(kFaceBrightness, 6));
    picks.push_back(static_cast<int32_t>(epoch.fork(0).shuffled(i, faces)));
    people.push_back(people_[picks.back()]);
  }
  const auto count = static_cast<int64_t>(picks.size());
  const Device device = crops_.device();
  const Tensor moved = warp(crops_, IndexTensor::from_vector(picks, {count}, device),
                            Tensor::from_vector(transforms, {count, 6}, device), {seen, seen});
  return {add(mul(moved, Tensor::from_vector(contrasts, {count, 1, 1, 1}, device)),
              Tensor::from_vector(brightnesses, {count, 1, 1, 1}, device)),
          IndexTensor::from_vector(people, {count}, device)};
}

}  // namespace onecu
