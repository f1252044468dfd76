#pragma once

#include <cstdint>
#include <string>

#include "core/error.h"

namespace onecu {

// A fault of one cloud. what() calls it by its index; a caller that knows its name uses the parts.
class CloudError : public Error {
 public:
  CloudError(int64_t cloud, const std::string& cause)
      : Error(concat("cloud ", cloud, " ", cause)), cloud_(cloud), cause_(cause) {}

  int64_t cloud() const { return cloud_; }
  const std::string& cause() const { return cause_; }  // Such as "has no points".

 private:
  int64_t cloud_;
  std::string cause_;
};

}  // namespace onecu
