#include "ops/search/gather.h"

#include "backends/cpu/search.h"
#include "backends/for_each.h"
#include "ops/fill.h"

#if ONECU_WITH_CUDA
#include "backends/cuda/search/scatter_rows.h"
#endif

namespace onecu {
namespace {

struct RowOfIndex {
  const int32_t* indices;
  CloudRows queries, source;
  int64_t count;
  int32_t* rows;

  ONECU_HOST_DEVICE void operator()(int64_t query, int64_t place) const {
    const int64_t cloud = queries.owner(query), entry = query * count + place;
    const int32_t index = indices[entry];
    const bool exists = index >= 0 && index < source.size(cloud);
    rows[entry] = exists ? static_cast<int32_t>(source.begin(cloud) + index) : -1;
  }
};

struct IndexAsFloat {
  const int32_t* indices;
  float* floats;

  ONECU_HOST_DEVICE void operator()(int64_t i) const { floats[i] = static_cast<float>(indices[i]); }
};

struct FloatAsIndex {
  const float* floats;
  int32_t* indices;

  ONECU_HOST_DEVICE void operator()(int64_t i) const {
    const bool is_index = floats[i] >= 0 && floats[i] < 16777216 && floats[i] == floorf(floats[i]);
    indices[i] = is_index ? static_cast<int32_t>(floats[i]) : -1;
  }
};

struct MappedRows {
  const float* x;
  const int32_t* rows;
  int64_t count, width;

  ONECU_HOST_DEVICE float at(int64_t entry, int64_t column) const {
    return rows[entry] >= 0 ? x[rows[entry] * width + column] : NAN;
  }
};

void require_matrix(const char* op, const Tensor& x, const RowMap& map, int64_t rows) {
  require_same_device(op, x, map.rows);
  require(x.rank() == 2 && x.size(0) == rows, op, ": ", x.shape(), " is not a matrix of ", rows,
          " rows");
}

void require_matrix(const char* op, const Tensor& x, const RowMap& map, const Shape& shape) {
  require_same_device(op, x, map.rows);
  require(x.shape() == shape, op, ": ", x.shape(), " is not ", shape);
}

MappedRows mapped_rows(const char* op, const Tensor& x, const RowMap& map) {
  require_matrix(op, x, map, map.source_rows);
  return {x.data(), map.rows.data(), map.count(), x.size(1)};
}

// y = activation(mapped rows + sign * addend), where `addend_rows` rows of y share one of addend.
struct RowMapping {
  MappedRows x;
  const float* weights;  // Null for a gather.
  const float* addend;   // May be null.
  int64_t addend_rows;
  float sign;
  Activation activation;
  float* y;
};

// Each call gives kColumns columns of a row, which it reads and writes as one vector.
template <int kColumns>
struct MappedColumns {
  struct alignas(4 * kColumns) Vector {
    float at[kColumns];
  };
  RowMapping args;

  ONECU_HOST_DEVICE void add(Vector& sum, float factor, const float* row, int64_t part) const {
    const Vector terms = reinterpret_cast<const Vector*>(row)[part];
    for (int i = 0; i < kColumns; ++i) sum.at[i] += factor * terms.at[i];
  }

  ONECU_HOST_DEVICE void operator()(int64_t row, int64_t part) const {
    const MappedRows& x = args.x;
    const int64_t terms = args.weights != nullptr ? x.count : 1;
    Vector sum{};
    for (int64_t entry = row * terms; entry < (row + 1) * terms; ++entry) {
      const float weight = args.weights != nullptr ? args.weights[entry] : 1;
      if (x.rows[entry] >= 0) {
        add(sum, weight, x.x + x.rows[entry] * x.width, part);
      } else {
        for (float& element : sum.at) element = NAN;
      }
    }
    if (args.addend != nullptr) {
      const int64_t own = args.addend_rows == 1 ? row : row / args.addend_rows;
      add(sum, args.sign, args.addend + own * x.width, part);
    }
    for (float& element : sum.at) element = activate(args.activation, element);
    reinterpret_cast<Vector*>(args.y + row * x.width)[part] = sum;
  }
};

void map_rows(const RowMapping& args, const Tensor& y) {
  const auto address = [](const float* data) { return reinterpret_cast<uintptr_t>(data); };
  if (y.size(1) % 4 == 0 &&
      (address(args.x.x) | address(args.addend) | address(args.y)) % 16 == 0) {
    for_each_cell(y.device(), y.size(0), y.size(1) / 4, MappedColumns<4>{args});
  } else {
    for_each_cell(y.device(), y.size(0), y.size(1), MappedColumns<1>{args});
  }
}

struct InterpolationWeightGradient {
  MappedRows x;
  const float* dy;
  float* gradient;

  ONECU_HOST_DEVICE void operator()(int64_t entry) const {
    const float* own = dy + entry / x.count * x.width;
    float sum = 0;
    for (int64_t column = 0; column < x.width; ++column) sum += own[column] * x.at(entry, column);
    gradient[entry] = sum;
  }
};

struct NormalizedWeights {
  const float* distances;
  InterpolationWeight form;
  int64_t count;
  float* weights;

  ONECU_HOST_DEVICE float weight(float squared) const {
    if (form == InterpolationWeight::kYanx27) return 1 / (squared + 1e-8F);
    if (form == InterpolationWeight::kPointnet2Ops) return 1 / (sqrtf(squared) + 1e-8F);
    return 1 / max_keeping_nan(squared, form == InterpolationWeight::kPyg ? 1e-16F : 1e-10F);
  }

