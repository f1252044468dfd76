#include "io/seeta_layer.h"

#include <algorithm>
#include <set>
#include <utility>
#include <vector>

namespace onecu {
namespace {

enum SeetaTag : int32_t { kSeetaInteger = 1, kSeetaReal = 2, kSeetaText = 3 };

constexpr size_t kMostSeetaParameters = 1024;

struct SeetaLayerFormat {
  SeetaOp op;
  const char* type;
  const char *variant_key, *variant;  // The text parameter that tells a type's ops apart, or null.
  int inputs, blobs;
  std::vector<std::pair<const char*, int32_t SeetaLayer::*>> integers;
  std::vector<std::pair<const char*, float SeetaLayer::*>> reals;
};

const std::vector<SeetaLayerFormat>& seeta_layer_formats() {
  using L = SeetaLayer;
  // clang-format off
  static const std::vector<SeetaLayerFormat> formats{
      {SeetaOp::kConv, "Conv", nullptr, nullptr, 1, 1, {{"stride", &L::stride}}, {}},
      {SeetaOp::kInnerProduct, "InnerProduct", nullptr, nullptr, 1, 1, {}, {}},
      {SeetaOp::kPad, "Pad", nullptr, nullptr, 1, 0, {{"pad", &L::pad}}, {}},
      {SeetaOp::kMaxPool, "MaxPooling", nullptr, nullptr, 1, 0,
       {{"kernel_size", &L::window}, {"stride", &L::stride}}, {}},
      {SeetaOp::kBias, "BiasAdder", nullptr, nullptr, 1, 1, {}, {}},
      {SeetaOp::kNorm, "Bn", nullptr, nullptr, 1, 3, {}, {{"epsilon", &L::epsilon}}},
      {SeetaOp::kAdd, "Eltwise", "eltwise_op", "BAIS_ADDER", 1, 1, {}, {}},  // Spelt so in the files.
      {SeetaOp::kScale, "Eltwise", "eltwise_op", "SCALE", 1, 0, {}, {{"scale", &L::scale}}},
      {SeetaOp::kClamp, "Eltwise", "eltwise_op", "CLOSE", 1, 0, {},
       {{"lower", &L::lower}, {"upper", &L::upper}}},
      {SeetaOp::kLinearWarp, "SpatialTransform", "type", "linear", 2, 0,
       {{"new_height", &L::height}, {"new_width", &L::width}}, {}},
      {SeetaOp::kBicubicWarp, "SpatialTransform", "type", "bicubic", 2, 0,
       {{"new_height", &L::height}, {"new_width", &L::width}}, {}}};
  // clang-format on
  return formats;
}

const SeetaLayerFormat& seeta_format_of(const SeetaReader& reader, const std::string& type,
                                        const SeetaParameters& parameters) {
  const std::vector<SeetaLayerFormat>& formats = seeta_layer_formats();
  std::string variant;
  const auto found = std::find_if(formats.begin(), formats.end(), [&](const SeetaLayerFormat& f) {
    if (type != f.type || f.variant == nullptr) return type == f.type;
    variant = required_parameter(reader, type, parameters.texts, f.variant_key);
    return variant == f.variant;
  });
  reader.check(found != formats.end(), "has a layer of unknown type \"", type,
               variant.empty() ? "" : " ", variant, "\"");
  return *found;
}

}  // namespace

SeetaParameters::SeetaParameters(SeetaReader& reader) {
  std::set<std::string> keys;
  for (std::string key = reader.text(); key != "end"; key = reader.text()) {
    reader.check(keys.insert(key).second, "parameter \"", key, "\" is given twice");
    reader.check(keys.size() <= kMostSeetaParameters, "a layer has too many parameters");
    const int32_t tag = reader.integer();
    if (tag == kSeetaInteger) {
      integers[key] = reader.integer();
    } else if (tag == kSeetaReal) {
      reals[key] = reader.real();
    } else {
      reader.check(tag == kSeetaText, "is damaged: a parameter has the unknown tag ", tag);
      texts[key] = reader.text();
    }
  }
}

void SeetaParameters::write(SeetaWriter& writer) const {
  const auto write_all = [&](const auto& values, SeetaTag tag, auto write_value) {
    for (const auto& entry : values) {
      writer.text(entry.first);
      writer.integer(tag);
      (writer.*write_value)(entry.second);
    }
  };
  write_all(integers, kSeetaInteger, &SeetaWriter::integer);
  write_all(reals, kSeetaReal, &SeetaWriter::real);
  write_all(texts, kSeetaText, &SeetaWriter::text);
  writer.text("end");
}

SeetaLayer read_seeta_layer(SeetaReader& reader, const std::string& type) {
  SeetaParameters parameters(reader);
  const SeetaLayerFormat& format = seeta_format_of(reader, type, parameters);
  SeetaLayer layer;
  layer.op = format.op;
  layer.inputs.resize(format.inputs);
  for (const auto& key : format.integers) {
    layer.*key.second = required_parameter(reader, type, parameters.integers, key.first);
  }
  for (const auto& key : format.reals) {
    layer.*key.second = required_parameter(reader, type, parameters.reals, key.first);
  }
  layer.takes_bytes = format.inputs == 2 && parameters.integers["is_mat_data"] != 0;
  for (int i = 0; i < format.blobs; ++i) layer.blobs.push_back(reader.blob());
  return layer;
}

void write_seeta_layer(SeetaWriter& writer, const SeetaLayer& layer) {
  const std::vector<SeetaLayerFormat>& formats = seeta_layer_formats();
  const SeetaLayerFormat& format = *std::find_if(
      formats.begin(), formats.end(), [&](const SeetaLayerFormat& f) { return f.op == layer.op; });
  SeetaParameters parameters;
  for (const auto& key : format.integers) parameters.integers[key.first] = layer.*key.second;
  for (const auto& key : format.reals) parameters.reals[key.first] = layer.*key.second;
  if (format.variant != nullptr) parameters.texts[format.variant_key] = format.variant;
  if (layer.takes_bytes) parameters.integers["is_mat_data"] = 1;
  writer.text(format.type);
  parameters.write(writer);
  for (const Tensor& blob : layer.blobs) writer.blob(blob);
}

}  // namespace onecu
