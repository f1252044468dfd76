// --checkpoint, --resume and --save-every, for a command whose checkpoints are optional.
#pragma once

#include <functional>

#include "cli/command.h"
#include "training/graph_trainer.h"

namespace onecu {

constexpr Flag kCheckpointFlag{"--checkpoint", "FILE", "keep the run's state here, such as run.h5"};
constexpr Flag kResumeFlag{"--resume", "", "go on from that checkpoint, with the same flags"};
constexpr Flag kSaveEveryFlag{"--save-every", "SECONDS", "between checkpoints (default: 30)"};

// Throws if the flags do not agree, or if the checkpoint would overwrite a file. Call it before any
// long work.
void require_free_checkpoint(const Arguments& arguments);

// Throws if a signal stops the run, once that is saved. `after_step` may be null.
void run_to_the_end(GraphTrainer& trainer, const Arguments& arguments,
                    const std::function<void()>& after_step = nullptr);

}  // namespace onecu
