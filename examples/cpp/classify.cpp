// Usage: classify WEIGHTS CLOUD.xyz...
// Each file holds the numbers of one cloud, with white space between them.
#include <onecu/onecu.h>

#include <algorithm>
#include <cstdio>
#include <fstream>
#include <set>
#include <stdexcept>
#include <string>
#include <vector>

namespace {

void classify(const std::string& weights, const std::vector<std::string>& files) {
  const onecu::Model model(weights);

  std::vector<float> points;
  std::vector<int64_t> offsets{0};
  for (const std::string& path : files) {
    std::ifstream file(path);
    for (float value = 0; file >> value;) points.push_back(value);
    if (!file.eof() || points.size() % model.channels() != 0) {
      throw std::runtime_error(path + ": is not a file of points");
    }
    offsets.push_back(points.size() / model.channels());
  }

  onecu::CloudBatch batch;
  batch.points = points.data();
  batch.offsets = offsets.data();
  batch.count = files.size();
  batch.channels = model.channels();

  std::vector<float> logp(batch.count * model.classes());
  std::vector<int32_t> critical(batch.count * model.feature_width());
  model.predict(batch, logp.data());
  model.critical_points(batch, critical.data());

  for (int64_t i = 0; i < batch.count; ++i) {
    const float* row = &logp[i * model.classes()];
    const float* best = std::max_element(row, row + model.classes());
    const int32_t* indices = &critical[i * model.feature_width()];
    std::printf("%s: class %td, log-probability %.6f, %zu critical points\n", files[i].c_str(),
                best - row, *best,
                std::set<int32_t>(indices, indices + model.feature_width()).size());
  }
}

}  // namespace

int main(int argc, char** argv) {
  try {
    if (argc < 3) throw std::runtime_error("usage: classify WEIGHTS CLOUD.xyz...");
    classify(argv[1], {argv + 2, argv + argc});
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
