// One opened Vulkan device: its queue, its memory, and copies.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <span>

#include "backends/gpu/exact_floats.hpp"
#include "backends/gpu/heap.hpp"
#include "backends/vulkan/abilities.hpp"
#include "compiler/backend.hpp"
#include "exec/lending_pool.hpp"
#include "exec/runtime.hpp"

namespace adjoin::vulkan {

class Runtime;

/// Command buffers, and the means to run them. For one thread at a time.
class Stream {
 public:
  explicit Stream(Runtime& runtime);

  /// It lasts as long as the stream, and may be recorded any number of times.
  VkCommandBuffer make_commands();
  /// Starts a recording, whose commands see all that ran before them.
  static void begin(VkCommandBuffer commands);
  /// Ends a recording, whose results the host can see once it has run.
  static void end(VkCommandBuffer commands);
  /// Holds back the kernels after it until those before it are done.
  static void barrier(VkCommandBuffer commands);

  /// Returns when they are done.
  void run(std::span<const VkCommandBuffer> commands);

 private:
  Runtime& runtime_;
  Owned<VkCommandPool> pool_;
  Owned<VkFence> fence_;
};

/// Where an address lies.
struct Place {
  VkBuffer buffer = nullptr;
  VkDeviceSize offset = 0;
  /// Null unless the host can use the memory.
  std::byte* mapped = nullptr;
};

/// Memory that both the host and kernels can use.
struct HostMemory {
  /// Points to the device's address for it.
  std::shared_ptr<void> memory;
  Place place;
};

/// The addresses of its memory are buffer device addresses.
class Runtime final : public exec::Runtime {
 public:
  /// The process's one runtime for that device, which is never destroyed.
  static std::shared_ptr<Runtime> open(int index);
  /// For tests: has `open` give `runtime` from now on. The one before must be kept alive.
  static void install(const std::shared_ptr<Runtime>& runtime);

  Runtime(int index, Abilities abilities);
  ~Runtime() override;

  Device device() const override { return Device::vulkan(index_); }
  std::shared_ptr<void> allocate(std::int64_t bytes) override;
  std::int64_t largest_allocation() const override;
  void upload(void* target, const void* host, std::int64_t bytes) override;
  void download(void* host, const void* source, std::int64_t bytes) override;
  void copy(void* target, const void* source, std::int64_t bytes) override;
  std::unique_ptr<exec::Context> make_context(const exec::Plan& plan) override;

  const Abilities& abilities() const { return abilities_; }
  /// Measured at the first call.
  gpu::Exactness exactness();
  /// For f16 or bf16. Checked at the first call.
  compiler::MatrixUnit matrix_unit(DType half);
  VkDevice handle() const { return handle_; }
  /// Every kernel's: one push constant, the address of its arguments' addresses.
  VkPipelineLayout layout() const { return layout_.get(); }

  /// Throws MemoryError if no buffer can be so large.
  void check_size(std::int64_t bytes) const;
  HostMemory allocate_on_host(std::int64_t bytes);
  /// Of memory from `allocate`.
  Place locate(const void* address, std::int64_t bytes) const;
  void submit(std::span<const VkCommandBuffer> commands, VkFence fence);

  /// A driver need not report a lost device twice, and may then claim success for work that it
  /// has not done. So the runtime remembers, and `check_not_lost` throws DeviceError.
  void lose() { is_lost_ = true; }
  void check_not_lost(std::string_view action) const;

 private:
  struct Buffer;
  struct Copier;

  std::unique_ptr<Buffer> make_buffer(std::int64_t bytes, bool is_for_host);
  exec::LendingPool<Copier>::Loan borrow_copier();

  int index_;
  Abilities abilities_;
  VkDevice handle_;
  VkQueue queue_ = nullptr;
  std::mutex queue_mutex_;
  std::atomic<bool> is_lost_ = false;
  Owned<VkPipelineLayout> layout_;
  std::atomic<std::int64_t> allocations_ = 0;
  std::atomic<std::int64_t> device_bytes_ = 0;
  gpu::Heap device_heap_;
  gpu::Heap host_heap_;
  exec::LendingPool<Copier> copiers_;
  std::mutex exactness_mutex_;
  std::optional<gpu::Exactness> exactness_;
  std::mutex tiles_mutex_;
  std::optional<bool> are_f16_tiles_sound_;
  std::optional<bool> are_bf16_tiles_sound_;
};

/// Records a copy of `bytes` bytes, which must be more than none.
void record_copy(VkCommandBuffer commands, const Place& target, const Place& source,
                 std::int64_t bytes);

}  // namespace adjoin::vulkan
