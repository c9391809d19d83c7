/// @file
/// The ops that do the work of several `linear` layers with one input, such as attention's Q, K and V, in
/// the notation of ops.h. Like those of fused_ops.h, they have no gradients, and a provider need not have
/// any.
///
/// `a...` is one operand for each of the layers, whose number is `parts`. Either all have a bias or none has.
/// The host lays the y or the dy side by side, in that order (see m3d_signature::adjoins). Where the weights
/// or their gradients also follow each other in memory, each op is one matrix product. A kernel must be
/// right wherever its operands lie.
#ifndef M3D_JOINED_OPS_H
#define M3D_JOINED_OPS_H

#include <m3d/ops.h>

/// The most `parts` that a node has.
#define M3D_MOST_PARTS 8

/// `(x, w..., bias?...; parts, fp8) -> y...`: `linear` for each layer.
#define M3D_OP_LINEAR_JOINED "linear_joined"

/// `(dy..., w..., sum?; parts, fp8) -> dx over sum`: `sum`, plus dy w for each layer. The running sum may or
/// may not be rounded after each.
#define M3D_OP_LINEAR_JOINED_INPUT_GRAD "linear_joined_input_grad"

/// `(dy..., x, dw!..., dbias!?...; parts, fp8)`: `linear_weight_grad` for each layer.
#define M3D_OP_LINEAR_JOINED_WEIGHT_GRAD "linear_joined_weight_grad"

#endif
