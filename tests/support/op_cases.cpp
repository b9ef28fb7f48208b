#include "tests/support/op_cases.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "ops/closure.h"
#include "ops/elementwise.h"
#include "ops/matmul.h"
#include "ops/norm.h"
#include "ops/reduce.h"
#include "ops/swiglu.h"
#include "ops/tokens.h"
#include "ops/view.h"

namespace tacet::testing {
namespace {

using X = const std::vector<Tensor>&;
using V = const std::vector<std::vector<double>>&;
using Row = std::vector<double>;
using OpCases = std::vector<OpCase>;

double total_of(Index count, const std::function<double(Index)>& term) {
  double total = 0;
  for (Index n = 0; n < count; ++n) total += term(n);
  return total;
}

/// Element i of x's rows, each standardised.
double standard_score(const Row& x, Index width, Index i) {
  const double *row = &x[i - i % width], count = static_cast<double>(width);
  const double mean = total_of(width, [&](Index n) { return row[n]; }) / count;
  return (x[i] - mean) /
         std::sqrt(total_of(width, [&](Index n) { return std::pow(row[n] - mean, 2); }) / count + 1e-5);
}

/// Element i of x's rows, each over its root mean square.
double over_rms(const Row& x, Index width, Index i, double epsilon) {
  const double energy = total_of(width, [&](Index n) { return std::pow(x[i - i % width + n], 2); });
  return x[i] / std::sqrt(energy / static_cast<double>(width) + epsilon);
}

/// Of the token that holds element i, with a floor of 1.
double presence_at(const Row& h, Index width, Index i) {
  const double energy = total_of(width, [&](Index n) { return std::pow(h[i - i % width + n], 2); });
  return energy / (1 + energy);
}

const std::vector<std::int32_t> five_ids{4, 0, null_token, 4, 18};

Tensor ids_beside(const Tensor& x) { return Tensor::from(five_ids, {5}, x.device()); }

/// The loss of one of the five targets, among 19 classes.
double loss_of(Index row, const std::function<double(Index row, Index id)>& logit) {
  if (five_ids[row] == null_token) return 0;
  return std::log(total_of(19, [&](Index id) { return std::exp(logit(row, id)); })) -
         logit(row, five_ids[row]);
}

double linear_loss_of(V v, Index row) {
  return loss_of(row, [&](Index t, Index id) {
    return total_of(3, [&](Index n) { return v[0][3 * t + n] * v[1][3 * id + n]; });
  });
}

OpCases unary_cases() {
  const auto each = [](const char* name, Tensor (*op)(const Tensor&), double (*formula)(double),
                       double low = -3) {
    return OpCase{name,
                  {{3, 19}},
                  [op](X x) { return op(x[0]); },
                  {3, 19},
                  [formula](V v, Index i) { return formula(v[0][i]); },
                  low,
                  3};
  };
  OpCases cases{
      each(
          "negate", [](const Tensor& x) { return -x; }, [](double x) { return -x; }),
      each("abs", abs, [](double x) { return std::abs(x); }),
      each("square", square, [](double x) { return x * x; }),
      each(
          "sqrt", sqrt, [](double x) { return std::sqrt(x); }, 0.1),
      each("exp", exp, [](double x) { return std::exp(x); }),
      each("expm1", expm1, [](double x) { return std::expm1(x); }),
      each(
          "log", log, [](double x) { return std::log(x); }, 0.1),
      each(
          "log1p", log1p, [](double x) { return std::log1p(x); }, -0.9),
      each("sin", sin, [](double x) { return std::sin(x); }),
      each("cos", cos, [](double x) { return std::cos(x); }),
      each("tanh", tanh, [](double x) { return std::tanh(x); }),
      each("sigmoid", sigmoid, [](double x) { return 1 / (1 + std::exp(-x)); }),
      each("softplus", softplus, [](double x) { return std::log1p(std::exp(x)); }),
      each("relu", relu, [](double x) { return std::max(x, 0.0); }),
      each("squared_relu", squared_relu, [](double x) { return x > 0 ? x * x : 0; }),
      each("gelu", gelu, [](double x) { return x * (1 + std::erf(x / std::sqrt(2))) / 2; }),
      each("gelu_tanh", gelu_tanh,
           [](double x) {
             return x * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x))) / 2;
           }),
      each(
          "constants", [](const Tensor& x) { return 2 - 3 / x + x * 0.5; },
          [](double x) { return 2 - 3 / x + x * 0.5; }, 0.5),
      each("round", round, [](double x) { return std::rint(x); })};
  cases.back().has_gradient = false;
  for (const double power : {-1.5, 0.0, 0.5, 1.0, 2.0, 7.0, 10.0, 17.0}) {
    cases.push_back({"pow " + std::to_string(power),
                     {{19}},
                     [power](X x) { return pow(x[0], power); },
                     {19},
                     [power](V v, Index i) { return std::pow(v[0][i], power); },
                     power >= 1 ? -1.2 : 0.2,
                     1.2});
  }
  return cases;
}

