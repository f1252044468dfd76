// A CSV file as named or numbered columns of numbers.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "cli/command.h"
#include "programs/mlp/csv_cells.h"

namespace onecu {

std::vector<Flag> with_table_flags(std::vector<Flag> flags);

// Columns count from 0 here, and from 1 in all that the user reads and writes.
class Table {
 public:
  // `arguments` may hold the table's flags.
  Table(std::string path, const Arguments& arguments);

  const std::string& path() const { return path_; }
  int64_t rows() const { return static_cast<int64_t>(cells_.rows().size() - first_row_); }
  int64_t row_number(int64_t row) const { return cells_.rows()[first_row_ + row].number; }
  size_t width() const { return width_; }

  // In lower case, with single spaces. It is empty if there is no header.
  const std::vector<std::string>& names() const { return names_; }
  // The column with this name, or else with this number.
  size_t find(const std::string& word) const;
  size_t find_name(const std::string& name) const;

  // [rows, columns]. Throws, naming the cell, unless each holds a number that float32 can hold.
  std::vector<double> numbers(const std::vector<size_t>& columns) const;

 private:
  bool starts_with_names() const;
  bool has_decimal_commas(const std::vector<size_t>& columns) const;
  [[noreturn]] void refuse(const CsvCells::Row& row, size_t column, const std::string& cause) const;

  std::string path_;
  CsvCells cells_;
  std::string decimal_;  // "point", "comma", or empty for whichever the cells show.
  size_t width_;
  size_t first_row_ = 0;
  std::vector<std::string> names_;
};

}  // namespace onecu
