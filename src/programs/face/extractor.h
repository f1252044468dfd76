// A model file, run as the flags say.
#pragma once

#include <vector>

#include "cli/device_flag.h"
#include "models/face_network.h"
#include "programs/face/faces.h"

namespace onecu {
namespace face {

// `flags`, after the faces' and those that an Extractor reads.
std::vector<Flag> with_model_flags(const std::vector<Flag>& flags);

class Extractor {
 public:
  explicit Extractor(const Arguments& arguments);

  FaceNetwork& network() { return network_; }

  // [faces, feature size], on the host.
  Tensor features(const Faces& faces);

 private:
  FaceNetwork network_;
  bool device_is_known_;  // To the user.
};

}  // namespace face
}  // namespace onecu
