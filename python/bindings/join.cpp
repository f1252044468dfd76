#include "join.h"

#include "api/model_options.h"
#include "arrays.h"
#include "runtime/join_clouds.h"

namespace onecu {
namespace {

// Pinned memory cannot be paged out, so a larger batch gets ordinary memory.
constexpr int64_t kMostPinnedValues = int64_t{1} << 28;

using HostRows = nb::ndarray<nb::ro, nb::ndim<2>, nb::c_contig, nb::device::cpu>;

// Returns the joined points and the clouds' sizes, or None unless every cloud is plain.
nb::object join(const nb::sequence& clouds, int64_t channels, bool takes_doubles, int gpu) {
  std::vector<HostRows> arrays;
  std::vector<CloudInMemory> parts;
  std::vector<int64_t> sizes;
  int64_t values = 0;
  for (const nb::handle cloud : clouds) {
    HostRows array;
    if (!nb::try_cast(cloud, array, false)) return nb::none();
    const bool is_double = takes_doubles && array.dtype() == nb::dtype<double>();
    const bool is_aligned = reinterpret_cast<uintptr_t>(array.data()) % array.itemsize() == 0;
    if (!(is_double || array.dtype() == nb::dtype<float>()) || !is_aligned ||
        static_cast<int64_t>(array.shape(1)) != channels) {
      return nb::none();
    }
    sizes.push_back(static_cast<int64_t>(array.shape(0)));
    values += sizes.back() * channels;
    parts.push_back({array.data(), sizes.back(), is_double});
    arrays.push_back(std::move(array));
  }
  auto points = std::make_unique<Tensor>();
  {
    const nb::gil_scoped_release unlocked;
    const bool pinned = gpu >= 0 && values <= kMostPinnedValues;
    const GpuScope card(pinned, gpu);
    *points = join_clouds(parts, channels, pinned ? Memory::kPinned : Memory::kHost);
  }
  float* const data = points->data();
  const size_t shape[] = {static_cast<size_t>(points->size(0)), static_cast<size_t>(channels)};
  return nb::make_tuple(nb::ndarray<nb::numpy, float>(data, 2, shape, keep(std::move(points))),
                        sizes);
}

}  // namespace

void bind_join(nb::module_& module) { module.def("join", &join); }

}  // namespace onecu
