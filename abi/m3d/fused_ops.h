/// @file
/// The ops that the standard fusions make of those in ops.h, in its notation. A provider need not have any.
///
/// They have no gradients, so they are not for layers. A value that passes between the parts of such an op
/// may or may not be rounded on the way.
#ifndef M3D_FUSED_OPS_H
#define M3D_FUSED_OPS_H

#include <m3d/ops.h>

/// `(x, w, bias?, sum [..., out]; fp8) -> y`: `linear`, plus `sum`.
#define M3D_OP_LINEAR_ADD "linear_add"

/// `(x, w, bias?; keep) -> y, z`: z is `linear`, and y = z (1 + tanh(sqrt(2 / pi) (z + 0.044715 z^3))) / 2.
/// The second output is there only with `keep`.
#define M3D_OP_LINEAR_GELU "linear_gelu"

/// `(dy [..., out], w [out, in], z [..., in]) -> dz`: dy w, times the slope of that function at z.
#define M3D_OP_LINEAR_GELU_GRAD "linear_gelu_grad"

/// `(x, w_gate, w_up; keep) -> y, gate, up`: gate and up are `linear` with no bias, and y = gate
/// sigmoid(gate) up. The last two outputs are there only with `keep`.
#define M3D_OP_LINEAR_SWIGLU "m3d_linear_swiglu"

/// `(dy [..., out], w [out, in], gate [..., in], up like gate) -> dgate, dup`: dy w, times that function's
/// derivatives.
#define M3D_OP_LINEAR_SWIGLU_GRAD "m3d_linear_swiglu_grad"

/// `(table, ids, sum like y; first_row) -> y over sum`: `embedding`, plus `sum`.
#define M3D_OP_EMBEDDING_ADD "embedding_add"

/// `(x, sample_index, sum like x; probability, key, first_row) -> y over x`: `dropout`, plus `sum`.
#define M3D_OP_DROPOUT_ADD "dropout_add"

/// `(x, gain, bias?, sample_index?, sum? like x; eps, center, probability, key, first_row) -> y, statistics,
/// total over x`: total is x, after `dropout` if there is a `sample_index`, plus `sum`. The other two are
/// `norm` of the total as it is stored.
#define M3D_OP_ADD_NORM "add_norm"

/// `(dy, x, gain, statistics, sum?, dgain!?, dbias!?, sample_index; center, probability, key, first_row)
/// -> dx over dy, dropped`: `norm_grad`, and `dropout` of its result.
#define M3D_OP_NORM_GRAD_DROPOUT "norm_grad_dropout"

#endif
