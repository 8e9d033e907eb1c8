// One opened NVIDIA GPU, and what its plans' steps are made of.
#pragma once

#include <memory>
#include <span>

#include "backends/cuda/driver.hpp"
#include "backends/cuda/memory_pool.hpp"
#include "exec/executable_of.hpp"
#include "exec/runtime.hpp"

namespace adjoin::cuda {

/// Every buffer that a step is given starts at a multiple of this many bytes.
inline constexpr int kArgumentAlignment = 16;

/// Where, and on what, a step is launched.
struct Launch {
  StreamHandle stream = nullptr;
  /// The step's buffers, then the run's exec::IndexFault.
  std::span<void* const> buffers;
  /// For each of `buffers`, where that address is stored: the form that cuLaunchKernel takes.
  void** arguments = nullptr;
  void* workspace = nullptr;
  /// Whether the work just ahead in the stream is a Launchable of the same plan.
  bool follows_step = false;
};

/// The executables of this back end.
class Launchable : public exec::Executable {
 public:
  /// Queues the work, in the current context. The stream may be recording.
  virtual void launch(const Launch& launch) const = 0;
  /// Scratch memory that is needed until the work ends.
  virtual std::int64_t workspace_bytes() const { return 0; }
};

/// Null for a host call or control flow.
inline const Launchable* launchable_of(const exec::Step& step) {
  return exec::executable_of<Launchable>(step);
}

/// The most that any of the plan's own steps needs.
std::int64_t workspace_bytes_of(const exec::Plan& plan);

/// Whether a step may start before the one ahead of it ends.
inline bool follows_launchable(const exec::Plan& plan, const exec::Step& step) {
  return &step != plan.steps.data() && launchable_of(*(&step - 1)) != nullptr;
}

/// Works in the GPU's primary context, which other CUDA libraries in the process share.
class Runtime final : public exec::Runtime {
 public:
  /// The process's one runtime for that GPU.
  static std::shared_ptr<Runtime> open(int index);

  explicit Runtime(int index);

  Device device() const override { return Device::cuda(index_); }
  std::shared_ptr<void> allocate(std::int64_t bytes) override { return pool_->allocate(bytes); }
  void upload(void* target, const void* host, std::int64_t bytes) override;
  void download(void* host, const void* source, std::int64_t bytes) override;
  void copy(void* target, const void* source, std::int64_t bytes) override;
  std::unique_ptr<exec::Context> make_context(const exec::Plan& plan) override;
  bool stays_on_device(const exec::ControlFlow& control) const override;

  const Properties& properties() const { return properties_; }
  ContextHandle context() const { return context_; }

 private:
  void transfer(decltype(Driver::copy) start, void* target, const void* source,
                std::int64_t bytes) const;

  int index_;
  Properties properties_;
  ContextHandle context_ = nullptr;
  std::shared_ptr<MemoryPool> pool_;
};

}  // namespace adjoin::cuda
