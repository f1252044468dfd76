// What the two training programs share: a cloud file as a trainer's input.
#pragma once

#include <memory>

#include "io/cloud_file.h"
#include "training/trainer.h"

namespace onecu {

// All of its columns. Throws if they are likelier to be points, unless the file names them or their
// count is `stated`, as by --channels.
int64_t training_channels(const CloudFile& file, int64_t stated = 0);

// Says on stderr how many of the model's classes no cloud of `file` belongs to, if any.
void note_classes_without_examples(const CloudFile& file, int64_t classes);

// Throws unless every cloud has a label that a model can have.
LabelledClouds read_labelled(const CloudFile& file, int64_t channels, bool normalize,
                             Device device);

// A trainer for the clouds of `file`, whose errors name the file and the cloud.
std::unique_ptr<Trainer> make_trainer(const CloudFile& file, LabelledClouds data,
                                      const Recipe& recipe, const TrainerOptions& options,
                                      const Weights* initial = nullptr);

}  // namespace onecu
