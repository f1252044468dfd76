#include "cli/run_folder.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <utility>

#include "io/csv_writer.h"
#include "io/folders.h"
#include "io/hdf5_weights.h"
#include "io/input_file.h"
#include "io/write_weights.h"

namespace onecu {
namespace {

bool ends_with(const std::string& text, const std::string& end) {
  return text.size() >= end.size() && text.substr(text.size() - end.size()) == end;
}

// OutputFile's temporary name for one of a run's files.
bool is_half_written(const std::string& name) {
  const size_t digits = name.find_last_not_of("0123456789") + 1;
  const std::string stem = name.substr(0, digits);
  for (const char* end : {"checkpoint.h5.tmp", "weights.h5.tmp", "metrics.csv.tmp", ".txt.tmp",
                          "onecu_incomplete.tmp"}) {
    if (ends_with(stem, end)) return digits < name.size();
  }
  return false;
}

}  // namespace

RunFolder::RunFolder(std::string path, bool resuming) : path_(std::move(path)) {
  require(!path_.empty(), "--out needs a folder");
  require(!path_exists(path_) || is_folder(path_), path_, ": is not a folder");
  if (path_exists(checkpoint_path())) {
    require(resuming, path_, ": holds a run already; add --resume, or choose another --out");
    return;
  }
  // A run writes its checkpoint first, so these are somebody else's.
  if (!is_folder(path_)) return;
  for (const std::string& name : list_names(path_)) {
    require(name != "weights.h5" && name != "metrics.csv" && !ends_with(name, ".weight.txt"), path_,
            "/", name, ": would be overwritten; choose another --out");
  }
}

RunFolder::~RunFolder() {
  if (lock_ >= 0) close(lock_);
}

void RunFolder::claim() {
  make_folders(path_);
  lock_ = open(path_.c_str(), O_RDONLY);
  // Some network file systems have no locks, which is no reason to stop.
  const bool taken = flock(lock_, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
  require(!taken, path_, ": another run is writing there");
  require_writable(checkpoint_path());
  for (const std::string& name : list_names(path_)) {
    if (is_half_written(name)) std::remove(concat(path_, "/", name).c_str());
  }
}

ModelMetadata RunFolder::metadata() const {
  // An older onecu kept it in the weights only.
  for (const std::string& path : {checkpoint_path(), weights_path()}) {
    if (!path_exists(path)) break;
    ModelMetadata found =
        read_hdf5_metadata(Hdf5Object::open_file(path, "a file of onecu train"), path);
    if (!found.empty()) return found;
  }
  return {};
}

void RunFolder::write_metrics(const std::vector<EpochMetrics>& history) const {
  CsvWriter csv(path_ + "/metrics.csv");
  for (const char* title :
       {"epoch", "lr", "seconds", "loss", "accuracy", "test_loss", "test_accuracy"}) {
    csv.add_text(title);
  }
  csv.end_row();
  int64_t epoch = 0;
  for (const EpochMetrics& metrics : history) {
    csv.add_integer(++epoch);
    for (const auto column : kEpochColumns) {
      csv.add_text(std::isnan(metrics.*column) ? "" : concat(metrics.*column));
    }
    csv.end_row();
  }
  csv.commit();
}

void RunFolder::write_weights(const MemoryWeights& weights) const {
  write_hdf5_weights(weights_path(), weights);
  write_txt_weights(path_, weights);
}

}  // namespace onecu
