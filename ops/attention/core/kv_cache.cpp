#include "ops/attention/core/kv_cache.h"

#include "engine/check.h"
#include "ops/view.h"

namespace tacet::internal {

Tensor KvCache::extend(const std::string& name, const Tensor& x) {
  require(!is_tracked(x), "attend: decoding has no gradient; turn recording off");
  Tensor& room = kept_[name];
  require(room || length == 0, "attend: `{}` was not given for the earlier tokens", name);
  const Index needed = length + x.size(2);
  if (!room || room.size(2) < needed) {
    const Tensor larger = Tensor::empty(x.shape().with(2, 2 * needed), x.dtype(), x.device());
    if (room) slice(larger, 2, 0, length).assign(slice(room, 2, 0, length));
    room = larger;
  }
  slice(room, 2, length, x.size(2)).assign(x);
  return slice(room, 2, 0, needed);
}

KvCache& KvCache::for_masses() {
  require(for_masses_ || length == 0, "attend: the masses were not asked for with the earlier tokens");
  if (!for_masses_) for_masses_ = std::make_shared<KvCache>();
  for_masses_->length = length;
  return *for_masses_;
}

}  // namespace tacet::internal
