// The kernels of onecu.ops. Each fills its `out`, which Python allocates beside the inputs.
#include "search_ops.h"

#include "api/model_options.h"
#include "arrays.h"
#include "ops/search/gather.h"
#include "ops/search/search.h"

namespace onecu {
namespace {

// [clouds, rows, channels] without sizes, or [rows, channels] with each cloud's.
using Batch = std::pair<AnyArray, std::vector<int64_t>>;
using Out = nb::ndarray<nb::c_contig>;

// Holds the card and the stream of one call, and lets other Python threads run.
class SearchCall {
 public:
  SearchCall(const Out& out, uintptr_t stream)
      : out_(out),
        memory_(memory_of(out.device_type(), out.device_id(), out.device_id())),
        card_(memory_ == Memory::kCuda, out.device_id()),
        // NOLINTNEXTLINE(performance-no-int-to-ptr): frameworks give their streams as integers.
        stream_(reinterpret_cast<StreamHandle>(stream)) {
    if (memory_ == Memory::kCuda) require_usable(Device::kCuda);
  }

  template <class T>
  TensorOf<T> rows(const AnyArray& array) const {
    require(array.dtype() == nb::dtype<T>() && (array.ndim() == 2 || array.ndim() == 3),
            "an array has the wrong type or number of dimensions");
    require(array.device_type() == out_.device_type() && array.device_id() == out_.device_id(),
            "the arrays are not all on one device");
    return borrow_rows<T>(array, out_.device_id());
  }

  template <class T>
  CloudMatrixOf<T> matrix(const Batch& batch) const {
    const TensorOf<T> values = rows<T>(batch.first);
    if (batch.first.ndim() == 3) {
      return {values, CloudLayout(static_cast<int64_t>(batch.first.shape(0)),
                                  static_cast<int64_t>(batch.first.shape(1)))};
    }
    const Tensor no_channels = Tensor::borrow(nullptr, {values.size(0), 0}, memory_);
    return {values, CloudLayout(Clouds(no_channels, offsets_of(batch.first, batch.second)))};
  }

  RowMap map(const Batch& x, const Batch& indices) const {
    return {matrix<int32_t>(indices), matrix<float>(x).layout};
  }

  template <class T>
  void give(const TensorOf<T>& result) const {
    require(out_.dtype() == nb::dtype<T>() && out_.nbytes() == result.bytes(),
            "the output does not have the result's type and size");
    TensorOf<T>::borrow(static_cast<T*>(out_.data()), result.shape(), memory_)
        .copy_from_async(result);
  }

 private:
  const nb::gil_scoped_release unlocked_;
  const Out& out_;
  Memory memory_;
  GpuScope card_;
  StreamScope stream_;
};

}  // namespace

void bind_search_ops(nb::module_& module) {
  using B = const Batch&;
  using Optional = const std::optional<AnyArray>&;
  using namespace nb::literals;
  module.def("farthest_points", [](const Out& out, uintptr_t stream, B xyz, int64_t count) {
    const SearchCall call(out, stream);
    call.give(farthest_points(call.matrix<float>(xyz), count).values);
  });
  module.def("ball_query", [](const Out& out, uintptr_t stream, B xyz, B centres, double radius,
                              int64_t count) {
    const SearchCall call(out, stream);
    call.give(
        ball_query(call.matrix<float>(xyz), call.matrix<float>(centres), radius, count).values);
  });
  module.def(
      "nearest_neighbours", [](const Out& out, uintptr_t stream, B xyz, B queries, int64_t count) {
        const SearchCall call(out, stream);
        call.give(
            nearest_neighbours(call.matrix<float>(xyz), call.matrix<float>(queries), count).values);
      });
  module.def("neighbour_distances",
             [](const Out& out, uintptr_t stream, B xyz, B queries, const AnyArray& nearest) {
               const SearchCall call(out, stream);
               call.give(neighbour_distances(call.matrix<float>(xyz), call.matrix<float>(queries),
                                             call.rows<int32_t>(nearest)));
             });
  module.def("interpolation_weights", [](const Out& out, uintptr_t stream,
                                         const AnyArray& distances, const std::string& form) {
    const SearchCall call(out, stream);
    call.give(interpolation_weights(call.rows<float>(distances), interpolation_weight_named(form)));
  });
  module.def("gather", [](const Out& out, uintptr_t stream, B x, B indices) {
    const SearchCall call(out, stream);
    call.give(gather_rows(call.rows<float>(x.first), call.map(x, indices)));
  });
  module.def("interpolate",
             [](const Out& out, uintptr_t stream, B x, B indices, const AnyArray& weights) {
               const SearchCall call(out, stream);
               call.give(interpolate_rows(call.rows<float>(x.first), call.map(x, indices),
                                          call.rows<float>(weights)));
             });
  // `x` gives only its layout.
  module.def(
      "scatter",
      [](const Out& out, uintptr_t stream, B x, B indices, const AnyArray& dy, Optional weights) {
        const SearchCall call(out, stream);
        call.give(scatter_rows(call.rows<float>(dy), call.map(x, indices),
                               weights ? call.rows<float>(*weights) : Tensor()));
      },
      "out"_a, "stream"_a, "x"_a, "indices"_a, "dy"_a, "weights"_a.none());
  module.def("interpolate_backward_weights",
             [](const Out& out, uintptr_t stream, B x, B indices, const AnyArray& dy) {
               const SearchCall call(out, stream);
               call.give(interpolate_backward_weights(call.rows<float>(x.first),
                                                      call.map(x, indices), call.rows<float>(dy)));
             });
}

}  // namespace onecu
