#include "cli/checkpoint_flags.h"

#include <string>

#include "cli/checkpoints.h"
#include "cli/job.h"
#include "io/input_file.h"
#include "io/output_file.h"

namespace onecu {

void require_free_checkpoint(const Arguments& arguments, CheckpointFormat format) {
  if (!arguments.has("--checkpoint"))
    return arguments.forbid({"--resume", "--save-every"}, "a run without --checkpoint");
  require(format.write != nullptr,
          "--checkpoint needs HDF5, which this merged program leaves out; build it with CMake");
  const std::string& path = arguments.text("--checkpoint");
  require(!arguments.has("--out") || !is_same_file(path, arguments.text("--out")), path,
          ": is given for both --out and --checkpoint");
  if (!current_job().is_first()) return;
  require(arguments.has("--resume") || !path_exists(path), path,
          ": exists already; add --resume, or choose another --checkpoint");
  require_writable(path);
}

void run_to_the_end(GraphTrainer& trainer, const Arguments& arguments, CheckpointFormat format,
                    const std::function<void()>& after_step) {
  if (!arguments.has("--checkpoint")) {
    trainer.run([&] {
      if (after_step) after_step();
      return true;
    });
    return;
  }
  const std::string& path = arguments.text("--checkpoint");
  const CheckpointFile file{path, [&] { return format.read(path); },
                            [&](const Checkpoint& state) { format.write(path, state); }};
  const auto seconds = static_cast<double>(arguments.integer_or("--save-every", 30, 0, 1000000));
  if (arguments.has("--resume")) resume_from(file, trainer);
  const bool finished = train_with_checkpoints(trainer, file, seconds, after_step);
  require(finished, "stopped after step ", trainer.steps_done(), " of ", trainer.total_steps(),
          " and saved in ", path, "; add --resume to go on");
}

}  // namespace onecu
