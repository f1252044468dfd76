// .wts weights: a MATLAB level-4 file with a matrix and a bias for each layer. It does not say how
// to run them, so a small text file beside it does.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "programs/speech/target.h"
#include "training/bp_training.h"

namespace onecu {

std::vector<BpLayer> read_wts(const std::string& path);
void write_wts(const std::string& path, const std::vector<BpLayer>& layers);
// Throws unless write_wts may write to `path`; see require_replaceable.
void require_replaceable_by_wts(const std::string& path);

// As layersizes= has them.
std::string to_text(const MlpWidths& widths);

struct WtsNotes {
  std::string norm_file;
  int64_t target_offset = -1;  // -1 for the window's middle.
  MlpDropout dropout;
  SpeechTarget target = SpeechTarget::kPlain;
};

inline std::string notes_path(const std::string& wts_path) { return wts_path + ".txt"; }

// The defaults if there is no such file.
WtsNotes read_wts_notes(const std::string& wts_path);
void write_wts_notes(const std::string& wts_path, const WtsNotes& notes);

}  // namespace onecu
