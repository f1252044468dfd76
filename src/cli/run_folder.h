// The folder that a training run writes: its checkpoint, metrics and weights.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "core/checkpoint.h"
#include "training/trainer.h"

namespace onecu {

class RunFolder {
 public:
  // Throws if `path` holds another run's files and `resuming` is false. It writes nothing.
  RunFolder(std::string path, bool resuming);
  ~RunFolder();
  RunFolder(const RunFolder&) = delete;
  RunFolder& operator=(const RunFolder&) = delete;

  // Makes the folder, keeps other runs out of it, and clears what a killed one left half written.
  void claim();

  std::string checkpoint_path() const { return path_ + "/checkpoint.h5"; }
  std::string weights_path() const { return path_ + "/weights.h5"; }
  // What the run that is here already remembers, if there is one.
  ModelMetadata metadata() const;
  void write_metrics(const std::vector<EpochMetrics>& history) const;
  // As txt files, and as weights.h5.
  void write_weights(const MemoryWeights& weights) const;

 private:
  std::string path_;
  int lock_ = -1;
};

}  // namespace onecu
