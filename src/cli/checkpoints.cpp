#include "cli/checkpoints.h"

#include <csignal>

#include "cli/console.h"
#include "cli/job.h"
#include "cli/stopwatch.h"
#include "io/input_file.h"

namespace onecu {
namespace {

volatile std::sig_atomic_t stop_was_asked = 0;

// The first signal asks the run to save and stop; a second one of its kind ends it at once.
void stop_on_signals() {
  struct sigaction action {};
  action.sa_handler = [](int /*signal*/) { stop_was_asked = 1; };
  action.sa_flags = SA_RESETHAND | SA_RESTART;
  for (const int signal : {SIGINT, SIGTERM}) sigaction(signal, &action, nullptr);
}

}  // namespace

void resume_from(const CheckpointFile& file, GraphTrainer& trainer) {
  if (!path_exists(file.path))
    return print_note(file.path + " does not exist yet; starting at step 0");
  const Checkpoint checkpoint = file.read();
  try {
    trainer.restore(checkpoint);
  } catch (const Error& error) {
    fail(file.path, ": ", error.what(), "; resume with the first run's flags, or start a new run");
  }
  print_note(concat("resuming after step ", trainer.steps_done(), " of ", trainer.total_steps()));
}

bool train_with_checkpoints(GraphTrainer& trainer, const CheckpointFile& file, double seconds,
                            const std::function<void()>& after_step) {
  int64_t saved_step = 0;
  Stopwatch since_save;
  const auto save = [&] {
    if (current_job().is_first()) file.write(trainer.checkpoint());
    saved_step = trainer.steps_done();
    since_save = Stopwatch();
  };
  // A launcher passes a signal on and kills the ranks soon after, so the last checkpoint must do.
  if (current_job().count() == 1) stop_on_signals();
  save();
  try {
    const bool finished = trainer.run([&] {
      if (after_step) after_step();
      if (since_save.seconds() >= seconds) save();
      return stop_was_asked == 0;
    });
    if (saved_step != trainer.steps_done()) save();
    return finished;
  } catch (const DivergenceError& error) {
    fail(error.what(), "; ", file.path, " keeps step ", saved_step);
  }
}

}  // namespace onecu
