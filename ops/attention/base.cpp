#include "ops/attention/base.h"

#include "kernels/math/rule_table.h"
#include "ops/elementwise.h"
#include "ops/reduce.h"

namespace tacet::internal {
namespace {

template <class Base>
ChosenBase choose(const AttentionCall& call, int place) {
  const std::span<const kernels::BaseOption> options = Base::options;
  static_assert(std::span<const kernels::BaseOption>(Base::options).size() <= kernels::most_options);
  ChosenBase chosen{place, {}, {}, Base::template plain<Tensor>};
  chosen.settings.scale = call.variant.number("gain") / std::sqrt(static_cast<double>(call.width));
  chosen.settings.presence = call.variant.has("o");
  for (std::size_t i = 0; i < options.size(); ++i)
    chosen.settings.option[i] = call.variant.number(std::string(options[i].name));
  Base::settle(chosen.settings);
  chosen.ignores_shift = Base::ignores_shift(chosen.settings);
  if (!Base::learned.empty()) chosen.learned = call.by_head(std::string(Base::learned));
  return chosen;
}

template <class... Bases>
ChosenBase choose_among(kernels::List<Bases...>, const AttentionCall& call) {
  ChosenBase chosen;
  int place = 0;
  ((Bases::name == call.variant.base() ? void(chosen = choose<Bases>(call, place)) : void(++place)), ...);
  return chosen;
}

}  // namespace

ChosenBase choose_base(const AttentionCall& call) { return choose_among(kernels::Bases{}, call); }

}  // namespace tacet::internal
