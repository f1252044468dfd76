// Keeps every state of a training run, so that beat.py can check each step from the one before.
#pragma once

#include <string>

#include "cli/job.h"
#include "io/checkpoint_file.h"
#include "io/folders.h"
#include "io/input_file.h"
#include "training/graph_trainer.h"

namespace onecu {

// Trains to the end, and writes the checkpoint `folder`/N.h5 after step N.
inline void train_and_dump_steps(GraphTrainer& trainer, const std::string& folder) {
  const bool writes = current_job().is_first();
  if (writes) {
    require(!path_exists(folder), folder, ": exists already; name a new folder for the steps");
    make_folders(folder);
  }
  trainer.run([&] {
    if (writes)
      write_checkpoint(concat(folder, "/", trainer.steps_done(), ".h5"), trainer.checkpoint());
    return true;
  });
}

}  // namespace onecu
