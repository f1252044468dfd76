// A program as SeetaFace's users write them. Its arguments are a model and ten landmark
// coordinates, and stdin is a 40 x 36 BGR picture. It prints the feature by both routes, then their
// cosine.
#undef NDEBUG
#include <onecu/face_identification.h>

#include <cassert>
#include <cstdio>
#include <cstdlib>
#include <stdexcept>
#include <vector>

int main(int /*argc*/, char** argv) {
  seeta::FacialLandmark points[5];
  for (int i = 0; i < 5; ++i) points[i] = {std::atof(argv[2 + 2 * i]), std::atof(argv[3 + 2 * i])};
  std::vector<uint8_t> pixels(40 * 36 * 3), cropped(256 * 256 * 3);
  assert(std::fread(pixels.data(), 1, pixels.size(), stdin) == pixels.size());
  const seeta::FaceInfo found{seeta::Rect{0, 0, 40, 36}, 0, 0, 0, 1};
  seeta::ImageData picture(found.bbox.width, found.bbox.height, 3), crop(256, 256, 3);
  picture.data = pixels.data();
  crop.data = cropped.data();

  seeta::FaceIdentification recognizer;
  float unused = 0;
  assert(recognizer.feature_size() == 0 && recognizer.CropFace(picture, points, crop) == 1);
  assert(recognizer.ExtractFeature(crop, &unused) == 0);
  try {
    recognizer.LoadModel("missing.bin");
    return 1;
  } catch (const std::runtime_error&) {
    assert(recognizer.LoadModel(argv[1]) == 1);
  }

  std::vector<float> direct(recognizer.feature_size()), from_crop(direct);
  assert(recognizer.CropFace(picture, points, crop) == 0);
  crop.width = recognizer.crop_width();
  crop.height = recognizer.crop_height();
  assert(recognizer.CropFace(picture, points, crop) == 1);
  assert(recognizer.ExtractFeature(crop, nullptr) == 0);
  const FaceFeatures global_name = from_crop.data();
  const seeta::FaceFeatures qualified_name = global_name;
  assert(recognizer.ExtractFeature(crop, qualified_name) == 1);
  assert(recognizer.ExtractFeatureWithCrop(picture, points, direct.data()) == 1);
  for (const std::vector<float>& feature : {direct, from_crop}) {
    for (const float value : feature) std::printf("%.9g ", value);
    std::printf("\n");
  }
  std::printf("%.9g\n", recognizer.CalcSimilarity(direct.data(), from_crop.data()));
}
