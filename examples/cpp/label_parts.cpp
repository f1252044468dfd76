// Usage: label_parts WEIGHTS CLOUD.xyz CATEGORY
// Prints each point's likeliest part and its log-probability, for a model that takes a category.
#include <onecu/onecu.h>

#include <algorithm>
#include <cstdio>
#include <fstream>
#include <iterator>
#include <stdexcept>
#include <string>
#include <vector>

namespace {

void label_parts(const std::string& weights, const std::string& path, int category) {
  const onecu::Model model(weights);
  const std::vector<std::vector<int64_t>> inputs = model.input_shapes();
  if (inputs.size() != 1 || category < 0 || category >= inputs[0][0]) {
    throw std::runtime_error(weights + ": has no category " + std::to_string(category));
  }
  std::vector<float> one_hot(inputs[0][0]);
  one_hot[category] = 1;

  std::ifstream file(path);
  const std::vector<float> points{std::istream_iterator<float>(file), {}};
  if (!file.eof() || points.size() % model.channels() != 0) {
    throw std::runtime_error(path + ": is not a file of points");
  }
  const int64_t count = static_cast<int64_t>(points.size()) / model.channels();
  const int64_t offsets[] = {0, count};

  onecu::CloudBatch batch;
  batch.points = points.data();
  batch.offsets = offsets;
  batch.count = 1;
  batch.channels = model.channels();

  std::vector<float> logp(count * model.classes());
  model.run(batch, {one_hot.data()}, {logp.data()});

  for (int64_t point = 0; point < count; ++point) {
    const float* row = &logp[point * model.classes()];
    const float* best = std::max_element(row, row + model.classes());
    std::printf("%td %.9g\n", best - row, *best);
  }
}

}  // namespace

int main(int argc, char** argv) {
  try {
    if (argc != 4) throw std::runtime_error("usage: label_parts WEIGHTS CLOUD.xyz CATEGORY");
    label_parts(argv[1], argv[2], std::stoi(argv[3]));
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
