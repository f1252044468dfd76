// Teaches a face network to tell people apart, from crops that stay on the device.
#pragma once

#include <cstdint>
#include <vector>

#include "models/trainable_face_net.h"
#include "training/optimizer.h"

namespace onecu {

struct FaceRecipe {
  int64_t epochs = 60;
  int64_t batch = 32;
  uint64_t seed = 0;
  double rate = 3e-4;  // AdamW's, at its peak.
};

class FaceTrainer {
 public:
  // `crops` are [faces, crop, crop, 3], on the device to train on. People are numbered from 0.
  FaceTrainer(const TensorOf<uint8_t>& crops, std::vector<int32_t> people, const FaceRecipe& recipe,
              const FaceArchitecture& architecture = {});

  // Call it for each epoch in turn. Returns the mean loss.
  double run_epoch(int64_t epoch);

  // Measures BatchNorm's statistics afresh, on crops as inference sees them, and gives the result.
  FaceGraph finish();

 private:
  struct Batch {
    Tensor pixels;
    IndexTensor people;
  };

  // The faces are shared evenly among the batches, so that none is left too small to normalise.
  Batch draw(RandomKey epoch, int64_t number, float jitter) const;

  TensorOf<uint8_t> crops_;
  std::vector<int32_t> people_;
  FaceRecipe recipe_;
  int64_t margin_;
  int64_t batches_;
  RandomKey key_;
  TrainableFaceNet net_;
  Optimizer optimizer_;
};

}  // namespace onecu
