#include "engine/map.h"

#include "engine/launch.h"

namespace tacet::internal {

void map_into(const Tensor& out, kernels::Op function, const MapInput& x, const MapInput& y,
              const MapInput& z) {
  if (!out.is_contiguous() && (out.size(-1) == 1 || out.strides()[-1] != 1)) {
    const Tensor packed = Tensor::empty_like(out);  // the kernel writes adjacent columns only
    map_into(packed, function, x, y, z);
    return out.assign(packed);
  }
  Walk(out.shape(), {&out, &x.tensor, &y.tensor, &z.tensor}).each([&](const Walk::Piece& piece) {
    const auto operand = [&](int i, const MapInput& in) {
      return kernels::Operand{piece.operands[i], piece.step[i], in.constant};
    };
    launch(
        out.device(), out.dtype(), piece.grid,
        kernels::Map{function, operand(1, x), operand(2, y), operand(3, z), piece.operands[0], piece.width});
  });
}

}  // namespace tacet::internal
