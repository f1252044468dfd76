// A model file, run as the flags say.
#pragma once

#include <vector>

#include "cli/device_flag.h"
#include "programs/face/faces.h"
#include "runtime/image_network.h"

namespace onecu {
namespace face {

// Those that an Extractor reads.
std::vector<Flag> model_flags();
// `flags`, after the faces' and those.
std::vector<Flag> with_model_flags(const std::vector<Flag>& flags);

class Extractor {
 public:
  explicit Extractor(const Arguments& arguments);

  ImageNetwork& network() { return network_; }

  // [faces, feature size], on the host.
  Tensor features(const Faces& faces);

 private:
  ImageNetwork network_;
  bool device_is_known_;  // To the user.
};

}  // namespace face
}  // namespace onecu
