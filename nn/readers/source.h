// Internal: one file of data, read in layers: its bytes, what is inside them, and the documents in that.
#pragma once

#include <functional>

#include "nn/data/corpus.h"
#include "nn/readers/byte_stream.h"
#include "nn/readers/file_name.h"
#include "nn/readers/token_file.h"

namespace tacet::internal {

/// Gets text in pieces that a tokenizer can encode one by one.
using DocumentVisitor = std::function<void(std::string_view piece, bool starts_document)>;

class Source {
 public:
  /// An empty path is the built-in text. `as_bytes`: the tokenizer is "byte", so no text is converted.
  /// Among a folder's files, one that is empty is no mistake.
  Source(std::string path, DataFormat format, std::string text_key, bool as_bytes, bool may_be_empty);

  const std::string& path() const { return path_; }

  /// Takes a pipe's bytes into memory, so that it can be read more than once.
  void keep_if_pipe();

  /// For text and JSON Lines. Returns how many documents were null, and so skipped.
  Index read_documents(const Tokenizer& tokenizer, const DocumentVisitor& visit) const;
  /// For token ids.
  const std::shared_ptr<const TokenFile>& token_file() const { return token_file_; }

 private:
  ByteStream open() const;
  void open_token_file(std::optional<Index> id_bytes);
  /// Hands on each piece of the bytes, and then an empty one. What `take` throws is given the file's name.
  void read_pieces(const std::function<void(std::string_view bytes, bool last)>& take) const;
  void read_text(const Tokenizer& tokenizer, const DocumentVisitor& visit) const;
  Index read_json_lines(const DocumentVisitor& visit) const;

  std::string path_, text_key_;
  FileName name_;
  DataFormat format_;
  bool as_bytes_, may_be_empty_;
  std::shared_ptr<const std::string> kept_;
  std::shared_ptr<const TokenFile> token_file_;
};

}  // namespace tacet::internal
