#include "programs/face/timing.h"

#include <algorithm>
#include <cstdio>

#include "cli/stopwatch.h"
#include "io/json_object.h"
#include "io/npy.h"
#include "io/output_file.h"
#include "programs/face/crops.h"
#include "programs/face/extractor.h"
#include "programs/face/picture.h"

namespace onecu {
namespace face {
namespace {

constexpr int kTimedRounds = 5;

// The median of the rounds, after one that warms up.
template <class Work>
double milliseconds_each(Device device, int64_t repeats, const Work& work) {
  std::vector<double> rounds;
  for (int round = 0; round <= kTimedRounds; ++round) {
    const Stopwatch clock;
    for (int64_t i = 0; i < repeats; ++i) work();
    synchronize(device);
    if (round > 0) rounds.push_back(1e3 * clock.seconds() / repeats);
  }
  std::sort(rounds.begin(), rounds.end());
  return rounds[kTimedRounds / 2];
}

void run_bench(const Arguments& arguments) {
  const int64_t repeats = arguments.integer_or("--repeats", 20, 1, 1000000);
  const std::string out = arguments.text_or("--out", "");
  if (arguments.has("--out")) {
    require(has_ending(out, ".npy"), out, ": --out must end in .npy");
    require_replaceable_by_npy(out);
  }
  const Faces faces = faces_from(arguments);
  Extractor extractor(arguments);
  ImageNetwork& network = extractor.network();
  const Device device = network.device();
  require(static_cast<int64_t>(faces.size()) <= network.batch_size(), "a batch has up to ",
          network.batch_size(), " faces here, not ", faces.size());
  const ByteTensor crops =
      read_crops(faces, network.channels(), network.image_size(), staging_for(device));
  const ByteTensor resident = crops.to(device);
  JsonObject report;
  report.add("device", device == Device::kCuda ? gpu_info().name : "cpu");
  report.add("faces", static_cast<double>(faces.size()));
  report.add("resident_ms", milliseconds_each(device, repeats, [&] { network.queue(resident); }));
  if (arguments.has("--out")) write_npy(out, network.queue(resident));
  report.add("from_host_ms", milliseconds_each(device, repeats, [&] { network.forward(crops); }));
  std::fputs(report.text().c_str(), stdout);
}

}  // namespace

Command bench_command() {
  return {"bench", "Times the faces as one batch, from crops to features, and prints JSON",
          " --model FILE FACES",
          with_model_flags({{"--repeats", "N", "batches in each of five rounds; default 20"},
                            {"--out", "FILE", "a .npy for the features of the timed work"}}),
          run_bench};
}

}  // namespace face
}  // namespace onecu
