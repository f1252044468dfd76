#pragma once

#include <algorithm>
#include <cstdint>
#include <iomanip>
#include <limits>
#include <string>

#include "core/error.h"
#include "io/input_file.h"
#include "io/output_file.h"

namespace onecu {

// Writes a CSV file cell by cell. It appears on commit().
class CsvWriter {
 public:
  explicit CsvWriter(const std::string& path) : file_(path) {}

  // Text that a spreadsheet would run as a formula gets an apostrophe in front.
  void add_text(std::string text) {
    if (text.find_first_of("=+-@\t\r") == 0) text.insert(0, "'");
    const bool needs_quotes = text.find_first_of(",;\"\t\r\n") != std::string::npos;
    add_cell(needs_quotes ? concat(std::quoted(text, '"', '"')) : text);
  }
  void add_integer(int64_t value) { add_cell(std::to_string(value)); }
  // With enough digits to be read back exactly.
  void add_float(float value) {
    add_cell(concat(std::setprecision(std::numeric_limits<float>::max_digits10), value));
  }

  void end_row() {
    file_.write("\n");
    separator_ = "";
  }
  void commit() { file_.commit(); }

 private:
  void add_cell(const std::string& cell) {
    file_.write(separator_ + cell);
    separator_ = ",";
  }

  OutputFile file_;
  const char* separator_ = "";
};

// Throws unless a table of predictions whose header starts with `titles` may go to `path`. Besides
// such a table it may replace a .csv file of one line, which has no rows to lose.
inline void require_replaceable_by_predictions(const std::string& path, const std::string& titles) {
  require_replaceable(path, "a table of predictions", [&] {
    constexpr size_t kLongestLine = 4096;
    const std::string start = read_start(path, kLongestLine);
    const size_t line_end = std::min(start.find_first_of("\r\n"), start.size());
    const bool is_one_line = start.size() < kLongestLine &&
                             start.find_first_not_of("\r\n", line_end) == std::string::npos;
    return (start.substr(0, line_end) + ",").compare(0, titles.size() + 1, titles + ",") == 0 ||
           (is_one_line && path.substr(path.rfind('.') + 1) == "csv");
  });
}

}  // namespace onecu
