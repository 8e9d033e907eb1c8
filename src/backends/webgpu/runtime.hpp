// The memory of one WebGPU device, and copies.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>

#include "backends/gpu/heap.hpp"
#include "backends/webgpu/queue.hpp"
#include "exec/runtime.hpp"

namespace adjoin::webgpu {

/// WebGPU has no addresses, so those of its memory are made up. None is used for two buffers.
class Runtime final : public exec::Runtime {
 public:
  /// The process's one runtime for that device, which is never destroyed.
  static std::shared_ptr<Runtime> open(int index);
  /// Makes `open` give this one from now on, as a test does to take abilities away. Arrays do not
  /// carry over.
  static void install(const std::shared_ptr<Runtime>& runtime);

  Runtime(int index, Abilities abilities);

  Device device() const override { return Device::webgpu(index_); }
  std::shared_ptr<void> allocate(int64_t bytes) override;
  int64_t largest_allocation() const override { return abilities_.buffer_bytes; }
  void upload(void* target, const void* host, int64_t bytes) override;
  void download(void* host, const void* source, int64_t bytes) override;
  void copy(void* target, const void* source, int64_t bytes) override;
  std::unique_ptr<exec::Context> make_context(const exec::Plan& plan) override;

  const Abilities& abilities() const { return abilities_; }
  Queue& queue() { return queue_; }
  /// Of memory from `allocate`.
  Place locate(const void* address, int64_t bytes) const;

 private:
  struct Block;

  std::unique_ptr<Block> make_block(int64_t bytes);
  /// For what a command cannot copy: parts of words, or within one buffer.
  void copy_by_kernel(Place target, Place source, int64_t bytes);

  int index_;
  Abilities abilities_;
  Queue queue_;
  std::atomic<int64_t> allocated_bytes_ = 0;
  std::uint64_t next_address_;
  gpu::Heap heap_;

  std::mutex copier_mutex_;
  std::optional<Compute> copier_;
  /// The copier's parameters, and then a word on its way from the host.
  Owned<c::Buffer> copier_memory_;
};

}  // namespace adjoin::webgpu
