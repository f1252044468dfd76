#include "layers/parameters.h"

#include <algorithm>

namespace onecu {

int64_t common_length(const Weights& weights, const std::vector<std::string>& names) {
  std::vector<int64_t> lengths;
  lengths.reserve(names.size());
  for (const std::string& name : names) {
    lengths.push_back(static_cast<int64_t>(weights.read(name).values.size()));
  }
  const auto votes = [&](int64_t length) {
    return std::count(lengths.begin(), lengths.end(), length);
  };
  const auto winner = std::max_element(lengths.begin(), lengths.end(),
                                       [&](int64_t a, int64_t b) { return votes(a) < votes(b); });
  require(*winner >= 1 && *winner <= kMaxWidth, weights.origin(), ": tensor ",
          names[winner - lengths.begin()], " has ", *winner, " values, expected 1 to ", kMaxWidth);
  return *winner;
}

Tensor to_parameter(const StoredTensor& stored, const Weights& weights, const std::string& name,
                    const Shape& shape, Device device) {
  require(static_cast<int64_t>(stored.values.size()) == shape.elements(), weights.origin(),
          ": tensor ", name, " has ", stored.values.size(), " values, expected ", shape.elements(),
          " for shape ", shape);
  if (stored.shape.size() > 1) {
    require(stored.shape[0] == shape[0], weights.origin(), ": tensor ", name, " has ",
            stored.shape[0], " rows, expected shape ", shape, "; is it transposed?");
  }
  return Tensor::from_vector(stored.values, shape, device);
}

}  // namespace onecu
