// Internal: JSON Lines, in which each line is an object and one of its keys holds a document.
#pragma once

#include <functional>
#include <string>

#include "kernels/types.h"
#include "nn/readers/text_cleaner.h"

namespace tacet::internal {

class JsonLines {
 public:
  /// `visit` gets each document that is not empty.
  JsonLines(std::string key, std::function<void(std::string)> visit)
      : key_(std::move(key)), visit_(std::move(visit)) {}

  /// Takes the file's bytes in any pieces. Whatever throws, `visit` included, is given its line's number.
  void add(std::string_view bytes, bool last);
  /// How many lines were skipped because their text is null.
  Index null_texts() const { return null_texts_; }

 private:
  void read_line(std::string_view line);

  std::string key_;
  std::function<void(std::string)> visit_;
  TextCleaner cleaner_{"save the file as UTF-8"};
  std::string unfinished_;  // the start of a line
  Index lines_read_ = 0, null_texts_ = 0;
};

}  // namespace tacet::internal
