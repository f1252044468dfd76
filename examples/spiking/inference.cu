// A submission in the form of the course's 2025 template: main is given, and scnn_inference is the
// student's. docs/extending.md explains it. To get the one file to hand in:
//
//   bash merge.sh examples/spiking/inference.cu submission.cu --arch sm_70
#include <cuda_runtime.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <iterator>
#include <string>
#include <vector>

#include "graph/executor.h"
#include "programs/spiking/lenet.h"
#include "programs/spiking/rules.h"

std::vector<int> scnn_inference(const std::vector<std::vector<float>>& images, float* conv1_weight,
                                float* conv1_bias, float* conv2_weight, float* conv2_bias,
                                float* fc1_weight, float* fc1_bias, float* fc2_weight,
                                float* fc2_bias, float* fc3_weight, float* fc3_bias) {
  using namespace onecu;
  MemoryWeights weights;
  const auto take = [&](const char* name, const float* on_gpu, size_t count) {
    std::vector<float>& values = weights.tensors[name].values;
    values.resize(count);
    copy_bytes_async(values.data(), Memory::kHost, on_gpu, Memory::kCuda, count * sizeof(float));
  };
  take("conv1.weight", conv1_weight, 6 * 5 * 5);
  take("conv1.bias", conv1_bias, 6);
  take("conv2.weight", conv2_weight, 16 * 6 * 5 * 5);
  take("conv2.bias", conv2_bias, 16);
  take("fc1.weight", fc1_weight, 120 * 256);
  take("fc1.bias", fc1_bias, 120);
  take("fc2.weight", fc2_weight, 84 * 120);
  take("fc2.bias", fc2_bias, 84);
  take("fc3.weight", fc3_weight, 10 * 84);
  take("fc3.bias", fc3_bias, 10);
  synchronize(Device::kCuda);
  const Executor executor(Plan(spiking_lenet(Scope(weights), Device::kCuda), {"scores"},
                               Mode::kInference, Target::of(Device::kCuda), spiking_rules()));

  // Nothing in this loop waits for the GPU, so the host gathers one batch while the last one runs.
  constexpr int64_t kBatch = 500;
  const int64_t count = images.size();
  const Tensor scores({count, 10}, Device::kCuda);
  std::vector<float> pixels;
  for (int64_t first = 0; first < count; first += kBatch) {
    const int64_t size = std::min(kBatch, count - first);
    pixels.clear();
    for (int64_t i = first; i < first + size; ++i) {
      pixels.insert(pixels.end(), images[i].begin(), images[i].end());
    }
    executor.run_into(Tensor::from_vector(pixels, {size, 1, 28, 28}, Device::kCuda),
                      scores.slice(first, size));
  }

  const std::vector<float> all = scores.to_vector();
  std::vector<int> classes;
  for (auto row = all.begin(); row != all.end(); row += 10) {
    classes.push_back(std::max_element(row, row + 10) - row);
  }
  return classes;
}

// The rest stands for the part of the template that may not be changed.

void stop_unless(bool condition, const std::string& cause) {
  if (condition) return;
  std::fprintf(stderr, "%s\n", cause.c_str());
  std::exit(1);
}

// The bytes that follow the header of an IDX file.
std::vector<unsigned char> read_idx(const std::string& path, size_t header_bytes) {
  std::ifstream file(path, std::ios::binary);
  const std::vector<unsigned char> bytes{std::istreambuf_iterator<char>(file), {}};
  stop_unless(bytes.size() > header_bytes && bytes[2] == 8, path + ": is not an IDX file of bytes");
  return {bytes.begin() + header_bytes, bytes.end()};
}

float* read_to_gpu(const std::string& path, size_t count) {
  std::ifstream file(path);
  const std::vector<float> values{std::istream_iterator<float>(file), {}};
  stop_unless(values.size() == count, path + ": needs " + std::to_string(count) + " numbers");
  float* on_gpu = nullptr;
  const cudaError_t status = cudaMalloc(&on_gpu, count * sizeof(float));
  stop_unless(status == cudaSuccess, std::string("CUDA: ") + cudaGetErrorString(status));
  cudaMemcpy(on_gpu, values.data(), count * sizeof(float), cudaMemcpyHostToDevice);
  return on_gpu;
}

int main(int argc, char** argv) {
  stop_unless(argc == 3, "needs the folder of txt weights, and the folder of t10k-*-ubyte files");
  const std::string weights = argv[1], data = argv[2];
  const auto bytes = read_idx(data + "/t10k-images-idx3-ubyte", 16);
  const auto labels = read_idx(data + "/t10k-labels-idx1-ubyte", 8);
  stop_unless(bytes.size() == labels.size() * 784, data + ": needs a 28 x 28 image for each label");
  std::vector<std::vector<float>> images(labels.size());
  for (size_t i = 0; i < bytes.size(); ++i)
    images[i / 784].push_back((bytes[i] / 255.0F - 0.5F) / 0.5F);

  std::vector<float*> p;
  const char* const layers[] = {"conv1", "conv2", "fc1", "fc2", "fc3"};
  const size_t inputs[] = {25, 150, 256, 120, 84}, outputs[] = {6, 16, 120, 84, 10};
  for (int i = 0; i < 5; ++i) {
    p.push_back(read_to_gpu(weights + "/" + layers[i] + ".weight.txt", outputs[i] * inputs[i]));
    p.push_back(read_to_gpu(weights + "/" + layers[i] + ".bias.txt", outputs[i]));
  }

  const auto start = std::chrono::steady_clock::now();
  const std::vector<int> classes =
      scnn_inference(images, p[0], p[1], p[2], p[3], p[4], p[5], p[6], p[7], p[8], p[9]);
  cudaDeviceSynchronize();
  const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - start;

  double right = 0;
  for (size_t i = 0; i < labels.size(); ++i) right += classes[i] == labels[i];
  std::printf("%.4f:%.4f\n", seconds.count(), right / labels.size());
}
