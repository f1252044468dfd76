// Saving and resuming a training run, for any program and any file format.
#pragma once

#include <functional>
#include <string>

#include "training/graph_trainer.h"

namespace onecu {

struct CheckpointFile {
  std::string path;
  std::function<Checkpoint()> read;
  // It must replace the file whole or not at all.
  std::function<void(Checkpoint)> write;
};

// Restores the file's checkpoint, if there is one yet, and says where the run goes on.
void resume_from(const CheckpointFile& file, GraphTrainer& trainer);

// Runs the trainer, and saves at the start, every `seconds` and at the end. SIGINT or SIGTERM saves
// and stops it, and then the result is false. Only the first rank writes. `after_step` may be null.
bool train_with_checkpoints(GraphTrainer& trainer, const CheckpointFile& file, double seconds,
                            const std::function<void()>& after_step);

}  // namespace onecu
