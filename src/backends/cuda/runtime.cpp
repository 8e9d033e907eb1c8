#include "backends/cuda/runtime.hpp"

#include <algorithm>

#include "backends/cuda/context.hpp"
#include "backends/cuda/control_flow.hpp"
#include "backends/gpu/registry.hpp"

namespace adjoin::cuda {
namespace {

/// CU_STREAM_PER_THREAD, on which one thread's copies do not wait for another's runs.
StreamHandle thread_stream() { return reinterpret_cast<StreamHandle>(std::uintptr_t{2}); }

/// The share of the GPU's memory that may sit idle in the pool.
constexpr int kIdleShare = 8;

}  // namespace

std::int64_t workspace_bytes_of(const exec::Plan& plan) {
  std::int64_t bytes = 0;
  for (const exec::Step& step : plan.steps) {
    if (const Launchable* const launchable = launchable_of(step)) {
      bytes = std::max(bytes, launchable->workspace_bytes());
    }
  }
  return bytes;
}

std::shared_ptr<Runtime> Runtime::open(int index) {
  const auto make = [index] { return std::make_shared<Runtime>(index); };
  return gpu::Registry<Runtime>::of("cuda").open(index, make);
}

Runtime::Runtime(int index) : index_(index), properties_(properties_of(index)) {
  // Never released: arrays may outlive the runtime.
  check(driver().retain_primary_context(&context_, properties_.device), "open the GPU");
  pool_ = std::make_shared<MemoryPool>(context_, properties_.memory_bytes / kIdleShare);
}

void Runtime::upload(void* target, const void* host, std::int64_t bytes) {
  transfer(driver().upload, target, host, bytes);
}

void Runtime::download(void* host, const void* source, std::int64_t bytes) {
  transfer(driver().download, host, source, bytes);
}

void Runtime::copy(void* target, const void* source, std::int64_t bytes) {
  transfer(driver().copy, target, source, bytes);
}

std::unique_ptr<exec::Context> Runtime::make_context(const exec::Plan& plan) {
  return cuda::make_context(*this, plan);
}

bool Runtime::stays_on_device(const exec::ControlFlow& control) const {
  return cuda::stays_on_device(*this, control);
}

void Runtime::transfer(decltype(Driver::copy) start, void* target, const void* source,
                       std::int64_t bytes) const {
  if (bytes == 0) return;
  const CurrentContext current(context_);
  check(start(target, source, bytes, thread_stream()), "copy an array");
  check(driver().synchronize(thread_stream()), "copy an array");
}

}  // namespace adjoin::cuda
