#include "engine/graph.h"

#include "engine/context.h"

namespace tacet::internal {

void Graph::operator()() {
  if (++calls_ == 2)
    reserved_ = allocator(device_).reserve_blocks_of([&] { replay_ = backend(device_).capture(work_); });
  if (replay_) {
    replay_();
  } else {
    work_();
  }
}

}  // namespace tacet::internal
