#include "io/seeta_stream.h"

#include <algorithm>

#include "core/scalar.h"
#include "io/input_file.h"

namespace onecu {
namespace {

constexpr int64_t kMostSeetaBytes = int64_t{4} << 30;
constexpr int32_t kLongestSeetaText = 4096;

}  // namespace

SeetaReader::SeetaReader(const std::string& path) : path_(path) {
  const std::string problem = why_unreadable(path);
  require(problem.empty(), path, ": ", problem);
  file_.open(path, std::ios::binary | std::ios::ate);
  size_ = file_.tellg();
  require(file_.seekg(0).good(), path, ": cannot be opened");
  require(size_ <= kMostSeetaBytes, path, ": has ", size_, " bytes; the limit is ",
          kMostSeetaBytes);
}

int32_t SeetaReader::integer() {
  int32_t value = 0;
  read(&value, sizeof value);
  return value;
}

float SeetaReader::real() {
  float value = 0;
  read(&value, sizeof value);
  return value;
}

std::string SeetaReader::text() {
  const int32_t length = integer();
  check(length >= 0 && length <= kLongestSeetaText, "is damaged: a name has length ", length);
  std::string value(length, '\0');
  read(&value[0], length);
  std::replace_if(
      value.begin(), value.end(), [](unsigned char c) { return c > '~'; }, '?');
  return value;
}

Tensor SeetaReader::blob() {
  Shape shape;
  double bytes = sizeof(float);
  for (int dim = 0; dim < 4; ++dim) {
    const int32_t size = integer();
    check(size > 0, "is damaged: a blob has a dimension of size ", size);
    shape = shape.inserted(dim, size);
    bytes *= size;
  }
  check(bytes <= static_cast<double>(size_ - position_), "is cut short or damaged: a blob of ",
        shape, " does not fit in the ", size_ - position_, " bytes left");
  Tensor tensor(shape, Device::kCpu);
  read(tensor.data(), static_cast<int64_t>(tensor.bytes()));
  check(std::all_of(tensor.data(), tensor.data() + tensor.elements(), is_finite), "a blob of ",
        shape, " holds a NaN or an infinity");
  return tensor;
}

void SeetaReader::require_end() const {
  check(position_ == size_, "has ", size_ - position_, " bytes too many");
}

void SeetaReader::read(void* to, int64_t bytes) {
  check(bytes <= size_ - position_, "is cut short");
  check(file_.read(static_cast<char*>(to), bytes).good(), "cannot be read");
  position_ += bytes;
}

void SeetaWriter::text(const std::string& value) {
  integer(static_cast<int32_t>(value.size()));
  file_.write(value);
}

void SeetaWriter::blob(const Tensor& tensor) {
  for (int dim = 0; dim < 4; ++dim) integer(static_cast<int32_t>(tensor.size(dim)));
  file_.write(tensor.to(Device::kCpu).data(), tensor.bytes());
}

Tensor read_seeta_features(const std::string& path) {
  SeetaReader reader(path);
  const Tensor blob = reader.blob();
  reader.require_end();
  return blob.reshape({blob.size(0), blob.shape().product(1, 4)});
}

void write_seeta_features(const std::string& path, const Tensor& features) {
  SeetaWriter writer(path);
  writer.blob(features.reshape({features.size(0), features.size(1), 1, 1}));
  writer.commit();
}

}  // namespace onecu
