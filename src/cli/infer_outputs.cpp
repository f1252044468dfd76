#include "cli/infer_outputs.h"

#include <strings.h>

#include <algorithm>
#include <cinttypes>
#include <cstdio>
#include <memory>
#include <string>
#include <vector>

#include "cli/evaluation.h"
#include "cli/job.h"
#include "io/csv_writer.h"
#include "io/hdf5_writer.h"
#include "io/npy.h"
#include "io/slab_reader.h"
#include "layers/stored_tensor.h"

namespace onecu {
namespace {

constexpr const char* kOutputsFormat = "onecu-outputs";

// The samples of a run, and the model's outputs for all of them.
struct RawOutputs {
  std::vector<std::string> names;
  std::vector<int64_t> offsets;  // Of each cloud's first point, and of the end.
  std::vector<Tensor> tensors;

  int64_t first_row(const RowSpace& rows, int64_t sample) const {
    return rows.count(offsets[sample], sample);
  }
};

bool names_hdf5(const std::string& path) {
  const std::string suffix = path.substr(std::min(path.rfind('.'), path.size()));
  return strcasecmp(suffix.c_str(), ".h5") == 0 || strcasecmp(suffix.c_str(), ".hdf5") == 0;
}

std::vector<Tensor> read_sample_inputs(const Arguments& arguments, const ModelRunner& model,
                                       const CloudFile* file) {
  const std::vector<Shape> rows = model.input_rows();
  const auto paths =
      arguments.has("--input") ? arguments.texts("--input") : std::vector<std::string>();
  require(paths.size() == rows.size(), arguments.text("--weights"), ": the model takes ",
          rows.size(), " inputs with a row for each sample, and --input names ", paths.size(),
          " files");
  std::vector<Tensor> inputs;
  int64_t samples = file != nullptr ? file->count() : -1;
  for (size_t i = 0; i < rows.size(); ++i) {
    const Tensor values = read_npy<float>(paths[i]);
    if (samples < 0) samples = values.rank() > 0 ? values.size(0) : 1;
    const Shape shape = rows[i].inserted(0, samples);
    require(
        values.shape() == shape || (rows[i].elements() == 1 && values.shape() == Shape{samples}),
        paths[i], ": has shape ", values.shape(), ", and the model takes ", shape);
    inputs.push_back(values.reshape(shape));
  }
  return inputs;
}

RawOutputs room_for_outputs(const ModelRunner& model, const CloudFile* file, int64_t samples) {
  RawOutputs result;
  result.offsets = file != nullptr ? file->offsets(0, samples) : std::vector<int64_t>(samples + 1);
  for (int64_t i = 0; i < samples; ++i) {
    result.names.push_back(file != nullptr ? file->entries()[i].name : std::to_string(i));
  }
  for (const ModelRunner::Output& output : model.outputs()) {
    result.tensors.emplace_back(output.type.shape(result.first_row(output.type.rows, samples)),
                                Device::kCpu);
  }
  return result;
}

// `batch` starts at sample `first`, and lacks its per-sample inputs.
void run_samples(const ModelRunner& model, Inputs batch, int64_t first,
                 const std::vector<Tensor>& inputs, const RawOutputs& result) {
  for (const Tensor& input : inputs)
    batch.per_sample.emplace_back(input.slice(first, batch.samples));
  std::vector<Tensor> places;
  for (size_t i = 0; i < result.tensors.size(); ++i) {
    places.push_back(result.tensors[i].slice(result.first_row(model.outputs()[i].type.rows, first),
                                             model.output_shape(i, batch)[0]));
  }
  model.run(batch, places);
}

void write_first_output_as_csv(const std::string& path, const ModelRunner& model,
                               const RawOutputs& result) {
  const ValueType& type = model.outputs()[0].type;
  CsvWriter csv(path);
  csv.add_text("name");
  if (!type.per_sample()) csv.add_text("row");
  for (int64_t i = 0; i < type.width(); ++i) csv.add_text(concat("output", i));
  csv.end_row();
  const float* value = result.tensors[0].data();
  for (int64_t sample = 0; sample < static_cast<int64_t>(result.names.size()); ++sample) {
    const int64_t rows =
        result.first_row(type.rows, sample + 1) - result.first_row(type.rows, sample);
    for (int64_t row = 0; row < rows; ++row) {
      csv.add_text(result.names[sample]);
      if (!type.per_sample()) csv.add_integer(row);
      for (int64_t i = 0; i < type.width(); ++i) csv.add_float(*value++);
      csv.end_row();
    }
  }
  csv.commit();
}

void write_outputs_as_hdf5(const std::string& path, const ModelRunner& model,
                           const RawOutputs& result) {
  Hdf5Writer file(path, kOutputsFormat, 1);
  for (size_t i = 0; i < result.tensors.size(); ++i) {
    file.add_dataset(model.outputs()[i].name, to_stored(result.tensors[i]));
  }
  std::string names;
  for (const std::string& name : result.names) names += name + "\n";
  file.add_attribute("names", names);
  file.commit();
}

}  // namespace

void require_replaceable_by_outputs(const std::string& path) {
  if (!names_hdf5(path)) return require_replaceable_by_predictions(path, "name");
  require_replaceable(path, "a file of outputs", [&] {
    std::string format;
    return Hdf5Object::open_file(path, "").attribute("format").read_text(format) &&
           format == kOutputsFormat;
  });
}

void infer_outputs(const Arguments& arguments, const ModelRunner& model) {
  const char* context = "a model that is no classifier of clouds";
  arguments.forbid({"--points", "--seed", "--batch"}, context);
  require(current_job().count() == 1, context, " runs on one rank");
  const NetworkInfo& info = model.info();
  std::unique_ptr<CloudFile> file;
  if (info.channels > 0) {
    file = std::make_unique<CloudFile>(arguments.texts("--data"));
    require_fields(*file, info.metadata);
    require_channels(*file, info.channels);
  } else {
    arguments.forbid({"--data", "--normalize"}, "a model that takes no points; use --input");
  }
  const std::vector<Tensor> inputs = read_sample_inputs(arguments, model, file.get());
  const int64_t samples = file ? file->count() : inputs[0].size(0);
  const RawOutputs result = room_for_outputs(model, file.get(), samples);

  const Stopwatch clock;
  if (file) {
    const bool normalizes = info.metadata.normalize || arguments.has("--normalize");
    SlabReader reader(*file, info.channels,
                      normalizes ? CoordinateFrame::kUnitSphere : CoordinateFrame::kAsStored,
                      staging_for(info.device));
    while (!reader.done()) {
      const int64_t first = reader.position();
      const Clouds slab = reader.next();
      naming_clouds(*file, first, [&] { run_samples(model, slab, first, inputs, result); });
    }
  } else {
    run_samples(model, Inputs({}, samples), 0, inputs, result);
  }
  const double seconds = clock.seconds();

  const std::string out = arguments.text_or("--out", "");
  if (!out.empty())
    (names_hdf5(out) ? write_outputs_as_hdf5 : write_first_output_as_csv)(out, model, result);
  std::printf("samples: %" PRId64 "\ndevice: %s\nprecision: %s\ntime: %.4f s, with reading\n",
              samples, to_string(info.device), to_string(info.precision), seconds);
  for (size_t i = 0; i < result.tensors.size(); ++i) {
    const bool is_written = !out.empty() && (i == 0 || names_hdf5(out));
    std::printf("%s%s\n",
                concat("output ", model.outputs()[i].name, ": ", result.tensors[i].shape()).c_str(),
                is_written ? "" : ", not written; --out F.h5 gets every output");
  }
}

}  // namespace onecu