OpCases binary_cases() {
  // Each operand is broadcast along another axis.
  const auto each = [](const char* name, Tensor (*op)(const Operand&, const Operand&),
                       double (*formula)(double, double), double low = -2, bool has_gradient = true) {
    return OpCase{name,
                  {{2, 1, 19}, {3, 1}},
                  [op](X x) { return op(x[0], x[1]); },
                  {2, 3, 19},
                  [formula](V v, Index i) { return formula(v[0][i / 57 * 19 + i % 19], v[1][i / 19 % 3]); },
                  low,
                  2,
                  has_gradient};
  };
  return {each("add", operator+, [](double a, double b) { return a + b; }),
          each("subtract", operator-, [](double a, double b) { return a - b; }),
          each("multiply", operator*, [](double a, double b) { return a * b; }),
          each(
              "divide", operator/, [](double a, double b) { return a / b; }, 0.5),
          each("maximum", maximum, [](double a, double b) { return std::max(a, b); }),
          each(
              "greater", (operator>), [](double a, double b) { return a > b ? 1.0 : 0.0; }, -2, false),
          each(
              "less", (operator<), [](double a, double b) { return a < b ? 1.0 : 0.0; }, -2, false),
          {"equal",
           {{19}},
           [](X x) { return equal(x[0], relu(x[0])); },
           {19},
           [](V v, Index i) { return v[0][i] >= 0; },
           -2,
           2,
           false},
          {"where",
           {{3, 19}, {19}},
           [](X x) { return where(x[0] > 0, x[0], x[1]); },
           {3, 19},
           [](V v, Index i) { return v[0][i] > 0 ? v[0][i] : v[1][i % 19]; }},
          {"six axes",
           {{2, 1, 2, 1, 2, 1}, {2, 1, 2, 1, 2}},
           [](X x) { return x[0] * x[1]; },
           {2, 2, 2, 2, 2, 2},
           [](V v, Index i) {
             return v[0][i / 32 * 4 + i / 8 % 2 * 2 + i / 2 % 2] *
                    v[1][i / 16 % 2 * 4 + i / 4 % 2 * 2 + i % 2];
           }}};
}

