// One opened WebGPU device: making objects, recording commands and running them.
#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>
#include <span>
#include <string_view>

#include "backends/gpu/grid.hpp"
#include "backends/webgpu/abilities.hpp"
#include "backends/webgpu/api.hpp"

namespace adjoin::webgpu {

/// Commands copy only whole words.
inline constexpr int64_t kWordBytes = 4;

struct Place {
  c::Buffer buffer = nullptr;
  int64_t offset = 0;

  Place operator+(int64_t bytes) const { return {buffer, offset + bytes}; }
};

/// A compiled shader.
struct Compute {
  Owned<c::ComputePipeline> pipeline;
  Owned<c::BindGroupLayout> layout;
};

/// WebGPU's commands run once, so each run records its own. Each sees the results of those before.
class Commands {
 public:
  /// Each run of dispatches starts and ends by writing `timestamps`, if there are any.
  explicit Commands(c::Device device, const c::ComputePassTimestampWrites* timestamps = nullptr);

  void dispatch(const Compute& compute, c::BindGroup group, const gpu::Grid& grid);
  /// Whole words, from another buffer.
  void copy(Place target, Place source, int64_t bytes);
  void resolve_timestamps(c::Buffer target);
  Owned<c::CommandBuffer> finish();

 private:
  void end_pass();

  const c::ComputePassTimestampWrites* timestamps_;
  Owned<c::CommandEncoder> encoder_;
  Owned<c::ComputePassEncoder> pass_;
};

/// Thread-safe: threads record at once, and take turns to run.
class Queue {
 public:
  /// The most that one read or write moves.
  static constexpr int64_t kStagingBytes = 8 << 20;

  explicit Queue(const Abilities& abilities);

  c::Device device() const { return device_; }
  double seconds_per_tick() const;
  /// Throws DeviceError if the device is known to be lost.
  void check_not_lost() const;

  /// For kernels and copies, and for `more`. Throws MemoryError.
  Owned<c::Buffer> make_buffer(int64_t bytes, c::BufferUsage more = {}) const;
  /// Frees the memory of an idle buffer, though bind groups may still name it.
  void destroy(c::Buffer buffer);
  /// The entry point is "main".
  Compute compile(std::string_view source) const;
  Owned<c::BindGroup> bind(const Compute& compute,
                           std::span<const c::BindGroupEntry> entries) const;

  /// Whole words, which all later commands see.
  void write(Place target, const void* host, int64_t bytes);
  /// Returns when the commands are done, having read `bytes` bytes from any `source` after them.
  void run(Commands& commands, void* host = nullptr, Place source = {}, int64_t bytes = 0);

 private:
  template <class Function>
  void guarded(const Function& function);
  void submit(c::CommandBuffer commands);
  void wait();

  c::Device device_;
  c::Queue queue_;
  std::mutex mutex_;
  Owned<c::Buffer> staging_;
  /// Of writes, which wgpu holds until the next commands.
  int64_t pending_bytes_ = 0;
  std::atomic<bool> is_lost_ = false;
};

inline c::BindGroupEntry entry_for(std::size_t binding, Place place, int64_t bytes) {
  return {nullptr, static_cast<std::uint32_t>(binding), place.buffer,
          static_cast<std::uint64_t>(place.offset), static_cast<std::uint64_t>(bytes)};
}

}  // namespace adjoin::webgpu
