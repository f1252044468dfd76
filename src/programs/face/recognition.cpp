#include "programs/face/recognition.h"

#include <algorithm>
#include <cstdio>

#include "cli/console.h"
#include "core/thread_pool.h"
#include "io/input_file.h"
#include "io/npy.h"
#include "io/seeta_stream.h"
#include "programs/face/extractor.h"
#include "programs/face/list_file.h"
#include "programs/face/picture.h"

namespace onecu {
namespace face {
namespace {

// SeetaFace's own bounds on the mean cosine.
constexpr double kLeastFromCrops = 0.99, kLeastFromLandmarks = 0.98;

double row_similarity(const Tensor& a, int64_t a_row, const Tensor& b, int64_t b_row) {
  return feature_similarity(a.data() + a_row * a.size(1), b.data() + b_row * b.size(1), a.size(1));
}

// A name must not break the lines and tabs of the output.
std::string field(std::string name) {
  std::replace_if(
      name.begin(), name.end(), [](unsigned char c) { return c < ' '; }, '?');
  return name;
}

void run_extract(const Arguments& arguments) {
  const std::string& out = arguments.text("--out");
  const bool seeta = has_ending(out, ".dat");
  require(seeta || has_ending(out, ".npy"), out, ": --out must end in .dat or .npy");
  require(!is_same_file(out, arguments.text("--model")), out, ": is the model");
  if (seeta) {
    require_replaceable(out, "a file of features", [&] {
      read_seeta_features(out);
      return true;
    });
  } else {
    require_replaceable_by_npy(out);
  }
  const Faces faces = faces_from(arguments);
  const Tensor features = Extractor(arguments).features(faces);
  (seeta ? write_seeta_features : write_npy<float>)(out, features);
  for (const Face& face : faces) std::puts(field(face.path).c_str());
}

void run_compare(const Arguments& arguments) {
  const Faces faces = faces_from(arguments);
  require(faces.size() == 2, "compare takes two pictures, not ", faces.size());
  const Tensor features = Extractor(arguments).features(faces);
  std::printf("%.6f\n", row_similarity(features, 0, features, 1));
}

void run_identify(const Arguments& arguments) {
  const std::string& source = arguments.text("--gallery");
  const Faces gallery = is_folder(source) ? faces_of_people(source) : read_list_file(source);
  const Faces faces = faces_from(arguments);
  Extractor extractor(arguments);
  const Tensor known = extractor.features(gallery), unknown = extractor.features(faces);
  const std::string first = gallery[0].person();
  if (std::all_of(gallery.begin(), gallery.end(),
                  [&](const Face& face) { return face.person() == first; })) {
    print_note(concat(source, ": has only one person, \"", first,
                      "\"; a picture's folder names its person"));
  }
  std::vector<double> cosines(gallery.size());
  size_t right = 0;
  for (size_t i = 0; i < faces.size(); ++i) {
    parallel_for(known.size(0),
                 [&](int64_t row) { cosines[row] = row_similarity(known, row, unknown, i); });
    const auto best = std::max_element(cosines.begin(), cosines.end());
    const std::string person = gallery[best - cosines.begin()].person();
    std::printf("%.6f\t%s\t%s\n", *best, field(person).c_str(), field(faces[i].path).c_str());
    right += person == faces[i].person() ? 1 : 0;
  }
  if (!arguments.has("--people")) return;
  std::printf("accuracy: %.4f (%zu of %zu)\n", static_cast<double>(right) / faces.size(), right,
              faces.size());
}

void run_selftest(const Arguments& arguments) {
  const std::string& path = arguments.text("--features");
  require(!has_ending(path, ".npy"), path, ": --features takes a .dat, as extract writes it");
  const Tensor expected = read_seeta_features(path);
  const Faces faces = faces_from(arguments);
  Extractor extractor(arguments);
  const Shape shape{static_cast<int64_t>(faces.size()), extractor.network().output_width()};
  require(expected.shape() == shape, path, ": holds features of ", expected.shape(),
          ", but the faces and the model give ", shape);
  const Tensor features = extractor.features(faces);
  double mean = 0;
  for (size_t i = 0; i < faces.size(); ++i) {
    const double cosine = row_similarity(features, i, expected, i);
    std::printf("%.6f\t%s\n", cosine, field(faces[i].path).c_str());
    mean += cosine / faces.size();
  }
  std::printf("mean: %.6f\n", mean);
  const double least = faces[0].has_landmarks ? kLeastFromLandmarks : kLeastFromCrops;
  require(mean >= least, path, ": the mean cosine is under ", least);
}

}  // namespace

Command extract_command() {
  return {"extract", "Writes each face's feature, and prints the pictures in the order of the rows",
          " --model FILE FACES --out FILE",
          with_model_flags({{"--out", "FILE", ".dat, as SeetaFace's feats.dat, or .npy"}}),
          run_extract};
}

Command compare_command() {
  return {"compare", "Prints the cosine of two faces' features", " --model FILE --pictures A B",
          with_model_flags({}), run_compare};
}

Command identify_command() {
  return {"identify", "Prints the cosine and the person of each face's best match in a gallery",
          " --model FILE --gallery PATH FACES",
          with_model_flags(
              {{"--gallery", "PATH", "a folder of people, or a list; a person is a folder"}}),
          run_identify};
}

Command selftest_command() {
  return {"selftest", "Fails unless the features match stored ones, by SeetaFace's bounds",
          " --model FILE --list FILE --features FILE",
          with_model_flags({{"--features", "FILE", "a feats.dat, with a row for each face"}}),
          run_selftest};
}

}  // namespace face
}  // namespace onecu
