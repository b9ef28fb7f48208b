// Internal: the memory that a tensor and its views share, and when it was written to.
//
// A backward pass is wrong if a tensor that an op saved was overwritten after the op. Closures save whatever
// they like, so the tape cannot list those tensors. It notices them instead as a closure reads them, in
// Tensor::data.
#pragma once

#include <map>
#include <memory>
#include <utility>

#include "kernels/types.h"

namespace tacet::internal {

/// The tape's clock ticks when an op is recorded, and when a closure starts. Returns the new time.
Index tick();

class Storage {
 public:
  /// The addresses of a first byte, and of the one after the last.
  using Bytes = std::pair<const char*, const char*>;

  Storage(std::shared_ptr<void> owner, Bytes bytes);

  const Bytes& bytes() const { return bytes_; }
  void mark_written(const Bytes& part);
  /// The quick test: whether a closure is running, and any part was written to since its op.
  bool may_be_stale() const;
  /// Whether any of `part` was written to between the running closure's op and its start.
  bool is_stale(const Bytes& part) const;

 private:
  std::shared_ptr<void> owner_;
  Bytes bytes_;
  Index birth_;
  Index last_write_ = 0;
  /// The time of each part's last write. Parameters share one storage, so a single time would not do.
  std::map<Bytes, Index> writes_;
};

/// While one lives, this thread runs the closure of the op that was recorded at this time.
class RunningClosure {
 public:
  explicit RunningClosure(Index op_time);
  ~RunningClosure();
  RunningClosure(const RunningClosure&) = delete;
  RunningClosure& operator=(const RunningClosure&) = delete;

 private:
  friend class Storage;

  Index op_time_;
  Index start_time_ = tick();
  const RunningClosure* outer_;
};

}  // namespace tacet::internal
