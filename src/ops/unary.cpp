#include "ops/unary.h"

#include "ops/map.h"

namespace onecu {
namespace {

struct Exp {
  ONECU_HOST_DEVICE float operator()(float x) const { return expf(x); }
};

struct Log {
  ONECU_HOST_DEVICE float operator()(float x) const { return logf(x); }
};

struct Square {
  ONECU_HOST_DEVICE float operator()(float x) const { return x * x; }
};

struct Scale {
  float factor;
  ONECU_HOST_DEVICE float operator()(float x) const { return x * factor; }
};

}  // namespace

Tensor exp(const Tensor& x) { return mapped(x, Exp{}); }
Tensor log(const Tensor& x) { return mapped(x, Log{}); }

void exp_(const Tensor& x) { map_in_place(x, Exp{}); }
void log_(const Tensor& x) { map_in_place(x, Log{}); }
void square_(const Tensor& x) { map_in_place(x, Square{}); }
void scale_(const Tensor& x, float factor) { map_in_place(x, Scale{factor}); }

}  // namespace onecu