OpCases reduction_cases() {
  const auto column = [](V v, Index i) {
    return total_of(70, [&](Index n) { return v[0][i / 5 * 350 + n * 5 + i % 5]; });
  };
  return {
      {"sum of rows",
       {{3, 19}},
       [](X x) { return sum(x[0], -1); },
       {3, 1},
       [](V v, Index i) { return total_of(19, [&](Index n) { return v[0][19 * i + n]; }); }},
      {"sum of columns", {{2, 70, 5}}, [](X x) { return sum(x[0], 1); }, {2, 1, 5}, column},
      {"mean of columns",
       {{2, 70, 5}},
       [](X x) { return mean(x[0], 1); },
       {2, 1, 5},
       [column](V v, Index i) { return column(v, i) / 70; }},
      {"sum of all",
       {{3, 1500}},
       [](X x) { return sum(x[0]); },
       {},
       [](V v, Index) { return total_of(4500, [&](Index n) { return v[0][n]; }); }},
      {"mean of a transpose",
       {{3, 5}},
       [](X x) { return mean(transpose(x[0])); },
       {},
       [](V v, Index) { return total_of(15, [&](Index n) { return v[0][n] / 15; }); }},
      {"sum_to",
       {{2, 3, 4}},
       [](X x) {
         return sum_to(x[0], {3, 1});
       },
       {3, 1},
       [](V v, Index i) { return total_of(8, [&](Index n) { return v[0][n / 4 * 12 + 4 * i + n % 4]; }); }},
      {"amax of rows",
       {{3, 19}},
       [](X x) { return amax(x[0], 1); },
       {3, 1},
       [](V v, Index i) { return *std::max_element(v[0].begin() + 19 * i, v[0].begin() + 19 * (i + 1)); }},
      {"amax of columns",
       {{2, 5}},
       [](X x) { return amax(x[0], 0); },
       {1, 5},
       [](V v, Index i) { return std::max(v[0][i], v[0][5 + i]); }},
      {"dot",
       {{3, 19}, {3, 19}},
       [](X x) { return dot(x[0], x[1]) + dot(x[0], x[0]); },
       {3, 1},
       [](V v, Index i) {
         return total_of(19,
                         [&](Index n) { return v[0][19 * i + n] * (v[0][19 * i + n] + v[1][19 * i + n]); });
       }},
      {"softmax",
       {{3, 19}},
       [](X x) { return softmax(x[0]); },
       {3, 19},
       [](V v, Index i) {
         return 1 / total_of(19, [&](Index n) { return std::exp(v[0][i - i % 19 + n] - v[0][i]); });
       }}};
}

OpCases view_cases() {
  const auto transposed = [](V v, Index i) { return v[0][i % 3 * 4 + i / 3]; };
  const auto unmoved = [](V v, Index i) { return v[0][i]; };
  return {
      {"reshape",
       {{3, 4}},
       [](X x) {
         return reshape(x[0], {2, -1, 2});
       },
       {2, 3, 2},
       unmoved},
      {"unsqueeze", {{3, 4}}, [](X x) { return unsqueeze(x[0], -2); }, {3, 1, 4}, unmoved},
      {"transpose", {{3, 4}}, [](X x) { return transpose(x[0]); }, {4, 3}, transposed},
      {"contiguous", {{3, 4}}, [](X x) { return contiguous(transpose(x[0])); }, {4, 3}, transposed},
      {"reshape that copies", {{3, 4}}, [](X x) { return reshape(transpose(x[0]), {12}); }, {12}, transposed},
      {"reshape of a view",
       {{3, 4}},
       [](X x) {
         return reshape(transpose(x[0]), {2, 2, 3});
       },
       {2, 2, 3},
       transposed},
      {"slice",
       {{3, 4}},
       [](X x) { return slice(x[0], 1, 1, 2); },
       {3, 2},
       [](V v, Index i) { return v[0][i / 2 * 4 + 1 + i % 2]; }},
      {"broadcast_to",
       {{3, 1}},
       [](X x) {
         return broadcast_to(x[0], {2, 3, 4});
       },
       {2, 3, 4},
       [](V v, Index i) { return v[0][i / 4 % 3]; }},
      {"concatenate",
       {{3, 1}, {3, 2}},
       [](X x) {
         return concatenate({x[0], x[1], x[0]}, -1);
       },
       {3, 4},
       [](V v, Index i) { return i % 4 % 3 == 0 ? v[0][i / 4] : v[1][i / 4 * 2 + i % 4 - 1]; }},
      {"cast and to_device",
       {{3, 4}},
       [](X x) { return cast(to_device(x[0], Device::cpu), DType::f64); },
       {3, 4},
       unmoved},
      {"split_heads, with a part unused",
       {{2, 3, 8}},
       [](X x) {
         const auto parts = split_heads(x[0], {2, 1, 1});
         return parts[0] * parts[2] + parts[0];
       },
       {2, 2, 3, 2},
       [](V v, Index i) {
         const Index at = i / 12 * 24 + i / 2 % 3 * 8 + i % 2;
         return v[0][at + i / 6 % 2 * 2] * (v[0][at + 6] + 1);
       }},
      {"merge_heads",
       {{1, 2, 3, 2}},
       [](X x) { return merge_heads(x[0]); },
       {1, 3, 4},
       [](V v, Index i) { return v[0][i / 2 % 2 * 6 + i / 4 * 2 + i % 2]; }}};
}

