#include "programs/face/training.h"

#include <algorithm>
#include <cinttypes>
#include <cstdio>
#include <map>

#include "core/thread_pool.h"
#include "io/folders.h"
#include "io/input_file.h"
#include "io/output_file.h"
#include "io/seeta_model.h"
#include "programs/cli/default_device.h"
#include "programs/cli/evaluation.h"
#include "programs/face/crops.h"
#include "programs/face/extractor.h"
#include "programs/face/picture.h"
#include "training/face_trainer.h"

namespace onecu {
namespace face {
namespace {

// Their crops take 18 GiB.
constexpr size_t kMostTrainingFaces = 100000;

ByteTensor read_stock_crops(const Faces& faces) {
  const int64_t side = FaceArchitecture().crop;
  return read_crops(faces, TrainableFaceNet::kChannels, {side, side}, Memory::kHost);
}

// A picture's second face is NAME-2.png.
std::vector<std::string> crop_paths(const Faces& faces, const std::string& folder) {
  std::map<std::string, int> uses;
  std::vector<std::string> paths;
  for (const Face& face : faces) {
    const std::string name = face.path.substr(face.path.rfind('/') + 1);
    const std::string stem =
        concat(folder, "/", face.person(), "/", name.substr(0, name.rfind('.')));
    std::string path = stem + ".png";
    while (uses[path]++ > 0) path = concat(stem, "-", uses[path], ".png");
    require(!path_exists(path), path, ": exists already");
    paths.push_back(path);
  }
  return paths;
}

void run_crop(const Arguments& arguments) {
  const Faces faces = faces_from(arguments);
  const std::vector<std::string> paths = crop_paths(faces, arguments.text("--out"));
  for (const std::string& path : paths) make_folders(path.substr(0, path.rfind('/')));
  parallel_for(static_cast<int64_t>(faces.size()),
               [&](int64_t i) { write_png(paths[i], read_stock_crops({faces[i]})); });
}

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
  require_writable(out);
  const Faces faces = faces_from(arguments);
  require(faces.size() <= kMostTrainingFaces, "training takes up to ", kMostTrainingFaces,
          " faces, not ", faces.size());
  const std::vector<int32_t> people = number_people(faces);
  const Device device = device_from(arguments);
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

Command crop_command() {
  return {"crop", "Writes each face's 256 x 256 crop, as DIR/PERSON/NAME.png", " FACES --out DIR",
          with_face_flags({{"--out", "DIR", "made if it is missing; no file is replaced"}}),
          run_crop};
}

Command train_command() {
  return {"train", "Trains VIPLFaceNet to tell people apart, and writes a SeetaFace model",
          " --people DIR --out FILE",
          with_face_flags({{"--out", "FILE", "the model, of 115 MB"},
                           {"--epochs", "N", "default 60"},
                           {"--batch", "N", "about so many faces a step; default 32"},
                           {"--seed", "N", "default 0"},
                           kDeviceFlag}),
          run_train};
}

}  // namespace face
}  // namespace onecu
