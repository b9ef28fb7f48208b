#include "ops/formula/weights/on_tape.h"

#include "kernels/math/formula/program.h"
#include "kernels/math/rows/formula.h"
#include "ops/apply_function.h"
#include "ops/checks.h"
#include "ops/elementwise.h"
#include "ops/matmul.h"
#include "ops/reduce.h"
#include "ops/tokens.h"
#include "ops/view.h"

namespace tacet::internal::formula {
namespace {

using In = const Tensor&;

Tensor without_gradient(Op op, In x, In y = {}) {
  return apply_function("formula", op, x, y ? Operand(y) : Operand(0));
}

Tensor by_ops(Op op, In x, In y, In z) {
  // clang-format off
  switch (op) {
    case Op::negate:        return -x;
    case Op::exp:           return exp(x);
    case Op::expm1:         return expm1(x);
    case Op::log:           return log(x);
    case Op::log1p:         return log1p(x);
    case Op::sqrt:          return sqrt(x);
    case Op::tanh:          return tanh(x);
    case Op::sigmoid:       return sigmoid(x);
    case Op::softplus:      return softplus(x);
    case Op::logsigmoid:    return -softplus(-x);
    case Op::relu:          return relu(x);
    case Op::abs:           return abs(x);
    case Op::sin:           return sin(x);
    case Op::cos:           return cos(x);
    case Op::add:           return x + y;
    case Op::subtract:      return x - y;
    case Op::multiply:      return x * y;
    case Op::divide:        return x / y;
    case Op::power:         return pow(x, y);
    case Op::maximum:       return where(without_gradient(Op::greater_equal, x, y), x, y);
    case Op::minimum:       return where(without_gradient(Op::less_equal, x, y), x, y);
    case Op::where:         return where(x, y, z);
    default:                return without_gradient(op, x, y);  // comparisons, `floor` and `detach`
  }
  // clang-format on
}

Tensor running_sum(In x, In documents, Index direction, bool includes_own) {
  const Tensor terms = with_packed_rows(x);
  const Tensor sums = Tensor::empty_like(x);
  launch_rows(x, kernels::RunningSum{
                     {}, rows(terms), rows(sums), rows(documents), x.size(-1), direction, includes_own});
  return record(sums, {x},
                [=](In dy) { return Gradients{running_sum(dy, documents, -direction, includes_own)}; });
}

Tensor rest_of_cumsum(In x, In documents) {
  const Tensor terms = with_packed_rows(x);
  Tensor rest = Tensor::empty_like(x);
  launch_rows(x, kernels::RunningSum{.x = rows(terms),
                                     .y = rows(rest),
                                     .documents = rows(documents),
                                     .length = x.size(-1),
                                     .direction = 1,
                                     .includes_own = true,
                                     .gives_rest = true});
  return rest;
}

/// x itself, but in backward its gradient goes through `edit`.
Tensor with_edited_gradient(In x, const std::function<Tensor(In)>& edit) {
  return record(detach(x), {x}, [edit](In gradient) { return Gradients{edit(gradient)}; });
}

}  // namespace

OnTape::OnTape(const Formula& formula, const AttentionCall& call, Tensor scores, const Tensor& seen)
    : formula_(formula),
      call_(call),
      scores_(std::move(scores)),
      seen_(seen ? broadcast_to(seen, scores_.shape()) : seen),
      dtype_(wide(call.q.dtype())),
      device_(call.q.device()),
      values_(formula.graph.size()) {}

Tensor OnTape::operator[](Id id) {
  if (id == no_node) return {};
  if (!values_[id]) values_[id] = compute(id);
  return values_[id];
}

Tensor OnTape::weights() { return where(seen_, (*this)[formula_.result], 0); }

Tensor OnTape::compute(Id id) {
  const Node& node = formula_.graph[id];
  if (node.op == Op::number) return Tensor::full({1, 1, 1, 1}, node.number, dtype_, device_);
  if (node.op == Op::input) return input(node.input());
  if (node.op == Op::lookup) return lookup(node);
  const Tensor x = (*this)[node.operands[0]];
  if (node.op == Op::at_key) return x;
  if (node.op == Op::at_query) return call_.at_queries(transpose(x));
  if (node.op == Op::cumsum || node.op == Op::cumsum_rest) return along_tokens(node.op, x);
  if (reads_row(node.op)) return along_row(id, x);
  return elementwise(id, node.op, {x, (*this)[node.operands[1]], (*this)[node.operands[2]]});
}

Tensor OnTape::input(int which) const {
  const Tensor& q = call_.q;
  const Tensor& k = call_.k;
  const Index first_query = k.size(2) - call_.queries();
  switch (which) {
    case score:
      return scores_;
    case product:
      return products();
    case query_square:
      return dot(q, q);
    case key_square:
      return transpose(repeat_heads(dot(k, k), call_.heads()));
    case query_place:
      if (call_.masking.documents) return call_.at_queries(transpose(places_of_keys()));
      return reshape(Tensor::arange(first_query, call_.queries(), dtype_, device_), {1, 1, -1, 1});
    case key_place:
      return places_of_keys();
    case lag:
      return lags();
    case key_count:
      return seen_ ? sum(seen_, -1) : counts();
    case head:
      return reshape(Tensor::arange(0, call_.heads(), dtype_, device_), {1, -1, 1, 1});
    default:
      return declared(formula_.declarations[which - first_declared]);
  }
}

Tensor OnTape::declared(const Declaration& declaration) const {
  const Tensor& values = call_.learned.at(declaration.name);
  return declaration.kind == Declaration::token ? transpose(values)
                                                : reshape(values, {1, call_.heads(), 1, -1});
}

/// An experiment on the scores moves these with them.
Tensor OnTape::products() const {
  const Tensor found = cast(matmul(call_.q, transpose(repeat_heads(call_.k, call_.heads()))), dtype_);
  const bool is_edited = call_.options.trace != nullptr && call_.options.trace->edit;
  return is_edited ? call_.edited(found * call_.scale()) / call_.scale() : found;
}

Tensor OnTape::places_of_keys() const {
  const Tensor places = reshape(Tensor::arange(0, call_.k.size(2), dtype_, device_), {1, 1, 1, -1});
  const Tensor& documents = call_.masking.documents;
  return documents ? places - transpose(cast(slice(documents, 3, 0, 1), dtype_)) : places;
}

Tensor OnTape::lags() const {
  const Index queries = call_.queries();
  const Index keys = call_.k.size(2);
  if (!scores_)
    return reshape(Tensor::arange(1 - queries, kernels::formula::lag_entries(queries, keys), dtype_, device_),
                   {1, 1, 1, -1});
  return reshape(Tensor::arange(keys - queries, queries, dtype_, device_), {1, 1, -1, 1}) -
         Tensor::arange(0, keys, dtype_, device_);
}

Tensor OnTape::counts() const {
  const Tensor found = Tensor::empty(call_.q.shape().with(3, 1), dtype_, device_);
  launch_rows(
      found,
      kernels::CountKeys{
          {}, {call_.visibility(), rows(call_.masking.mask), rows(call_.masking.documents)}, rows(found)});
  return found;
}

/// An index is floored, so its last bit matters. It is worked out in f64, and is then the same in every type.
Tensor OnTape::lookup(const Node& node) {
  OnTape exact(formula_, call_, scores_, {});
  exact.dtype_ = DType::f64;
  exact.device_ = Device::cpu;
  const Tensor table = reshape((*this)[node.operands[0]], {call_.heads(), -1});
  const Tensor index = exact[node.operands[1]];
  const auto last = static_cast<double>(table.size(1) - 1);
  const Tensor inside = where(index > 0, where(index < last, without_gradient(Op::floor, index), last), 0);
  const Tensor found =
      embedding(contiguous(transpose(table)), inside.copy(DType::i32, Device::cpu).copy(DType::i32, device_));
  return reshape(transpose(reshape(found, {-1, call_.heads()})), index.shape().with(1, call_.heads()));
}

/// Padding adds nothing.
Tensor OnTape::along_tokens(Op op, const Tensor& x) const {
  const Masking& masking = call_.masking;
  const Tensor terms = masking.padding ? where(transpose(masking.padding), 0, x) : x;
  return op == Op::cumsum ? running_sum(terms, masking.documents, 1, true)
                          : rest_of_cumsum(terms, masking.documents);
}

Tensor OnTape::along_row(Id id, const Tensor& x) const {
  const Op op = formula_.graph[id].op;
  if (op == Op::sum) return sum(where(seen_, x, 0), -1);
  if (op == Op::before || op == Op::after)
    return running_sum(where(seen_, x, 0), {}, op == Op::before ? 1 : -1, false);
  const Tensor visible = where(seen_, x, -HUGE_VAL);
  if (op == Op::max) return amax(visible, -1);
  const Tensor row_max = amax(detach(visible), -1);
  const Tensor summand = where(seen_, exp(visible - row_max), 0);
  const Tensor row_sum = sum(summand, -1);
  return op == Op::softmax ? elementwise(id, Op::divide, {summand, row_sum, {}})
                           : row_max + elementwise(id, Op::log, {row_sum, {}, {}});
}

/// A hidden pair, or the branch that `where` does not take, gets a gradient of zero. Its slope may be
/// infinite or NaN, and the product would then be NaN. So wherever the result's gradient is zero, the
/// operands' are cleared.
Tensor OnTape::elementwise(Id id, Op op, std::vector<Tensor> operands) const {
  Shape shape;
  for (const Tensor& x : operands) shape = x ? common_shape("formula", shape, x.shape()) : shape;
  const auto received = std::make_shared<Tensor>();
  const auto pass_on = [id, received, watch = watch_gradients](In gradient) {
    const Tensor passed = where(*received, gradient, 0);
    if (watch) watch(id, *received, passed);
    return passed;
  };
  for (Tensor& x : operands) {
    if (x) x = with_edited_gradient(broadcast_to(x, shape), pass_on);
  }
  return with_edited_gradient(by_ops(op, operands[0], operands[1], operands[2]),
                              [received](In gradient) { return *received = gradient; });
}

}  // namespace tacet::internal::formula
