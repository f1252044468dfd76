#include "cli/dump.h"

#include <algorithm>
#include <cstdio>
#include <limits>
#include <string>
#include <vector>

#include "cli/dump_target.h"
#include "cli/evaluation.h"
#include "io/folders.h"
#include "io/input_file.h"
#include "io/json_object.h"
#include "io/npy.h"
#include "io/output_file.h"
#include "ops/points/pruning_counter.h"

namespace onecu {
namespace {

struct DumpJob {
  const Arguments& arguments;
  const RunOptions& options;
  const DumpTarget& target;
};

// The manifest goes first and comes back last, so a folder that has one is whole. `source` names
// the input in errors.
void dump_case(const DumpJob& job, const std::string& name, const DumpInput& input,
               const std::string& source) {
  const std::string folder = job.arguments.text("--out") + "/" + name;
  const std::string manifest_path = folder + "/manifest.json";
  make_folders(folder);
  require_replaceable(manifest_path, "the manifest of a dump", [&] {
    return read_start(manifest_path, 4096).find("onecu-dump") != std::string::npos;
  });
  std::remove(manifest_path.c_str());

  std::vector<std::string> tensors;
  const auto write = [&](const std::string& tensor, const auto& value) {
    write_npy(concat(folder, "/", tensor, ".npy"), value);
    tensors.push_back(tensor);
  };
  PruningCounter counter;
  try {
    job.target.run(input, {Recorder(write), write});
  } catch (const Error& error) {
    fail(source, ": ", error.what());
  }

  JsonObject manifest;
  manifest.add("format", "onecu-dump")
      .add("version", 1)
      .add("target", job.arguments.text("--target"))
      .add("name", job.arguments.text("--name"))
      .add("device", to_string(job.options.device()))
      .add("path", job.target.path)
      .add("precision", to_string(job.target.precision))
      .add("kernel", job.target.kernel)
      .add("tensors", tensors);
  if (job.target.can_prune) {
    const double share = counter.share_left_out();  // Exactly 0 for the dense kernels.
    manifest.add("pruning", job.arguments.has("--prune") || share != 0 ? "ran" : "unused")
        .add("share_left_out", share);
  }
  OutputFile file(manifest_path);
  file.write(manifest.text());
  file.commit();
}

void dump_folders(const DumpJob& job, const std::string& root) {
  const std::vector<std::string> names = list_folders(root);
  require(!names.empty(), root, ": holds no cases; expected folders that each have an input.npy");
  job.options.note_fallback();
  for (const std::string& name : names) {
    const std::string folder = concat(root, "/", name);
    DumpInput input{read_npy<float>(folder + "/input.npy"), {}};
    const std::string offsets = folder + "/offsets.npy";
    if (path_exists(offsets)) {
      input.offsets = read_npy<int64_t>(offsets).to_vector();
    } else if (input.values.rank() > 0) {
      input.offsets = {0, input.values.size(0)};
    }
    const std::string categories = folder + "/categories.npy";
    if (path_exists(categories)) input.categories = read_npy<int64_t>(categories).to_vector();
    if (job.arguments.text("--target") == "training") {
      input.labels = read_npy<int64_t>(folder + "/labels.npy").to_vector();
    }
    const std::string gradient = folder + "/output.grad.npy";
    if (path_exists(gradient)) input.gradient = read_npy<float>(gradient);
    dump_case(job, name, input, folder);
  }
}

void dump_clouds(const DumpJob& job, const CloudFile& file, int64_t count) {
  const int64_t channels = job.target.channels;
  require_channels(file, channels);
  job.options.note_fallback();
  for (int64_t cloud = 0; cloud < std::min(count, file.count()); ++cloud) {
    const CloudEntry& entry = file.entries()[cloud];
    if (entry.name == "..") file.refuse(cloud, "cannot give its name to a folder");
    const DumpInput input{Tensor({entry.points, channels}, Memory::kHost), {0, entry.points}};
    file.read_points(cloud, channels, input.values.data());
    dump_case(job, entry.name, input, concat(file.path(), ": \"", entry.name, "\""));
  }
}

void run_dump(const Arguments& arguments) {
  constexpr int64_t kAll = std::numeric_limits<int32_t>::max();
  require(!arguments.text("--out").empty(), "--out needs a folder");
  const int64_t count = arguments.integer_or("--count", kAll, 1, kAll);
  const RunOptions options(arguments);
  const DumpTarget target = load_dump_target(arguments, options);
  require(target.can_prune || !arguments.has("--prune"),
          "--prune: nothing prunes here; that needs a model on the fused path, on "
          "tensor cores or the CPU");
  const DumpJob job{arguments, options, target};
  if (arguments.has("--data")) {
    arguments.forbid({"--input"}, "--data");
    dump_clouds(job, CloudFile(arguments.text("--data")), count);
  } else {
    arguments.forbid({"--count"}, "--input");
    dump_folders(job, arguments.text("--input"));
  }
}

}  // namespace

Command dump_command() {
  return {"dump", "Write every layer's output as .npy files, for beat.py.",
          " --target T --name NAME (--input IN | --data F.h5) --out OUT [FLAG...]",
          with_run_flags({
              {"--target", "model|layer|op|training", "the kind of thing to run"},
              {"--name", "NAME",
               "which one to run\n"
               "a model: pointnet, encoder, stn3d, stnkd, or a preset such as pointnet2_sem_seg\n"
               "a layer: linear, conv1d, batchnorm1d, conv2d, maxpool2d or batchnorm2d\n"
               "an op: max, argmax or transpose\n"
               "training: sgd, adam or adamw"},
              {"--weights", "W", "the weights of a model or a layer"},
              {"--prefix", "P", "the start of a layer's tensor names, such as feat.conv1"},
              {"--kernel-size", "H W...", "the window of maxpool2d, or of conv2d from txt weights"},
              {"--stride", "H W...",
               "the stride of conv2d (default: 1) or maxpool2d (default: its window)"},
              {"--padding", "H W...", "the padding of conv2d or maxpool2d (default: 0)"},
              {"--ceil-mode", "", "let maxpool2d's last window hang over the edge"},
              {"--input", "IN", "a folder of cases, each a folder with an input.npy"},
              {"--data", "F.h5", "for a model, in place of --input: each cloud is a case"},
              {"--count", "N", "use only the first N clouds of --data"},
              {"--prune", "", "run the pruned kernels even on small clouds"},
              {"--out", "OUT", "where to write a folder for each case"},
          }),
          run_dump};
}

}  // namespace onecu