  ONECU_HOST_DEVICE void operator()(int64_t query) const {
    const int64_t first = query * count;
    float sum = 0;
    for (int64_t i = first; i < first + count; ++i) sum += weight(distances[i]);
    for (int64_t i = first; i < first + count; ++i) weights[i] = weight(distances[i]) / sum;
  }
};

}  // namespace

RowMap::RowMap(const CloudIndices& indices, const CloudLayout& source)
    : rows(indices.values.shape(), indices.values.device()),
      queries(indices.layout),
      source_rows(source.rows()) {
  require(source.clouds() == queries.clouds(), "gather: there are ", source.clouds(),
          " clouds of rows and ", queries.clouds(), " of indices");
  const CloudRows& owners = queries.of("gather", rows);
  for_each_cell(rows.device(), rows.size(0), count(),
                RowOfIndex{indices.values.data(), owners, source.on("gather", rows.device()),
                           count(), rows.data()});
}

Tensor indices_to_floats(const IndexTensor& indices) {
  Tensor floats(indices.shape(), indices.device());
  for_each(floats.device(), floats.elements(), IndexAsFloat{indices.data(), floats.data()});
  return floats;
}

IndexTensor floats_to_indices(const Tensor& floats) {
  IndexTensor indices(floats.shape(), floats.device());
  for_each(floats.device(), floats.elements(), FloatAsIndex{floats.data(), indices.data()});
  return indices;
}

Tensor gather_rows(const Tensor& x, const RowMap& map, const Tensor& centres) {
  const MappedRows source = mapped_rows("gather", x, map);
  if (centres.defined()) require_matrix("gather", centres, map, {map.rows.size(0), source.width});
  Tensor y({map.rows.elements(), source.width}, x.device());
  map_rows({source, nullptr, centres.data(), map.count(), -1, Activation::kNone, y.data()}, y);
  return y;
}

Tensor interpolate_rows(const Tensor& x, const RowMap& map, const Tensor& weights) {
  const MappedRows source = mapped_rows("interpolate", x, map);
  require_matrix("interpolate", weights, map, map.rows.shape());
  Tensor y({map.rows.size(0), source.width}, x.device());
  map_rows({source, weights.data(), nullptr, 1, 1, Activation::kNone, y.data()}, y);
  return y;
}

Tensor mapped_rows_plus(const Tensor& x, const RowMap& map, const Tensor& weights,
                        const Tensor& addend, Activation activation) {
  const MappedRows source = mapped_rows("gather", x, map);
  if (weights.defined()) require_matrix("interpolate", weights, map, map.rows.shape());
  const Shape shape{weights.defined() ? map.rows.size(0) : map.rows.elements(), source.width};
  const bool is_one_row = addend.rank() == 1;
  require_matrix("gather", addend, map, is_one_row ? shape.removed(0) : shape);
  Tensor y = is_one_row ? Tensor(shape, x.device()) : addend;
  map_rows(
      {source, weights.data(), addend.data(), is_one_row ? shape[0] : 1, 1, activation, y.data()},
      y);
  return y;
}

Tensor scatter_rows(const Tensor& dy, const RowMap& map, const Tensor& weights) {
  const int64_t entries = map.rows.elements();
  if (weights.defined()) require_matrix("scatter", weights, map, map.rows.shape());
  if (entries > 0)
    require_matrix("scatter", dy, map, weights.defined() ? weights.size(0) : entries);
  Tensor dx({map.source_rows, dy.size(1)}, dy.device());
  const ScatterArgs args{
      dy.data(),   weights.data(), map.rows.data(), map.queries.of("scatter", map.rows),
      map.count(), dy.size(1),     dx.data()};
  if (dy.device() == Device::kCuda && entries > 0 && dx.elements() > 0) {
    ONECU_CUDA_ONLY(cuda::scatter_rows(args, entries, dx.size(0)));
    return dx;
  }
  fill(dx, 0);
  if (dy.device() == Device::kCpu) cpu::scatter_rows(args);
  return dx;
}

Tensor interpolate_backward_weights(const Tensor& x, const RowMap& map, const Tensor& dy) {
  const MappedRows source = mapped_rows("interpolate", x, map);
  require_matrix("interpolate", dy, map, {map.rows.size(0), source.width});
  Tensor gradient(map.rows.shape(), x.device());
  for_each(x.device(), gradient.elements(),
           InterpolationWeightGradient{source, dy.data(), gradient.data()});
  return gradient;
}

InterpolationWeight interpolation_weight_named(const std::string& name) {
  if (name == "yanx27") return InterpolationWeight::kYanx27;
  if (name == "pointnet2_ops") return InterpolationWeight::kPointnet2Ops;
  if (name == "tensorflow") return InterpolationWeight::kTensorflow;
  require(name == "pyg", "the interpolation is yanx27, pointnet2_ops, tensorflow or pyg, not ",
          name);
  return InterpolationWeight::kPyg;
}

Tensor interpolation_weights(const Tensor& squared_distances, InterpolationWeight form) {
  require(squared_distances.rank() == 2, "interpolation_weights: ", squared_distances.shape(),
          " is not [queries, neighbours]");
  Tensor weights(squared_distances.shape(), squared_distances.device());
  for_each(weights.device(), weights.size(0),
           NormalizedWeights{squared_distances.data(), form, weights.size(1), weights.data()});
  return weights;
}

}  // namespace onecu
