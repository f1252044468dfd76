#include "io/course_clouds.h"

#include <cmath>
#include <utility>

#include "io/hdf5_object.h"

namespace onecu {

CourseClouds::CourseClouds(std::string file_path, int64_t channels, int64_t classes, Memory memory)
    : path(std::move(file_path)) {
  constexpr int64_t kMaxPoints = int64_t{1} << 28;
  const char* const layout =
      "the course's HDF5 file, in which each cloud is a group with a dataset \"points\" and an "
      "attribute \"label\" (merge.sh test without options reads other layouts too)";
  const Hdf5Object file = Hdf5Object::open_file(path, layout);
  require(file.list(group_names) && !group_names.empty(), path, ": holds no clouds; expected ",
          layout);
  // The names that onecu pack keeps may give the labels or the channels another meaning.
  require(!file.attribute("metadata") && !file.attribute("fields"), path,
          ": names its own classes or fields; expected ", layout);

  const auto count = static_cast<int64_t>(group_names.size());
  std::vector<int64_t> offsets{0};
  for (int64_t cloud = 0; cloud < count; ++cloud) {
    const Hdf5Object group = file.group(group_names[cloud]);
    std::vector<int64_t> shape;
    if (!group.dataset("points").numeric_shape(shape)) {
      refuse(cloud, concat("is not a group with numeric points; expected ", layout));
    }
    if (shape.size() != 2 || shape[0] == 0 || shape[0] > kMaxPoints || shape[1] != channels) {
      refuse(cloud,
             concat("does not have 1 to ", kMaxPoints, " points of ", channels, " channels"));
    }
    double label = 0;
    if (!group.attribute("label").read_number(label)) refuse(cloud, "has no label");
    if (label != std::floor(label) || label < 0 || label >= static_cast<double>(classes)) {
      refuse(cloud,
             concat("has label ", label, ", outside the model's classes 0 to ", classes - 1));
    }
    labels.push_back(static_cast<int64_t>(label));
    offsets.push_back(offsets.back() + shape[0]);
  }

  const Tensor points({offsets.back(), channels}, memory);
  for (int64_t cloud = 0; cloud < count; ++cloud) {
    const Hdf5Object stored = file.group(group_names[cloud]).dataset("points");
    float* const first = points.data() + offsets[cloud] * channels;
    if (H5Dread(stored.id(), H5T_NATIVE_FLOAT, H5S_ALL, H5S_ALL, H5P_DEFAULT, first) < 0) {
      refuse(cloud, "is damaged, or compressed with a filter other than gzip");
    }
  }
  clouds = Clouds(points, offsets);
}

}  // namespace onecu
