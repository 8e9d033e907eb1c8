// The part of CUDA's driver API that the back end uses. It is declared here, after cuda.h, so that
// the build needs no toolkit. Device addresses are 64-bit integers there and pointers here.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>

#include "backends/gpu/fork.hpp"

namespace adjoin::cuda {

using Status = int;
using ContextHandle = struct OpaqueContext*;
using StreamHandle = struct OpaqueStream*;
using EventHandle = struct OpaqueEvent*;
using ModuleHandle = struct OpaqueModule*;
using FunctionHandle = struct OpaqueFunction*;
using GraphHandle = struct OpaqueGraph*;
using NodeHandle = struct OpaqueGraphNode*;
using ConditionHandle = std::uint64_t;
using ReplayHandle = struct OpaqueGraphExec*;

inline constexpr Status kSuccess = 0;
inline constexpr Status kOutOfMemory = 2;
inline constexpr Status kNotReady = 600;

/// CU_STREAM_NON_BLOCKING. Recording on an ordered stream would bar all use of the default one.
inline constexpr unsigned kIndependentStream = 1;
/// CU_STREAM_CAPTURE_MODE_RELAXED, which restricts no other thread.
inline constexpr int kRelaxedCapture = 2;

/// CUgraphNodeParams, for a node of type CU_GRAPH_NODE_TYPE_CONDITIONAL.
struct ConditionalNode {
  enum class Kind : std::uint32_t { If, While };

  int node_type = 13;
  std::array<int, 3> reserved = {};
  ConditionHandle condition = 0;
  Kind kind = Kind::If;
  unsigned body_count = 1;
  /// Set by the driver.
  GraphHandle* bodies = nullptr;
  ContextHandle context = nullptr;
  std::array<std::int64_t, 26> padding = {};
};
static_assert(sizeof(ConditionalNode) == 256);

/// CUlaunchAttribute, for CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION: the kernel may
/// start before the one ahead of it ends.
struct OverlapAttribute {
  int id = 6;
  alignas(8) int is_allowed = 1;
  std::array<int, 15> padding = {};
};
static_assert(sizeof(OverlapAttribute) == 72);

/// CUlaunchConfig
struct LaunchConfiguration {
  std::array<unsigned, 3> grid = {1, 1, 1};
  std::array<unsigned, 3> block = {1, 1, 1};
  unsigned shared_bytes = 0;
  StreamHandle stream = nullptr;
  const OverlapAttribute* attributes = nullptr;
  unsigned attribute_count = 0;
};

/// CUtensorMap
struct alignas(128) TensorMap {
  std::array<std::uint64_t, 16> words = {};
};

struct Driver {
  /// 12 for a driver of CUDA 12.x.
  int major_version = 0;

  Status (*error_text)(Status, const char**);
  Status (*device_count)(int*);
  Status (*device_at)(int* device, int index);
  Status (*device_name)(char*, int capacity, int device);
  Status (*device_attribute)(int*, int attribute, int device);
  Status (*device_memory)(std::size_t*, int device);
  Status (*retain_primary_context)(ContextHandle*, int device);
  Status (*push_context)(ContextHandle);
  Status (*pop_context)(ContextHandle*);

  Status (*allocate)(void**, std::size_t);
  Status (*free)(void*);
  Status (*allocate_pinned)(void**, std::size_t, unsigned flags);
  Status (*free_pinned)(void*);
  Status (*pinned_address)(void** on_device, void* on_host, unsigned flags);
  Status (*upload)(void* target, const void* source, std::size_t, StreamHandle);
  Status (*download)(void* target, const void* source, std::size_t, StreamHandle);
  Status (*copy)(void* target, const void* source, std::size_t, StreamHandle);

  Status (*create_stream)(StreamHandle*, unsigned flags);
  Status (*destroy_stream)(StreamHandle);
  Status (*synchronize)(StreamHandle);
  Status (*query_stream)(StreamHandle);

  Status (*create_event)(EventHandle*, unsigned flags);
  Status (*destroy_event)(EventHandle);
  Status (*record_event)(EventHandle, StreamHandle);
  Status (*elapsed_time)(float* milliseconds, EventHandle start, EventHandle end);

  Status (*load_module)(ModuleHandle*, const void* image);
  Status (*unload_module)(ModuleHandle);
  Status (*module_function)(FunctionHandle*, ModuleHandle, const char* name);
  Status (*set_function_attribute)(FunctionHandle, int attribute, int value);
  Status (*encode_tensor_map)(TensorMap*, int type, std::uint32_t rank, void* first,
                              const std::int64_t* extents, const std::int64_t* strides,
                              const std::uint32_t* box, const std::uint32_t* steps, int interleave,
                              int swizzle, int promotion, int fill);
  Status (*launch)(const LaunchConfiguration*, FunctionHandle, void** arguments, void** extra);

  Status (*begin_capture)(StreamHandle, int mode);
  Status (*end_capture)(StreamHandle, GraphHandle*);
  Status (*destroy_graph)(GraphHandle);
  Status (*instantiate)(ReplayHandle*, GraphHandle, std::uint64_t flags);
  Status (*replay)(ReplayHandle, StreamHandle);
  Status (*destroy_replay)(ReplayHandle);

  /// Whether graphs keep the overlap of kernels, as they do from CUDA 12.3.
  bool records_overlap = false;
  /// Whether graphs can loop and branch, as they can from CUDA 12.4. If not, the rest is null.
  bool has_conditional_nodes = false;
  Status (*create_condition)(ConditionHandle*, GraphHandle, ContextHandle, unsigned initial,
                             unsigned flags);
  Status (*add_node)(NodeHandle*, GraphHandle, const NodeHandle* after, const void* edges,
                     std::size_t after_count, ConditionalNode*);
  Status (*capture_state)(StreamHandle, int* status, std::uint64_t* id, GraphHandle*,
                          const NodeHandle** last, const void** edges, std::size_t* last_count);
  Status (*continue_capture)(StreamHandle, NodeHandle* after, const void* edges,
                             std::size_t after_count, unsigned flags);
  Status (*begin_capture_into)(StreamHandle, GraphHandle, const NodeHandle* after,
                               const void* edges, std::size_t after_count, int mode);
};

/// Opens and initialises the driver on first use. Throws DeviceError.
const Driver& driver();

/// Throws MemoryError or DeviceError unless `status` is success. `action` follows "cannot".
void check(Status status, const char* action);

/// What the driver says of a GPU. Asking opens no context on it.
struct Properties {
  int device = 0;
  std::string name;
  /// 90 for compute capability 9.0.
  int architecture = 0;
  int processors = 0;
  /// Of each processor.
  int shared_bytes = 0;
  std::int64_t memory_bytes = 0;
};

int device_count();
/// Throws DeviceError if there is no such GPU.
Properties properties_of(int index);

/// Makes `context` the thread's for a scope, and then restores the host program's. If that fails,
/// so does the next call to the driver, which reports it.
class CurrentContext {
 public:
  explicit CurrentContext(ContextHandle context);
  CurrentContext(const CurrentContext&) = delete;
  CurrentContext& operator=(const CurrentContext&) = delete;
  ~CurrentContext();

 private:
  bool pushed_;
};

/// Destroys a driver's object in its context. Errors are ignored: at exit the driver may go first.
template <class Handle>
struct Release {
  ContextHandle context = nullptr;
  Status (*destroy)(Handle) = nullptr;

  void operator()(Handle handle) const {
    if (gpu::is_forked()) return;
    const CurrentContext current(context);
    destroy(handle);
  }
};

template <class Handle>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Release<Handle>>;

}  // namespace adjoin::cuda
