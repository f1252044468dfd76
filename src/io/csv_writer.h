#pragma once

#include <cstdint>
#include <iomanip>
#include <limits>
#include <string>

#include "core/error.h"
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

}  // namespace onecu
