// The catalogue of bases and parts is open.
#include "ops/attention/core/catalogue.h"

#include <catch2/catch.hpp>

#include "nn/models/transformer.h"
#include "ops/attention/variants/softmax.h"
#include "tests/support/attention_cases.h"

namespace tacet::testing::catalogue {
namespace {

using internal::AttentionCall;

/// Softmax with any number added to its denominator.
internal::Base softmax_plus(const std::string& name) {
  internal::Base base = internal::dot_product_base(name, "softmax with a number added to its denominator");
  base.options.push_back({.name = "added", .summary = "that number", .preset = 4, .low = 0.1, .high = 100});
  base.on_rule = [](const AttentionCall& call, internal::RuleInputs& rule) {
    internal::softmax_bases::choose_softmax(call, rule, std::log(call.variant.number("added")));
  };
  base.reference = [](const AttentionCall& call, const Tensor& scores, const Tensor& seen) {
    const Tensor mass = seen * exp(scores);
    return mass / (sum(mass, -1) + call.variant.number("added"));
  };
  return base;
}

TEST_CASE("a base that is added at run time takes options and parts, and joins a model", "[catalogue]") {
  CHECK_THROWS_WITH(Variant("smplus"), Catch::Contains("unknown attention"));
  internal::add_base(softmax_plus("smplus"));

  const AttentionCase made("smplus_fir_tau_xsa:added=7", {2, 2, 1, 40, 40, 8});
  made.expect_close(made.fused(), made.plain(), 1e-9);
  const Tensor with_one = apps::attend_named(Variant("smplus:added=1"), made.inputs);
  CHECK(apps::relative_error(with_one, apps::attend_named(Variant("sm1"), made.inputs)) < 1e-12);
  CHECK(Transformer({.vocabulary = 5, .attention = "smplus_tau"})
            .parameters()
            .shapes()
            .contains("blocks.0.attention.tau"));

  for (const char* taken : {"sm", "fir"})
    CHECK_THROWS_WITH(internal::add_base(softmax_plus(taken)), Catch::Contains("already"));
  CHECK_THROWS_WITH(internal::add_base(softmax_plus("sm_plus")), Catch::Contains("cannot name a base"));
}

TEST_CASE("two words cannot bring different options of one name", "[catalogue]") {
  internal::Base clashing = softmax_plus("smclash");
  clashing.options.push_back({.name = "start", .summary = "not tau's", .preset = 3, .high = 5});
  internal::add_base(clashing);
  CHECK(Variant("smclash_fir").number("start") == 3);
  CHECK_THROWS_WITH(Variant("smclash_tau"), Catch::Contains("two different options named 'start'"));
}

}  // namespace
}  // namespace tacet::testing::catalogue
