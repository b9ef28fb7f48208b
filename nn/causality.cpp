#include "nn/causality.h"

#include <algorithm>
#include <cmath>

#include "ops/elementwise.h"
#include "ops/reduce.h"
#include "ops/view.h"

namespace tacet {
namespace {

double largest_size(const Tensor& x) { return amax(reshape(abs(x), {-1}), 0).item(); }

}  // namespace

double future_leak(const Transformer& model, const Pass& pass) {
  const NoRecording no_recording;
  const Index length = std::min<Index>(model.config().length, 128), vocabulary = model.config().vocabulary;
  const auto outputs = [&](const std::vector<std::int32_t>& ids) {
    return cast(model.hidden(Tensor::from(ids, {1, length}, model.device()), pass), wide(model.dtype()));
  };
  Random random = Random(0).fork("causality");
  std::vector<std::int32_t> ids(length);
  for (std::int32_t& id : ids) id = static_cast<std::int32_t>(random.below(vocabulary));
  const Tensor before = outputs(ids);

  double leak = 0;
  for (const Index kept : {length / 4, length / 2, length - 1}) {
    if (kept == 0 || vocabulary == 1) continue;
    std::vector<std::int32_t> changed = ids;
    for (Index t = kept; t < length; ++t)
      changed[t] = static_cast<std::int32_t>((ids[t] + 1 + random.below(vocabulary - 1)) % vocabulary);
    leak = std::max(leak, largest_size(slice(outputs(changed) - before, 1, 0, kept)));
  }
  return leak > 0 ? leak / largest_size(before) : 0;
}

bool reads_future(const Transformer& model, const Pass& pass) { return future_leak(model, pass) > 1e-5; }

std::string future_warning(const Transformer& model) {
  return model.config().attention +
         " reads the future, so its loss is not a real one; judge it by hidden_future_loss, or train an "
         "encoder "
         "with --objective masked";
}

}  // namespace tacet
