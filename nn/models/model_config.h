#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "nn/layers/layers.h"
#include "ops/attention/variant.h"

namespace tacet {

/// The shape of a pre-norm GPT. The defaults are those of the preset `tiny`.
struct ModelConfig {
  Index vocabulary = 0;
  Index length = 64;  // of a training window
  Index layers = 4, heads = 4, width = 128;
  Index kv_heads = 0;            // 0: as many as `heads`
  std::string attention = "sm";  // one variant, or several joined by `/`, which repeat over the layers
  double dropout = 0;
  bool causal = true;
  Index window = 0;

  /// A layer gets these unless it says otherwise, by the part `rope` or `nope`, the base `afa`, or a
  /// formula's line `own_positions = 1`. As needed: a table, unless every layer says otherwise.
  enum class Positions { as_needed, table, none, rope };
  Positions positions = Positions::as_needed;

  bool biases = false;            // in the norms and the MLP
  bool attention_biases = false;  // in attention's projections
  bool tied = true;               // the output layer is the embedding
  bool gelu_tanh = false;         // GPT-2's approximate GELU
  /// False: weights start N(0, 0.02²), less for those that write to the residual stream, and only matrices
  /// decay. True: embeddings start N(0, 1), linear layers uniform in ±1/√fan-in, and everything decays.
  bool wide_start = false;

  /// Formulas that `attention` may name, before any that are defined or bundled. A model's own config, and a
  /// run's, hold all that it uses.
  Formulas formulas;

  Norm norm = Norm::layer;
  double norm_epsilon = 1e-5;
  nn::MlpKind mlp = nn::MlpKind::gelu;
  Index mlp_width = 0;         // 0: 4·width; under SwiGLU two thirds of that, rounded up to a multiple of 32
  Index head_width = 0;        // 0: width / heads
  bool qk_norm = false;        // RMSNorm of each head's q and k, before filters and `rope`
  double rope_theta = 10000;   // of each layer with `rope` whose name does not set `theta`
  std::vector<Index> windows;  // one for each layer, in the place of `window`
  bool out_bias = true;        // false: of attention's projections, only q, k and v may have biases
  RopeScaling rope_scaling;    // of every layer with `rope`

  /// A position table that was trained on longer windows than `length` keeps all its rows.
  Index trained_length = 0;
  /// Under weights that were trained with another attention: each layer's `theta` in training, or 0 if it had
  /// no `rope`. If not empty, this and not `positions` says which layers get `rope`.
  std::vector<double> trained_thetas;

  /// One for each layer, with the positions that the model adds. Throws if the sizes or names do not fit
  /// together.
  std::vector<Variant> variants() const;
  /// Their names, such as `sm_rope/sm_rope/sm_rope/sm_nope`.
  std::string resolved() const;
  bool has_position_table() const;
  Index table_rows() const { return std::max(length, trained_length); }
  Index key_heads() const { return kv_heads > 0 ? kv_heads : heads; }
  Index width_of_head() const { return head_width > 0 ? head_width : width / heads; }
  /// 0 if there is no MLP.
  Index width_of_mlp() const;
  Index window_of(Index layer) const { return windows.empty() ? window : windows.at(layer); }
};

namespace internal {

/// The same model, with the text of each formula that it uses and of no other.
ModelConfig with_own_formulas(ModelConfig config);

/// `trained` with another attention. Each layer keeps the positions that it had, unless the name says
/// otherwise.
ModelConfig with_attention(const ModelConfig& trained, const std::string& attention);

/// The shortest pattern that repeats to these layers: `sm_rope` for `sm_rope/sm_rope`.
std::string shortest_pattern(const std::string& resolved);

}  // namespace internal
}  // namespace tacet
