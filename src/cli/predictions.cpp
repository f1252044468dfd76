#include "cli/predictions.h"

#include <algorithm>
#include <cinttypes>
#include <cstdio>
#include <map>
#include <set>
#include <utility>

#include "core/trace.h"
#include "io/csv_writer.h"
#include "runtime/classifier.h"

namespace onecu {
namespace {

// Clouds by (label, predicted class).
using Confusion = std::map<std::pair<int64_t, int64_t>, int64_t>;

std::string name_suffix(const std::vector<std::string>& class_names, int64_t index) {
  return class_names.empty() ? "" : "  " + class_names[index];
}

// Leaves out the classes that occur neither as a label nor as a prediction.
void print_confusion(const Confusion& confusion, const std::vector<std::string>& class_names) {
  std::set<int64_t> classes;
  int64_t largest = 0;
  for (const auto& cell : confusion) {
    classes.insert({cell.first.first, cell.first.second});
    largest = std::max({largest, cell.second, *classes.rbegin()});
  }
  const int width = static_cast<int>(std::to_string(largest).size()) + 2;
  std::printf("\nconfusion matrix (a row for each label, a column for each prediction)\n%*s",
              width + 2, "");
  for (const int64_t predicted : classes) std::printf("%*" PRId64, width, predicted);
  for (const int64_t label : classes) {
    std::printf("\n%*" PRId64 " |", width, label);
    for (const int64_t predicted : classes) {
      const auto cell = confusion.find({label, predicted});
      std::printf("%*" PRId64, width, cell == confusion.end() ? 0 : cell->second);
    }
    std::printf("%s", name_suffix(class_names, label).c_str());
  }
  std::printf("\n");
}

}  // namespace

void print_scores(const std::vector<CloudEntry>& entries, const Tensor& logp,
                  const std::vector<std::string>& class_names) {
  const int64_t classes = logp.size(1);
  Confusion confusion;
  std::map<int64_t, int64_t> clouds_by_prediction;
  int64_t labelled = 0;
  int64_t correct = 0;
  for (size_t cloud = 0; cloud < entries.size(); ++cloud) {
    const int64_t predicted = predicted_class(logp.data() + cloud * classes, classes);
    ++clouds_by_prediction[predicted];
    if (!entries[cloud].has_label) continue;
    ++confusion[{entries[cloud].label, predicted}];
    ++labelled;
    if (predicted == entries[cloud].label) ++correct;
  }
  if (labelled > 0) {
    std::printf("accuracy: %.4f (%" PRId64 " of %" PRId64 " labelled clouds)\n",
                static_cast<double>(correct) / labelled, correct, labelled);
    return print_confusion(confusion, class_names);
  }
  std::printf("\nno labels; clouds predicted for each class\n");
  for (const auto& row : clouds_by_prediction) {
    std::printf("%5" PRId64 " | %" PRId64 "%s\n", row.first, row.second,
                name_suffix(class_names, row.first).c_str());
  }
}

void write_predictions(const std::string& path, const std::vector<CloudEntry>& entries,
                       const Tensor& logp, const std::vector<std::string>& class_names) {
  const TraceRange range("write csv");
  const int64_t classes = logp.size(1);
  CsvWriter csv(path);
  for (const char* title : {"name", "label", "predicted"}) csv.add_text(title);
  for (int64_t i = 0; i < classes; ++i) csv.add_text(concat("logp", i));
  if (!class_names.empty()) csv.add_text("predicted_name");
  csv.end_row();
  const float* row = logp.data();
  for (const CloudEntry& entry : entries) {
    csv.add_text(entry.name);
    csv.add_text(entry.has_label ? std::to_string(entry.label) : "");
    const int predicted = predicted_class(row, classes);
    csv.add_integer(predicted);
    for (int64_t i = 0; i < classes; ++i) csv.add_float(*row++);
    if (!class_names.empty()) csv.add_text(class_names[predicted]);
    csv.end_row();
  }
  csv.commit();
}

}  // namespace onecu