OpCases layer_cases() {
  const auto product = [](V v, Index i) {
    return total_of(3, [&](Index n) { return v[0][i / 19 * 3 + n] * v[1][i % 19 * 3 + n]; });
  };
  return {{"matmul",
           {{2, 1, 3, 4}, {2, 4, 5}},
           [](X x) { return matmul(x[0], x[1]); },
           {2, 2, 3, 5},
           [](V v, Index i) {
             return total_of(4, [&](Index n) {
               return v[0][i / 30 * 12 + i / 5 % 3 * 4 + n] * v[1][i / 15 % 2 * 20 + n * 5 + i % 5];
             });
           }},
          {"matmul of transposes",
           {{4, 3}, {5, 4}},
           [](X x) { return matmul(transpose(x[0]), transpose(x[1])); },
           {3, 5},
           [](V v, Index i) {
             return total_of(4, [&](Index n) { return v[0][n * 3 + i / 5] * v[1][i % 5 * 4 + n]; });
           }},
          {"linear",
           {{2, 5, 3}, {19, 3}, {19}},
           [](X x) { return linear(x[0], x[1], x[2]); },
           {2, 5, 19},
           [product](V v, Index i) { return product(v, i) + v[2][i % 19]; }},
          {"linear on one row", {{3}, {19, 3}}, [](X x) { return linear(x[0], x[1]); }, {19}, product},
          {"layer_norm",
           {{70, 19}, {19}, {19}},
           [](X x) { return layer_norm(x[0], x[1], x[2]); },
           {70, 19},
           [](V v, Index i) { return standard_score(v[0], 19, i) * v[1][i % 19] + v[2][i % 19]; }},
          {"rms_norm",
           {{70, 19}, {19}},
           [](X x) { return rms_norm(x[0], x[1], 0.5); },
           {70, 19},
           [](V v, Index i) { return over_rms(v[0], 19, i, 0.5) * v[1][i % 19]; }},
          {"head_norm, within a packed projection",
           {{2, 35, 3 * 6}, {6}},
           [](X x) {
             return merge_heads(internal::head_norm(split_heads(x[0], {2, 1})[0], x[1], 0.5));
           },
           {2, 35, 12},
           [](V v, Index i) { return over_rms(v[0], 6, i / 12 * 18 + i % 12, 0.5) * v[1][i % 6]; }},
          {"swiglu",
           {{2, 3, 2 * 19}},
           [](X x) { return swiglu(x[0]); },
           {2, 3, 19},
           [](V v, Index i) {
             const double* gate = &v[0][i / 19 * 38 + i % 19];
             return gate[0] / (1 + std::exp(-gate[0])) * gate[19];
           }},
          {"add_norm",
           {{3, 19}, {19}},
           [](X x) {
             const NormedSum both = add_norm(x[0], x[0] * x[0], {}, x[1], {}, x[0].dtype());
             return both.sum + both.normed;
           },
           {3, 19},
           [](V v, Index i) {
             Row all = v[0];
             for (double& x : all) x += x * x;
             return all[i] + standard_score(all, 19, i) * v[1][i % 19];
           }},
          {"embedding",
           {{19, 3}},
           [](X x) { return embedding(x[0], ids_beside(x[0])); },
           {5, 3},
           [](V v, Index i) {
             return five_ids[i / 3] == null_token ? 0 : v[0][Index{3} * five_ids[i / 3] + i % 3];
           }},
          {"cross_entropy",
           {{5, 19}},
           [](X x) { return cross_entropy(x[0], ids_beside(x[0])); },
           {},
           [](V v, Index) {
             return total_of(5,
                             [&](Index row) {
                               return loss_of(row, [&](Index t, Index id) { return v[0][19 * t + id]; });
                             }) /
                    4;
           }},
          {"linear_cross_entropy",
           {{5, 3}, {19, 3}},
           [](X x) { return linear_cross_entropy(x[0], x[1], ids_beside(x[0])); },
           {},
           [](V v, Index) { return total_of(5, [&](Index row) { return linear_loss_of(v, row); }) / 4; }},
          {"linear_token_losses",
           {{5, 3}, {19, 3}},
           [](X x) { return linear_token_losses(x[0], x[1], ids_beside(x[0])); },
           {5},
           linear_loss_of,
           -2,
           2,
           false}};
}

