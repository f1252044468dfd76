#include "programs/face/training.h"

#include <cinttypes>
#include <cstdio>
#include <map>

#include "cli/checkpoint_flags.h"
#include "cli/device_flag.h"
#include "cli/job.h"
#include "convert/to_seeta.h"
#include "io/output_file.h"
#include "programs/face/crops.h"
#include "programs/face/picture.h"
#include "training/face_training.h"

namespace onecu {

// The merged face program needs no HDF5, so io/checkpoint_file.h must stay out of merge.sh's reach.
#ifdef ONECU_WITH_HDF5
Checkpoint read_checkpoint(const std::string& path);
void write_checkpoint(const std::string& path, const Checkpoint& checkpoint);
constexpr CheckpointFormat kFaceCheckpoints{read_checkpoint, write_checkpoint};
#else
constexpr CheckpointFormat kFaceCheckpoints{nullptr, nullptr};
#endif

namespace face {
namespace {

// Their crops take 18 GiB.
constexpr size_t kMostTrainingFaces = 100000;

std::vector<int32_t> number_people(const Faces& faces) {
  std::map<std::string, int32_t> numbers;
  std::vector<int32_t> people;
  for (const Face& face : faces) {
    people.push_back(numbers.emplace(face.person(), numbers.size()).first->second);
  }
  require(numbers.size() >= 2, "training needs two people or more, each in a folder; found only \"",
          faces[0].person(), "\"");
  return people;
}

void run_train(const Arguments& arguments) {
  Job& job = join_job();
  FaceRecipe recipe;
  recipe.epochs = arguments.integer_or("--epochs", recipe.epochs, 1, 1000000);
  recipe.batch = arguments.integer_or("--batch", recipe.batch, 2, 4096);
  recipe.seed = arguments.integer_or("--seed", 0, 0, INT64_MAX);
  const std::string& out = arguments.text("--out");
  require(!is_picture_name(out), out, ": is a picture's name, not a model's");
  require(!is_same_file(out, arguments.text_or("--list", "")), out, ": is the list");
  if (job.is_first()) {
    require_replaceable(out, "a SeetaFace model", [&] {
      read_seeta_model(out);
      return true;
    });
  }
  require_free_checkpoint(arguments, kFaceCheckpoints);
  const Faces faces = faces_from(arguments);
  require(faces.size() <= kMostTrainingFaces, "training takes up to ", kMostTrainingFaces,
          " faces, not ", faces.size());
  const std::vector<int32_t> people = number_people(faces);
  const Device device = flagged_device(arguments);
  const FaceTraining training(read_stock_crops(faces), people, recipe, device, job);
  GraphTrainer trainer(training.setup());
  note_unflagged_cpu(arguments);
  print_job(device);
  run_to_the_end(trainer, arguments, kFaceCheckpoints, [&] {
    if (trainer.steps_done() % trainer.steps_per_epoch() != 0) return;
    const EpochMetrics& last = trainer.history().back();
    std::printf("epoch %zu of %" PRId64 ": loss %.4f, %.1f s\n", trainer.history().size(),
                recipe.epochs, last.loss, last.seconds);
    std::fflush(stdout);
  });
  if (job.is_first()) write_seeta_model(out, to_seeta(training.finish(trainer.weights())));
}

}  // namespace

Command train_command() {
  return {"train", "Trains VIPLFaceNet to tell people apart, and writes a SeetaFace model",
          " --people DIR --out FILE",
          with_face_flags({{"--out", "FILE", "the model, of 115 MB"},
                           kCheckpointFlag,
                           kResumeFlag,
                           kSaveEveryFlag,
                           {"--epochs", "N", "default 60"},
                           {"--batch", "N", "about so many faces a step; default 32"},
                           {"--seed", "N", "default 0"},
                           kCpuOrCudaFlag}),
          run_train};
}

}  // namespace face
}  // namespace onecu
