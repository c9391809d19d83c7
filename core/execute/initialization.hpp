// Giving parameters their starting values.
#pragma once

#include "core/execute/machine.hpp"
#include "core/plan/plan.hpp"

namespace m3d::core {

/// Writes `count` values from the whole tensor's row-major index `first`. Several threads call it at once.
using ValueSource = std::function<void(int64_t first, int64_t count, double* values)>;

/// Fills this rank's box of a floating-point buffer. Values are made on the host, so all devices start alike.
void fill_buffer(Machine& machine, ThreadPool& threads, const Buffer& buffer, const ValueSource& source);

/// Fills the constants and, if `saved_too`, the master weights: from `model.from` where that has them, and
/// otherwise from the initializers that their layers declared. Returns those that it lacks, but no adapters.
std::vector<const Parameter*> initialize_weights(Machine& machine, Host& host, Plan& plan, bool saved_too);

}  // namespace m3d::core
