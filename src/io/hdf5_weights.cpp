#include "io/hdf5_weights.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "core/trace.h"

namespace onecu {
namespace {

constexpr const char* kWeightsFormat = "onecu-weights";
constexpr int kWeightsVersion = 2;
constexpr const char* kWeightsLayouts =
    "a folder of NAME.txt files, or an HDF5 file with the attribute format=\"onecu-weights\" "
    "(python -m reference.weights converts others)";
constexpr int64_t kMaxWeightValues = int64_t{1} << 28;

}  // namespace

StoredTensor read_hdf5_tensor(const Hdf5Object& file, const std::string& name,
                              const std::string& subject) {
  const Hdf5Object dataset = file.dataset(name);
  StoredTensor tensor;
  require(dataset.numeric_shape(tensor.shape), subject, " is not an array of numbers");
  double count = 1;  // Cannot overflow.
  for (const int64_t size : tensor.shape) count *= size;
  require(count <= kMaxWeightValues, subject, " has more than ", kMaxWeightValues, " values");
  if (count == 0) return tensor;

  std::vector<float>& values = tensor.values;
  values.resize(static_cast<size_t>(count));
  require(H5Dread(dataset.id(), H5T_NATIVE_FLOAT, H5S_ALL, H5S_ALL, H5P_DEFAULT, &values[0]) >= 0,
          subject, " is damaged, or compressed with a filter other than gzip");
  return tensor;
}

ModelMetadata read_hdf5_metadata(const Hdf5Object& file, const std::string& path) {
  const Hdf5Object stored = file.attribute("metadata");
  if (!stored) return {};
  std::string text;
  require(stored.read_text(text), path, ": the attribute \"metadata\" is not a string");
  return ModelMetadata::from_text(text, path);
}

Hdf5Weights::Hdf5Weights(std::string path)
    : path_(std::move(path)), file_(Hdf5Object::open_file(path_, kWeightsLayouts)) {
  std::string format;
  const bool is_ours = file_.attribute("format").read_text(format) && format == kWeightsFormat;
  require(is_ours, path_, ": is in another layout; expected ", kWeightsLayouts);
  double version = 0;
  require(file_.attribute("version").read_number(version), path_, ": has no version number");
  require(version == 1 || version == kWeightsVersion, path_, ": has weights of version ", version,
          ", and this onecu reads versions 1 and ", kWeightsVersion,
          version > kWeightsVersion ? "; use a newer onecu" : "");
}

bool Hdf5Weights::contains(const std::string& name) const {
  return H5Lexists(file_.id(), name.c_str(), H5P_DEFAULT) > 0;
}

std::vector<std::string> Hdf5Weights::names() const {
  std::vector<std::string> found;
  require(file_.list(found), path_, ": is damaged");
  return found;
}

ModelMetadata Hdf5Weights::metadata() const { return read_hdf5_metadata(file_, path_); }

StoredTensor Hdf5Weights::read(const std::string& name) const {
  const TraceRange range("read weights");
  const std::string subject = concat(path_, ": tensor ", name);
  require(contains(name), subject, " is missing");
  StoredTensor tensor = read_hdf5_tensor(file_, name, subject);
  const std::vector<float>& values = tensor.values;
  const auto bad =
      std::find_if(values.begin(), values.end(), [](float x) { return !std::isfinite(x); });
  require(bad == values.end(), subject, ": value ", bad - values.begin(),
          " is not a finite float32");
  return tensor;
}

}  // namespace onecu
