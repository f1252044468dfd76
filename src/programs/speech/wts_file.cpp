#include "programs/speech/wts_file.h"

#include <algorithm>
#include <climits>
#include <cmath>
#include <cstdlib>
#include <cstring>

#include "io/input_file.h"
#include "io/output_file.h"
#include "programs/speech/words.h"

namespace onecu {
namespace {

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "records are copied as they lie");

constexpr int64_t kMaxWtsBytes = int64_t{8} << 30;
constexpr int32_t kLittleEndianFloats = 10;
constexpr int kWtsNotesVersion = 1;

struct MatRecordHead {
  int32_t type, rows, columns, imaginary, name_bytes;
};

// Reads the record at `place`, and moves that on. `rows` gets its row count.
std::vector<float> read_record(const std::string& bytes, size_t& place, int64_t& rows) {
  MatRecordHead head{};
  require(bytes.size() - place >= sizeof head, "is cut short at byte ", bytes.size());
  std::memcpy(&head, &bytes[place], sizeof head);
  require(head.type == kLittleEndianFloats && head.rows > 0 && head.columns > 0 &&
              head.imaginary == 0 && head.name_bytes >= 0,
          "is not a .wts file: there is no little-endian float matrix at byte ", place);
  const size_t start = place + sizeof head + head.name_bytes;
  const size_t count = static_cast<size_t>(head.rows) * head.columns;
  require(start <= bytes.size() && count <= (bytes.size() - start) / 4, "is cut short at byte ",
          bytes.size());
  std::vector<float> values(count);
  std::memcpy(values.data(), &bytes[start], 4 * count);
  require(std::all_of(values.begin(), values.end(), [](float x) { return std::isfinite(x); }),
          "the matrix at byte ", place, " has a NaN or an infinity");
  place = start + 4 * count;
  rows = head.rows;
  return values;
}

void write_record(OutputFile& file, const std::string& name, int64_t rows,
                  const std::vector<float>& values) {
  const MatRecordHead head{kLittleEndianFloats, static_cast<int32_t>(rows),
                           static_cast<int32_t>(values.size() / rows), 0,
                           static_cast<int32_t>(name.size() + 1)};
  file.write(&head, sizeof head);
  file.write(name.c_str(), name.size() + 1);
  file.write(values.data(), 4 * values.size());
}

std::string absolute_path(const std::string& path) {
  char resolved[PATH_MAX];
  return realpath(path.c_str(), resolved) != nullptr ? resolved : path;
}

std::string folder_of(const std::string& path) { return path.substr(0, path.rfind('/') + 1); }

}  // namespace

std::vector<BpLayer> read_wts(const std::string& path) {
  const std::string bytes = read_file(path, kMaxWtsBytes);
  std::vector<BpLayer> layers;
  try {
    require(!bytes.empty(), "is empty");
    for (size_t place = 0; place < bytes.size();) {
      int64_t outputs = 0;
      int64_t bias_rows = 0;
      layers.emplace_back();
      layers.back().weights = read_record(bytes, place, outputs);
      layers.back().biases = read_record(bytes, place, bias_rows);
      require(layers.back().outputs() == outputs, "layer ", layers.size(), " has ", outputs,
              " outputs and ", layers.back().outputs(), " biases");
    }
    widths_of(layers);
  } catch (const Error& error) {
    fail(path, ": ", error.what());
  }
  return layers;
}

void write_wts(const std::string& path, const std::vector<BpLayer>& layers) {
  OutputFile file(path);
  for (size_t i = 0; i < layers.size(); ++i) {
    write_record(file, concat("weights", i + 1, i + 2), layers[i].outputs(), layers[i].weights);
    write_record(file, concat("bias", i + 2), 1, layers[i].biases);
  }
  file.flush_to_disk();
  file.commit();
}

void require_replaceable_by_wts(const std::string& path) {
  require_replaceable(path, "a .wts file", "weights", sizeof(MatRecordHead));
}

std::string to_text(const MlpWidths& widths) {
  std::string text;
  for (const int64_t width : widths) text += concat(text.empty() ? "" : ",", width);
  return text;
}

WtsNotes read_wts_notes(const std::string& wts_path) {
  const std::string path = notes_path(wts_path);
  if (!path_exists(path)) return {};
  std::vector<std::string> words;
  for (const TextLine& line : read_lines(path)) {
    if (!line.text.empty()) words.push_back(line.text);
  }
  try {
    const Keys keys(words);
    require(keys.number("version", 1, INT_MAX) <= kWtsNotesVersion, "is from a newer onecu");
    const std::string norm_file = keys.text("norm_file");
    return {norm_file[0] == '/' ? norm_file : folder_of(wts_path) + norm_file,
            keys.number<int64_t>("targ_offset", 0, kMaxWidth),
            {keys.number("visible_omit", 0.0F, 1.0F), keys.number("hid_omit", 0.0F, 1.0F)},
            speech_target_named(keys.text("target"))};
  } catch (const Error& error) {
    fail(path, ": ", error.what());
  }
}

// A norm file in the weights' folder, or below it, is named from there, so that they can move.
void write_wts_notes(const std::string& wts_path, const WtsNotes& notes) {
  const std::string folder = absolute_path(folder_of(wts_path) + ".") + "/";
  std::string norm_file = absolute_path(notes.norm_file);
  if (norm_file.compare(0, folder.size(), folder) == 0) norm_file.erase(0, folder.size());
  OutputFile file(notes_path(wts_path));
  file.write(concat("version=", kWtsNotesVersion, "\nnorm_file=", norm_file,
                    "\ntarg_offset=", notes.target_offset, "\nvisible_omit=", notes.dropout.input,
                    "\nhid_omit=", notes.dropout.hidden, "\ntarget=", to_string(notes.target),
                    '\n'));
  file.commit();
}

}  // namespace onecu
