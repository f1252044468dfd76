// --checkpoint, --resume and --save-every, for a command whose checkpoints are optional.
#pragma once

#include <functional>
#include <string>

#include "cli/command.h"
#include "training/graph_trainer.h"

namespace onecu {

constexpr Flag kCheckpointFlag{"--checkpoint", "FILE", "keep the run's state here, such as run.h5"};
constexpr Flag kResumeFlag{"--resume", "", "go on from that checkpoint, with the same flags"};
constexpr Flag kSaveEveryFlag{"--save-every", "SECONDS",
                              "the time between checkpoints (default: 30)"};

// The functions of io/checkpoint_file.h. They need HDF5, so a build without it has nulls.
struct CheckpointFormat {
  Checkpoint (*read)(const std::string& path);
  void (*write)(const std::string& path, const Checkpoint& checkpoint);
};

// Throws if the flags do not agree, or if the checkpoint would overwrite a file. Call it before any
// long work.
void require_free_checkpoint(const Arguments& arguments, CheckpointFormat format);

// Throws if a signal stops the run, once that is saved. `after_step` may be null.
void run_to_the_end(GraphTrainer& trainer, const Arguments& arguments, CheckpointFormat format,
                    const std::function<void()>& after_step = nullptr);

}  // namespace onecu
