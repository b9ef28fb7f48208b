#include "kernels/cuda/tensor_map.h"

#include <bit>

#include "kernels/cuda/driver.h"
#include "kernels/math/bf16.h"

namespace tacet::kernels::cuda {

TensorMap make_tensor_map(const MappedTensor& tensor) {
  static const auto encode = TACET_DRIVER(cuTensorMapEncodeTiled);
  const auto count = [](Index n) { return static_cast<cuuint64_t>(n); };
  // An axis of one element may have any stride, and the driver wants a multiple of 16 there too.
  const auto bytes = [&](Index stride, Index size) { return size == 1 ? 16 : count(stride) * sizeof(Bf16); };
  const Rows& rows = tensor.rows;
  const cuuint64_t sizes[] = {count(tensor.width), count(tensor.length), count(tensor.heads),
                              count(tensor.batch)};
  const cuuint64_t strides[] = {bytes(rows.t_stride, tensor.length), bytes(rows.h_stride, tensor.heads),
                                bytes(rows.b_stride, tensor.batch)};
  const cuuint32_t box[] = {box_side, box_side, 1, 1};
  const cuuint32_t steps[] = {1, 1, 1, 1};
  CUtensorMap map;
  check_driver(encode(&map, CU_TENSOR_MAP_DATA_TYPE_BFLOAT16, 4, rows.data, sizes, strides, box, steps,
                      CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
                      CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
               "describing a tensor to the copy engine");
  return std::bit_cast<TensorMap>(map);
}

}  // namespace tacet::kernels::cuda
