#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "kernels/types.h"

namespace tacet {

namespace internal {
class TokenFile;
}

/// A long run of token ids, at 1, 2 or 4 bytes each, or in mapped files. A cheap handle: copies and parts
/// share memory.
class TokenSequence {
 public:
  TokenSequence() = default;
  TokenSequence(const std::vector<std::int32_t>& ids, Index vocabulary);

  Index size() const { return size_; }
  bool empty() const { return size_ == 0; }
  std::int32_t operator[](Index place) const;
  /// Copies `count` ids out. Throws if they are not all there, or if a file's is beyond the vocabulary.
  void copy(Index first, Index count, std::int32_t* to) const;
  std::vector<std::int32_t> ids(Index first, Index count) const;
  TokenSequence part(Index first, Index count) const;

  /// A hash of the ids. Of many millions in token files, it covers each file's size and a sample.
  std::uint64_t fingerprint() const;
  bool has_token_files() const;

  /// The same ids, marked to be read document by document. Each `end_of_text` also starts one.
  TokenSequence separated(std::optional<std::int32_t> end_of_text) const;
  bool is_separated() const { return is_separated_; }
  /// For each of those tokens, how many documents have started since the first of them.
  void number_documents(Index first, Index count, std::int32_t* to) const;
  /// The places, other than 0, that `start_document` has named.
  std::vector<Index> document_starts() const;

  /// These three build a sequence, which no other handle may share yet. Places must not go down.
  void append(const std::vector<std::int32_t>& ids);
  void append(std::shared_ptr<const internal::TokenFile> file);
  void start_document(Index place);

 private:
  struct Block;
  struct Store;

  Store& store();
  void require_range(Index first, Index count) const;
  /// Calls `visit(block, place in it, count)` for each block that holds some of these ids.
  template <class Visit>
  void for_each_block(Index first, Index count, Visit visit) const;

  std::shared_ptr<Store> store_;
  Index vocabulary_ = Index{1} << 31, first_ = 0, size_ = 0;
  bool is_separated_ = false;
  std::optional<std::int32_t> end_of_text_;
};

}  // namespace tacet
