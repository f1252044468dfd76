#include "programs/face/training.h"

#include <cinttypes>
#include <cstdio>
#include <map>

#include "cli/default_device.h"
#include "cli/stopwatch.h"
#include "io/output_file.h"
#include "io/seeta_model.h"
#include "programs/face/crops.h"
#include "programs/face/extractor.h"
#include "programs/face/picture.h"
#include "training/face_trainer.h"

namespace onecu {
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
  FaceRecipe recipe;
  recipe.epochs = arguments.integer_or("--epochs", recipe.epochs, 1, 1000000);
  recipe.batch = arguments.integer_or("--batch", recipe.batch, 2, 4096);
  recipe.seed = arguments.integer_or("--seed", 0, 0, INT64_MAX);
  const std::string& out = arguments.text("--out");
  require(!is_picture_name(out), out, ": is a picture's name, not a model's");
  require(!is_same_file(out, arguments.text_or("--list", "")), out, ": is the list");
  require_replaceable(out, "a SeetaFace model", [&] {
    read_seeta_model(out);
    return true;
  });
  const Faces faces = faces_from(arguments);
  require(faces.size() <= kMostTrainingFaces, "training takes up to ", kMostTrainingFaces,
          " faces, not ", faces.size());
  const std::vector<int32_t> people = number_people(faces);
  const Device device = flagged_device(arguments);
  FaceTrainer trainer(read_stock_crops(faces).to(device), people, recipe);
  if (!arguments.has("--device")) note_if_no_gpu();
  const Stopwatch clock;
  for (int64_t epoch = 0; epoch < recipe.epochs; ++epoch) {
    const double loss = trainer.run_epoch(epoch);
    std::printf("epoch %" PRId64 " of %" PRId64 ": loss %.4f, %.1f s\n", epoch + 1, recipe.epochs,
                loss, clock.seconds());
    std::fflush(stdout);
  }
  write_seeta_model(out, trainer.finish());
}

}  // namespace

Command train_command() {
  return {"train", "Trains VIPLFaceNet to tell people apart, and writes a SeetaFace model",
          " --people DIR --out FILE",
          with_face_flags({{"--out", "FILE", "the model, of 115 MB"},
                           {"--epochs", "N", "default 60"},
                           {"--batch", "N", "about so many faces a step; default 32"},
                           {"--seed", "N", "default 0"},
                           kCpuOrCudaFlag}),
          run_train};
}

}  // namespace face
}  // namespace onecu