/// A floor of 1 keeps presence well below 1, so that its gradient counts.
OpCases closure_cases() {
  const auto standardized = [](V v, Index i) {
    const auto mean_of = [&](const std::function<double(double)>& f) {
      return total_of(5, [&](Index t) { return presence_at(v[0], 3, 3 * t) * f(v[0][3 * t + i % 3]); }) /
             total_of(5, [&](Index t) { return presence_at(v[0], 3, 3 * t); });
    };
    const double mean = mean_of([](double h) { return h; });
    return presence_at(v[0], 3, i) * (v[0][i] - mean) /
           std::sqrt(mean_of([&](double h) { return (h - mean) * (h - mean); }) + 1e-5);
  };
  return {{"presence",
           {{5, 3}},
           [](X x) { return presence(x[0], 1); },
           {5, 1},
           [](V v, Index i) { return presence_at(v[0], 3, 3 * i); }},
          {"o_inject",
           {{5, 3}, {5, 3}},
           [](X x) { return o_inject(x[0], x[1], 1); },
           {5, 3},
           [](V v, Index i) { return v[0][i] + presence_at(v[0], 3, i) * v[1][i]; }},
          {"o_norm",
           {{5, 3}, {3}, {3}},
           [](X x) { return o_norm(x[0], x[1], x[2], 1); },
           {5, 3},
           [](V v, Index i) {
             return presence_at(v[0], 3, i) * (standard_score(v[0], 3, i) * v[1][i % 3] + v[2][i % 3]);
           }},
          {"o_feed_forward",
           {{5, 3}},
           [](X x) {
             return o_feed_forward(
                 x[0], [](const Tensor& r) { return cos(r); }, 1);
           },
           {5, 3},
           [](V v, Index i) { return v[0][i] + presence_at(v[0], 3, i) * std::cos(v[0][i]); }},
          {"o_standardize", {{5, 3}}, [](X x) { return o_standardize(x[0], 1); }, {5, 3}, standardized}};
}

}  // namespace

std::vector<OpCase> op_cases() {
  OpCases all;
  for (const OpCases& family :
       {unary_cases(), binary_cases(), reduction_cases(), view_cases(), layer_cases(), closure_cases()})
    all.insert(all.end(), family.begin(), family.end());
  return all;
}

Tensor with_gradient_times(double factor, const Tensor& x) {
  return record(x, {x}, [factor](const Tensor& dy) { return Gradients{factor * dy}; });
}

}  // namespace tacet::testing
