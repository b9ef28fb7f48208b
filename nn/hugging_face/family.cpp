#include "nn/hugging_face/family.h"

#include "ops/view.h"

namespace tacet::internal::hugging_face {

std::vector<Piece> pieces_of(const Family& family, const ModelConfig& config) {
  std::vector<Piece> pieces = family.pieces(config);
  pieces.insert(pieces.begin(), {family.embedding, "embedding"});
  if (!config.tied) pieces.push_back({output_layer, "output"});
  return pieces;
}

Shape their_shape(const Piece& piece, const Shape& ours) {
  const Index rows = piece.rows > 0 ? piece.rows : ours[0];
  return piece.order == Piece::transposed ? Shape{ours[1], rows} : ours.with(0, rows);
}

Tensor in_their_order(const Piece& piece, const Tensor& ours, Index head_width) {
  Tensor rows = slice(detach(ours), 0, piece.first, piece.rows > 0 ? piece.rows : ours.size(0));
  if (piece.order == Piece::same) return rows;
  if (piece.order == Piece::transposed) return transpose(rows);
  const Tensor by_pair = reshape(rows, {rows.size(0) / head_width, head_width / 2, 2, -1});
  return transpose(by_pair, 1, 2);
}

}  // namespace tacet::internal::hugging_face
