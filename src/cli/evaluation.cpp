#include "cli/evaluation.h"

#include "cli/console.h"
#include "core/trace.h"
#include "io/slab_reader.h"

namespace onecu {

void require_channels(const CloudFile& file, int64_t model_channels) {
  // More columns than this are likelier to be points stored as [3, N] than attributes.
  constexpr int64_t kMaxColumns = 16;
  if (file.channels() == model_channels || (model_channels == 6 && file.has_normals())) return;
  require(model_channels == 3 && file.channels() <= kMaxColumns, file.path(), ": model needs ",
          model_channels, " channels, data has ", file.channels());
  print_note(concat(file.path(), ": using xyz, the first 3 of its ", file.channels(), " channels"));
}

void require_fields(const CloudFile& file, const ModelMetadata& model) {
  require(fields_agree(file.fields(), model.fields), file.path(), ": its fields are ",
          join_fields(file.fields()), ", and the model's are ", join_fields(model.fields),
          "; onecu pack --fields chooses them");
}

void require_fit(const CloudFile& file, const NetworkInfo& model) {
  const std::vector<std::string>& names = model.metadata.class_names;
  require(
      names.empty() || file.class_names().empty() || names == file.class_names(), file.path(),
      ": its classes are not the model's; the Python package's onecu predict matches them by name");
  for (int64_t cloud = 0; cloud < file.count(); ++cloud) {
    const CloudEntry& entry = file.entries()[cloud];
    if (entry.has_label && (entry.label < 0 || entry.label >= model.classes)) {
      file.refuse(cloud, concat("has label ", entry.label, ", outside the model's classes 0 to ",
                                model.classes - 1));
    }
  }
  require_fields(file, model.metadata);
  require_channels(file, model.channels);
}

Clouds read_for_model(const CloudFile& file, const NetworkInfo& model) {
  const Memory memory = staging_for(model.device);
  if (!model.metadata.normalize) return file.read_all(model.channels, memory);
  const std::vector<int64_t> offsets = file.offsets(0, file.count());
  const Tensor points({offsets.back(), model.channels}, memory);
  SlabReader reader(file, model.channels, CoordinateFrame::kUnitSphere, Memory::kHost);
  while (!reader.done()) {
    const int64_t first_row = offsets[reader.position()];
    const Clouds slab = reader.next();
    points.slice(first_row, slab.rows()).copy_from(slab.points());
  }
  return {points, offsets};
}

GradedRun run_graded(Classifier& classifier, Device device, const Clouds& clouds,
                     const std::vector<CloudEntry>& entries) {
  synchronize_all(device);
  const TraceRange range("graded region");
  const Stopwatch clock;
  const Tensor logp = classifier.predict(clouds);
  const int64_t classes = logp.size(1);
  int64_t correct = 0;
  const float* row = logp.data();
  for (const CloudEntry& entry : entries) {
    if (entry.has_label && predicted_class(row, classes) == entry.label) ++correct;
    row += classes;
  }
  synchronize_all(device);
  return {clock.seconds(), correct};
}

}  // namespace onecu
