// The functions that this folder's files give to the CpuTarget in rows.cpp.
#pragma once

#include "kernels/cpu/targets.h"

namespace tacet::kernels::TACET_TARGET {

inline constexpr Index query_tile = 32;

void multiply(const Matmul& product, void* scratch);
void multiply_bf16(const Matmul& product, void* scratch);
void multiply_one_row(const Matmul& product);
std::size_t attention_scratch(const Attention& call);
void attend(const Attention& call, Index b, Index h, Index part, Index parts, void* scratch);
void attend_backward(const Attention& call, const AttentionGradients& gradients, const BackwardPiece& piece,
                     void* scratch);

/// The same two for a call with a program.
void interpret_formula(const Attention& call, Index b, Index h, Index part, Index parts, void* scratch);
void interpret_formula_backward(const Attention& call, const AttentionGradients& gradients,
                                const BackwardPiece& piece, void* scratch);

std::size_t delta_forward(const DeltaRule& rule, At head, void* scratch);
std::size_t delta_backward(const DeltaRule& rule, const DeltaGradients& gradients, At head, void* scratch);

}  // namespace tacet::kernels::TACET_TARGET
