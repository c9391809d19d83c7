/// @file
/// A kernel provider: implementations of ops for a device.
#ifndef M3D_KERNELS_H
#define M3D_KERNELS_H

#include <m3d/device.h>

/// One node, as a kernel sees it. It stays at one address, with the same shapes, from `prepare`
/// to `release`. The tensors' pointers are set only during `launch`.
typedef struct m3d_call {
  uint64_t size;                     ///< Set by the host.
  const char* op;                    ///< The same name as m3d_kernel::op.
  const m3d_tensor* const* inputs;   ///< An input that is left out is NULL, or past the end.
  const m3d_tensor* const* outputs;  ///< One may share an input's memory, where the op allows that.
  const m3d_attribute* attributes;   ///< Without those that are 0 or false.
  uint32_t input_count;              ///< The length of `inputs`.
  uint32_t output_count;             ///< The length of `outputs`.
  uint32_t attribute_count;          ///< The length of `attributes`.
  uint32_t reserved;                 ///< Always 0.
} m3d_call;

/// What a launch runs with.
typedef struct m3d_launch {
  uint64_t size;       ///< Set by the host.
  m3d_stream* stream;  ///< All of the kernel's work goes on it.
  void* workspace;     ///< Device memory, aligned to 256 bytes. It holds garbage at each launch.
} m3d_launch;

/// The choices that a run's kernels made by timing. The host stores them with the run, and gives all ranks
/// the same, so that a resumed run and every replica round alike.
typedef struct m3d_tuner {
  uint64_t size;       ///< Set by the host.
  void* host;          ///< The first argument of the two functions.
  m3d_stream* stream;  ///< For the work that is timed.
  /// The choice under a key, or -1 if there is none. A key is one line of text. It names the problem, and all
  /// that gives a choice its meaning, such as the card and a library's version.
  int64_t (*find)(void* host, const char* key);
  /// Records a choice, which is not negative.
  void (*keep)(void* host, const char* key, int64_t choice);
} m3d_tuner;

/// Flags of m3d_kernel.
enum {
  M3D_KERNEL_COUNTED = 1,  ///< It honours m3d_tensor::count.
  /// It honours m3d_tensor::strides, or declines them: an operand may be some columns of a wider matrix.
  M3D_KERNEL_STRIDED = 2
};

/// The most nodes that m3d_kernel::launch_series gets at once.
#define M3D_LONGEST_SERIES 1024

/// One implementation of an op. Its results must be the same, bit for bit, at every launch with
/// the same inputs.
///
/// The host passes over a kernel when a node has an attribute or an input that the kernel does not
/// list. So an op can gain a feature, and an old kernel will not silently ignore it.
typedef struct m3d_kernel {
  uint64_t size;                  ///< Set by the plugin.
  const char* op;                 ///< The name of the op that it implements.
  const char* device;             ///< The name of the device that it runs on.
  const char* const* attributes;  ///< Those that it understands; the list ends with NULL.
  uint32_t input_count;           ///< How many of the op's inputs it understands.
  uint32_t flags;                 ///< Any sum of M3D_KERNEL_COUNTED and M3D_KERNEL_STRIDED.
  void* context;                  ///< The provider's own.
  /// M3D_OK, or M3D_DECLINED with a reason that `m3d plan` shows.
  m3d_status (*supports)(void* context, const m3d_call* call, const m3d_sink* sink);
  /// Chooses an algorithm and states its scratch memory. It allocates nothing that grows with the
  /// tensors, because planning calls it for models that do not fit.
  m3d_status (*prepare)(void* context, const m3d_call* call, void** prepared, uint64_t* workspace_bytes,
                        const m3d_sink* sink);
  /// Queues the work on the stream. It allocates nothing, and does not wait for the device. A device that has
  /// m3d_device::run may call it later, on a thread of its own, but never two of a rank's launches at once.
  m3d_status (*launch)(void* prepared, const m3d_call* call, const m3d_launch* launch, const m3d_sink* sink);
  /// Frees what `prepare` made. It is called once for each `prepare` that succeeded.
  void (*release)(void* prepared);

  /// NULL, or why it is only a last resort, as in "writes its scores to memory". A run that takes it says so.
  const char* slow;
  /// May be NULL. Chooses among algorithms for a node, all of which fit the workspace that `prepare` stated.
  /// It takes a choice that `find` has (past its last, the last), and otherwise times them and calls `keep`.
  /// It runs before the run's memory is allocated, so it may allocate some of its own, and wait for the
  /// device. It may be called again, or never.
  m3d_status (*tune)(void* prepared, const m3d_call* call, const m3d_tuner* tuner, const m3d_sink* sink);
  /// May be NULL. Does what `launch` would for each of `count` consecutive nodes, at most M3D_LONGEST_SERIES,
  /// with the first one's `prepared` and workspace. None has outputs, and none touches what another changes,
  /// unless that is an fp64 scalar which both change.
  m3d_status (*launch_series)(void* prepared, const m3d_call* const* calls, uint64_t count,
                              const m3d_launch* launch, const m3d_sink* sink);
} m3d_kernel;

/// The versioned name of m3d_kernels.
#define M3D_KERNELS_KIND "m3d.kernels/1"

/// A provider. Its manifest provides `device`, and `priority`: providers are tried from the
/// highest down, and one with priority 0 is loaded only if `[kernels]` names it.
typedef struct m3d_kernels {
  M3D_COMPONENT_MEMBERS;
  /// Its kernels, best first, and NULL past the last. They live as long as the provider.
  const m3d_kernel* (*kernel)(void* self, uint64_t index);
} m3d_kernels;

#endif
