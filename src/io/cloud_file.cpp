#include "io/cloud_file.h"

#include <cmath>
#include <utility>

#include "core/trace.h"

namespace onecu {
namespace {

constexpr const char* kCloudLayouts =
    "an HDF5 file with a group for each cloud, which holds a dataset \"points\" [N, 3 or more] "
    "and, optionally, an integer attribute \"label\"";
constexpr int64_t kMaxCloudValues = int64_t{1} << 31;
constexpr double kMaxLabel = 1e15;

}  // namespace

CloudFile::CloudFile(std::string path)
    : path_(std::move(path)), file_(Hdf5Object::open_file(path_, kCloudLayouts)) {
  const TraceRange range("list clouds");
  std::vector<std::string> names;
  require(file_.list(names), path_, ": is damaged; expected ", kCloudLayouts);
  require(!names.empty(), path_, ": holds no clouds; expected ", kCloudLayouts);
  for (const std::string& name : names) add_group(name);
}

void CloudFile::add_group(const std::string& name) {
  const Hdf5Object group = file_.group(name);
  std::vector<int64_t> shape;
  require(group.dataset("points").numeric_shape(shape), path_, ": \"", name,
          "\" is not a group with numeric points; expected ", kCloudLayouts);
  const int64_t cloud = count();
  entries_.emplace_back();
  CloudEntry& entry = entries_.back();
  entry.name = name;

  if (!shape.empty() && shape[0] == 0) refuse(cloud, "has no points");
  if (shape.size() != 2 || shape[1] < 3) {
    refuse(cloud, concat("has points of another shape; expected ", kCloudLayouts));
  }
  if (shape[0] > kMaxCloudValues / shape[1]) {
    refuse(cloud, concat("has more than ", kMaxCloudValues, " values"));
  }
  if (cloud == 0) channels_ = shape[1];
  if (shape[1] != channels_) {
    refuse(cloud, concat("has ", shape[1], " channels, and those before it have ", channels_));
  }
  entry.points = shape[0];

  entry.has_label = H5Aexists(group.id(), "label") != 0;
  if (!entry.has_label) return;
  double label = 0;
  if (!group.attribute("label").read_number(label) || label != std::floor(label) ||
      std::abs(label) > kMaxLabel) {
    refuse(cloud, "has a label that is not one class number");
  }
  entry.label = static_cast<int64_t>(label);
}

std::vector<int64_t> CloudFile::offsets(int64_t first, int64_t count) const {
  std::vector<int64_t> result{0};
  for (int64_t i = 0; i < count; ++i) result.push_back(result.back() + entries_[first + i].points);
  return result;
}

void CloudFile::read_as(hid_t type, int64_t cloud, int64_t channels, void* values) const {
  const Hdf5Object points = file_.group(entries_[cloud].name).dataset("points");
  const hsize_t origin[] = {0, 0};
  const hsize_t sizes[] = {static_cast<hsize_t>(entries_[cloud].points),
                           static_cast<hsize_t>(channels)};
  const Hdf5Object source(H5Dget_space(points.id()));
  const Hdf5Object target(H5Screate_simple(2, sizes, nullptr));
  if (H5Sselect_hyperslab(source.id(), H5S_SELECT_SET, origin, nullptr, sizes, nullptr) < 0 ||
      H5Dread(points.id(), type, target.id(), source.id(), H5P_DEFAULT, values) < 0) {
    refuse(cloud, "is damaged, or compressed with a filter other than gzip");
  }
}

void CloudFile::read_points(int64_t cloud, int64_t channels, float* values) const {
  read_as(H5T_NATIVE_FLOAT, cloud, channels, values);
}

void CloudFile::read_points(int64_t cloud, int64_t channels, double* values) const {
  read_as(H5T_NATIVE_DOUBLE, cloud, channels, values);
}

Clouds CloudFile::read_all(int64_t channels, Memory memory) const {
  const TraceRange range("read clouds");
  const std::vector<int64_t> rows = offsets(0, count());
  const Tensor points({rows.back(), channels}, memory);
  for (int64_t cloud = 0; cloud < count(); ++cloud) {
    read_points(cloud, channels, points.data() + rows[cloud] * channels);
  }
  return {points, rows};
}

void CloudFile::refuse(int64_t cloud, const std::string& cause) const {
  fail(path_, ": cloud \"", entries_[cloud].name, "\" ", cause);
}

}  // namespace onecu
