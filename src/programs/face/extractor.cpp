#include "programs/face/extractor.h"

#include <algorithm>
#include <utility>

#include "cli/default_device.h"
#include "cli/progress.h"
#include "convert/from_seeta.h"
#include "programs/face/crops.h"

namespace onecu {
namespace face {
namespace {

Precision precision_from(const Arguments& arguments) {
  return arguments.text_or("--precision", "fp32") == "fp16" ? Precision::kFp16 : Precision::kFp32;
}

}  // namespace

std::vector<Flag> model_flags() {
  return {{"--model", "FILE", "a SeetaFace .bin"},
          kCpuOrCudaFlag,
          {"--precision", "fp32|fp16", "default fp32; fp16 is for tensor cores"}};
}

std::vector<Flag> with_model_flags(const std::vector<Flag>& flags) {
  std::vector<Flag> all = model_flags();
  all.insert(all.end(), flags.begin(), flags.end());
  return with_face_flags(all);
}

Extractor::Extractor(const Arguments& arguments)
    : network_(from_seeta(read_seeta_model(arguments.text("--model")), flagged_device(arguments)),
               "features", precision_from(arguments), arguments.text("--model")),
      device_is_known_(arguments.has("--device")) {
  require(network_.channels() == 1 || network_.channels() == 3, arguments.text("--model"),
          ": takes ", network_.channels(), " channels, but pictures have 1 or 3");
}

Tensor Extractor::features(const Faces& faces) {
  const auto count = static_cast<int64_t>(faces.size());
  const int64_t channels = network_.channels();
  const Size2d size = network_.image_size();
  const Memory memory = staging_for(network_.device());
  Tensor result({count, network_.output_width()}, Device::kCpu);
  {
    ProgressLine progress(count, "faces");
    for (int64_t first = 0; first < count; first += network_.batch_size()) {
      const int64_t end = std::min(count, first + network_.batch_size());
      const Faces batch(faces.begin() + first, faces.begin() + end);
      result.slice(first, end - first)
          .copy_from(batch[0].has_landmarks
                         ? network_.forward(read_aligned(batch, channels, size, memory))
                         : network_.forward(read_crops(batch, channels, size, memory)));
      progress.update(end);
    }
  }
  if (!std::exchange(device_is_known_, true)) note_if_no_gpu();
  return result;
}

}  // namespace face
}  // namespace onecu
