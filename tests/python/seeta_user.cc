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
  seeta::ImageData picture(40, 36, 3), crop(256, 256, 3);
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
  assert(recognizer.ExtractFeature(crop, from_crop.data()) == 1);
  assert(recognizer.ExtractFeatureWithCrop(picture, points, direct.data()) == 1);
  for (const std::vector<float>& feature : {direct, from_crop}) {
    for (const float value : feature) std::printf("%.9g ", value);
    std::printf("\n");
  }
  std::printf("%.9g\n", recognizer.CalcSimilarity(direct.data(), from_crop.data()));
}
