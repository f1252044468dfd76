// BPtrain's key=value words.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "programs/speech/corpus.h"
#include "training/bp_training.h"

namespace onecu {

struct BpSettings {
  // Checks all that can be checked without opening a file.
  explicit BpSettings(const std::vector<std::string>& words);

  std::string fea_file, targ_file, norm_file, outwts_file;
  std::string initwts_file, log_file, checkpoint_file;  // May be empty.
  std::string steps_folder;                             // Or empty.
  double save_seconds;
  SentenceRange train_range;
  bool cross_validates;
  SentenceRange cv_range{};
  MlpWidths widths;
  int64_t fea_dim, context, target_offset, chunk_samples;
  BpTraining training;
  int64_t seed;
  float weight_min, weight_max, bias_min, bias_max;
  int gpus;  // -1 for whatever there is.
  std::vector<std::string> ignored_keys;
};

extern const char* const kBpKeysHelp;

}  // namespace onecu
