// Internal: one file of data, read in layers: its bytes, what is inside them, and the documents in that.
#pragma once

#include <functional>

#include "nn/data/corpus.h"
#include "nn/data/readers/byte_stream.h"
#include "nn/data/readers/file_name.h"
#include "nn/data/readers/token_file.h"
#include "nn/data/readers/warnings.h"

namespace tacet::internal {

/// Gets text in pieces that a tokenizer can encode one by one.
using DocumentVisitor = std::function<void(std::string_view piece, bool starts_document)>;

class Source {
 public:
  enum class Format { text, json_lines, token_ids };

  /// An empty path is the built-in text. `as_bytes`: the tokenizer is "byte", for which any file is a text.
  /// `warnings` must outlive this object.
  Source(std::string path, const DataRequest& request, bool as_bytes, Warnings& warnings);

  const std::string& path() const { return path_; }
  Format format() const { return format_; }
  /// Whether the first reader makes the same of it.
  bool is_plain_file() const;

  /// Among a folder's files, an empty one is no mistake.
  void allow_empty() { may_be_empty_ = true; }
  /// Takes a pipe's bytes into memory, so that it can be read more than once.
  void keep_if_pipe();

  /// For text and JSON Lines.
  void read_documents(const Tokenizer& tokenizer, const DocumentVisitor& visit) const;
  /// For token ids.
  const std::shared_ptr<const TokenFile>& token_file() const { return token_file_; }

 private:
  std::unique_ptr<ByteStream> open() const;
  void open_token_file();
  void inspect_start(std::string_view bytes) const;
  void warn_of_markup(std::string_view text) const;
  /// Hands on each piece of the bytes, and then an empty one. What `take` throws is given the file's name.
  void read_pieces(const std::function<void(std::string_view bytes, bool last)>& take) const;
  void read_text(const Tokenizer& tokenizer, const DocumentVisitor& visit) const;
  void read_json_lines(const DocumentVisitor& visit) const;

  std::string path_, text_key_;
  FileName name_;
  Format format_ = Format::text;
  bool first_reader_, as_bytes_, may_be_empty_ = false;
  Warnings* warnings_;
  std::shared_ptr<const std::string> kept_;
  std::shared_ptr<const TokenFile> token_file_;
};

}  // namespace tacet::internal
