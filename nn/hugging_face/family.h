// Internal: how a family of transformers' models maps to ours. One description serves import and export.
#pragma once

#include "nn/hugging_face/settings.h"
#include "nn/models/model_config.h"

namespace tacet::internal::hugging_face {

/// One of their tensors, and the rows of ours that hold the same numbers.
struct Piece {
  enum Order {
    same,
    transposed,  // GPT-2's Conv1D keeps its matrix as [in, out]. A square one would load either way.
    halves,      // their `rope` pairs row c of a head with row c + D/2, where ours pairs 2c with 2c + 1
  };
  std::string theirs, ours;
  Order order = same;
  Index first = 0;
  Index rows = 0;  // 0: all
};

struct Family {
  const char* body;  // their tensors' names begin with this, but for `lm_head`

  ModelConfig (*read)(const Settings&);
  /// The pieces of the blocks, and of all else but the embedding and the output layer.
  std::vector<Piece> (*pieces)(const ModelConfig&);
  const char* embedding;

  /// The same function as a model of this family, which may need weights that are zero or repeated. The
  /// model's attention is softmax. Throws, with the reason, if there is none.
  ModelConfig (*widened)(ModelConfig);
  /// The config.json of such a model.
  nlohmann::json (*write)(const ModelConfig&);
};

/// All the pieces, with the embedding and, unless it is tied, the output layer.
std::vector<Piece> pieces_of(const Family& family, const ModelConfig& config);

/// Their tensor's shape, from that of ours.
Shape their_shape(const Piece& piece, const Shape& ours);

/// A view of our tensor in which the piece's numbers come in their order.
Tensor in_their_order(const Piece& piece, const Tensor& ours, Index head_width);

inline constexpr const char* output_layer = "lm_head.weight";

extern const Family gpt2;
extern const Family llama;  // and Qwen2, Qwen3 and SmolLM3

}  // namespace tacet::internal::hugging_face
