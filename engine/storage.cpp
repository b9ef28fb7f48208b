#include "engine/storage.h"

#include <algorithm>
#include <atomic>

namespace tacet::internal {
namespace {

std::atomic<Index> tape_time = 0;
thread_local const RunningClosure* running_closure = nullptr;

}  // namespace

Index tick() { return ++tape_time; }

Storage::Storage(std::shared_ptr<void> owner, Bytes bytes)
    : owner_(std::move(owner)), bytes_(std::move(bytes)), birth_(tape_time) {}

void Storage::mark_written(const Bytes& part) {
  const Index now = tape_time;
  if (now == birth_) return;  // no op can have saved it yet
  writes_[part] = now;
  last_write_ = now;
}

bool Storage::may_be_stale() const {
  const RunningClosure* closure = running_closure;
  return closure != nullptr && birth_ < closure->op_time_ && last_write_ >= closure->op_time_;
}

bool Storage::is_stale(const Bytes& part) const {
  const RunningClosure* closure = running_closure;
  return may_be_stale() && std::any_of(writes_.begin(), writes_.end(), [&](const auto& write) {
           const auto& [written, time] = write;
           const bool overlaps = std::max(written.first, part.first) < std::min(written.second, part.second);
           return overlaps && time >= closure->op_time_ && time < closure->start_time_;
         });
}

RunningClosure::RunningClosure(Index op_time)
    : op_time_(op_time), outer_(std::exchange(running_closure, this)) {}

RunningClosure::~RunningClosure() { running_closure = outer_; }

}  // namespace tacet::internal
