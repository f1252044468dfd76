// What the two training programs share: a cloud file as a trainer's input.
#pragma once

#include <memory>

#include "io/cloud_file.h"
#include "training/trainer.h"

namespace onecu {

// All of its columns, unless there are so many that they are likelier to be points.
int64_t training_channels(const CloudFile& file);

// Throws unless every cloud has a label that a model can have.
LabelledClouds read_labelled(const CloudFile& file, int64_t channels, bool normalize,
                             Device device);

// A trainer for the clouds of `file`, whose errors name the file and the cloud.
std::unique_ptr<Trainer> make_trainer(const CloudFile& file, LabelledClouds data,
                                      const Recipe& recipe, const TrainerOptions& options,
                                      const Weights* initial = nullptr);

}  // namespace onecu
