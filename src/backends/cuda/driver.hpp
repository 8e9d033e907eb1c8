// The part of CUDA's driver API that the back end uses. It is declared here, after cuda.h, so that
// the build needs no toolkit. Device addresses are 64-bit integers there and pointers here.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>

namespace adjoin::cuda {

using Status = int;
using ContextHandle = struct OpaqueContext*;
using StreamHandle = struct OpaqueStream*;
using EventHandle = struct OpaqueEvent*;
using ModuleHandle = struct OpaqueModule*;
using FunctionHandle = struct OpaqueFunction*;
using GraphHandle = struct OpaqueGraph*;
using ReplayHandle = struct OpaqueGraphExec*;

inline constexpr Status kSuccess = 0;
inline constexpr Status kOutOfMemory = 2;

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

  Status (*create_event)(EventHandle*, unsigned flags);
  Status (*destroy_event)(EventHandle);
  Status (*record_event)(EventHandle, StreamHandle);
  Status (*elapsed_time)(float* milliseconds, EventHandle start, EventHandle end);

  Status (*load_module)(ModuleHandle*, const void* image);
  Status (*unload_module)(ModuleHandle);
  Status (*module_function)(FunctionHandle*, ModuleHandle, const char* name);
  Status (*launch)(FunctionHandle, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                   unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                   StreamHandle, void** arguments, void** extra);

  Status (*begin_capture)(StreamHandle, int mode);
  Status (*end_capture)(StreamHandle, GraphHandle*);
  Status (*destroy_graph)(GraphHandle);
  Status (*instantiate)(ReplayHandle*, GraphHandle, std::uint64_t flags);
  Status (*replay)(ReplayHandle, StreamHandle);
  Status (*destroy_replay)(ReplayHandle);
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
    const CurrentContext current(context);
    destroy(handle);
  }
};

template <class Handle>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Release<Handle>>;

}  // namespace adjoin::cuda
