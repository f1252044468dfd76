// The recipe that teaches VIPLFaceNet to tell people apart. A GraphTrainer runs it.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "models/viplfacenet.h"
#include "training/face_batches.h"

namespace onecu {

struct FaceRecipe {
  int64_t epochs = 60;
  int64_t batch = 32;
  uint64_t seed = 0;
  double rate = 3e-4;  // AdamW's, at its peak.
  FaceArchitecture architecture;
};

class FaceTraining {
 public:
  // `crops` are [faces, crop, crop, 3], on the host. People are numbered from 0.
  FaceTraining(const TensorOf<uint8_t>& crops, const std::vector<int32_t>& people,
               const FaceRecipe& recipe, Device device, Ranks& ranks = Ranks::alone());

  // With a new network, which takes crops without their margin.
  TrainingSetup setup() const;

  // The network of the `trained` weights, for whole crops. Its BatchNorms' statistics are measured
  // afresh, on the crops as inference sees them.
  Graph finish(const Weights& trained) const;

 private:
  FaceRecipe recipe_;
  Device device_;
  Ranks& ranks_;
  std::shared_ptr<FaceBatches> batches_;
  int64_t people_;
};

}  // namespace onecu
