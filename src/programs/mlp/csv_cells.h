// A CSV file's cells as text, split by libcsv.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace onecu {

class CsvCells {
 public:
  struct Row {
    int64_t number;  // From 1, as a spreadsheet shows it.
    size_t first_cell;
    size_t cells;
    size_t filled;  // Up to the last cell that is not empty.
  };

  // Finds the separator, and leaves out empty rows and the titles above the table.
  explicit CsvCells(const std::string& path);

  char separator() const { return separator_; }
  const std::vector<Row>& rows() const { return rows_; }
  // Without the spaces around it. Past the row's end it is empty.
  const char* text(const Row& row, size_t column) const {
    return column < row.cells ? &text_[starts_[row.first_cell + column]] : "";
  }

 private:
  CsvCells() = default;

  // Returns false if a quoted cell is never closed.
  bool split(const char* bytes, size_t count, char separator);
  void add_cell(const char* bytes, size_t count);
  void end_row(int terminator);
  // The number of cells that most rows have, and how many have it.
  std::pair<size_t, size_t> usual_width() const;

  char separator_ = ',';
  std::string text_;  // Each cell, and a NUL.
  std::vector<uint32_t> starts_;
  std::vector<Row> rows_;
  Row open_row_{1, 0, 0, 0};
  int last_terminator_ = 0;
};

}  // namespace onecu
