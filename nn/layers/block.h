// Internal: one layer of the transformer.
#pragma once

#include "nn/layers/learned_attention.h"
#include "nn/layers/pass.h"
#include "nn/models/model_config.h"

namespace tacet::internal {

/// The residual stream, [B, T, width], as it passes between sublayers: its value is sum + dropout(branch).
/// The addition is left for the next norm, which does both in one pass over memory.
struct Stream {
  Tensor sum, branch;
  Dropout dropout;

  Tensor value() const;
};

class Linear {
 public:
  /// `to_stream` marks a layer that writes to the residual stream.
  Linear(Parameters& parameters, const std::string& name, const ModelConfig& config, Index in, Index out,
         bool has_bias, bool to_stream);
  Tensor operator()(const Tensor& x, const Pass& pass) const;
  const Tensor& weight() const { return weight_; }
  const Tensor& bias() const { return bias_; }

 private:
  Parameter weight_, bias_;
};

class Norm {
 public:
  Norm(Parameters& parameters, const std::string& name, const ModelConfig& config);
  /// Settles the stream's pending branch, and returns the stream normalised, in `dtype`.
  Tensor operator()(Stream& stream, DType dtype) const;

 private:
  Parameter gain_, bias_;
};

/// Whether the variant closes the whole path of a zero token, and not attention alone.
bool closes_all(const Variant& variant);

class Block {
 public:
  Block(Parameters& parameters, const ModelConfig& config, Index layer, const Variant& variant);

  /// `noise` is the pass's dropout, at the rate in force.
  void operator()(Stream& stream, const Pass& pass, const Dropout& noise, DType dtype, Index step) const;
  const LearnedAttention& attention() const { return attention_; }

 private:
  Tensor attention_update(Stream& stream, const Pass& pass, const Dropout& noise, DType dtype,
                          Index step) const;
  Tensor mlp(const Tensor& x, const Pass& pass) const;
  Tensor wide_update(Stream& stream, const Pass& pass, DType dtype) const;

  const ModelConfig& config_;
  Index layer_;
  std::string name_;
  Norm norm1_, norm2_;
  Linear qkv_, out_, up_, down_;
  LearnedAttention attention_;
};

}  // namespace tacet::internal
