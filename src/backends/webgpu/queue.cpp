#include "backends/webgpu/queue.hpp"

#include <algorithm>
#include <cstring>

#include "base/fail.hpp"

namespace adjoin::webgpu {
namespace {

/// What a write is taken to hold at least.
constexpr int64_t kLeastWriteBytes = 16 << 10;

Owned<c::Buffer> create_buffer(c::Device device, int64_t bytes, c::BufferUsage usage) {
  const c::BufferDescriptor descriptor{.usage = usage, .size = static_cast<std::uint64_t>(bytes)};
  return own(api().DeviceCreateBuffer(device, &descriptor), api().BufferRelease,
             "allocate an array");
}

}  // namespace

Commands::Commands(c::Device device, const c::ComputePassTimestampWrites* timestamps)
    : timestamps_(timestamps),
      encoder_(own(api().DeviceCreateCommandEncoder(device, nullptr), api().CommandEncoderRelease,
                   "record commands")) {}

void Commands::dispatch(const Compute& compute, c::BindGroup group, const gpu::Grid& grid) {
  if (!pass_) {
    const c::ComputePassDescriptor descriptor{.timestampWrites = timestamps_};
    pass_ = own(api().CommandEncoderBeginComputePass(encoder_.get(), &descriptor),
                api().ComputePassEncoderRelease, "record commands");
  }
  api().ComputePassEncoderSetPipeline(pass_.get(), compute.pipeline.get());
  api().ComputePassEncoderSetBindGroup(pass_.get(), 0, group, 0, nullptr);
  api().ComputePassEncoderDispatchWorkgroups(pass_.get(), grid[0], grid[1], grid[2]);
}

void Commands::copy(Place target, Place source, int64_t bytes) {
  end_pass();
  api().CommandEncoderCopyBufferToBuffer(encoder_.get(), source.buffer, source.offset,
                                         target.buffer, target.offset, bytes);
}

void Commands::resolve_timestamps(c::Buffer target) {
  end_pass();
  api().CommandEncoderResolveQuerySet(encoder_.get(), timestamps_->querySet, 0, 2, target, 0);
}

Owned<c::CommandBuffer> Commands::finish() {
  end_pass();
  // To submit invalid commands would abort.
  return own(api().CommandEncoderFinish(encoder_.get(), nullptr), api().CommandBufferRelease,
             "record commands");
}

void Commands::end_pass() {
  if (pass_) api().ComputePassEncoderEnd(pass_.get());
  pass_.reset();
}

Queue::Queue(const Abilities& abilities)
    : device_(open_device(abilities.adapter, features_of(abilities), abilities.limits)),
      queue_(api().DeviceGetQueue(device_)),
      staging_(create_buffer(device_, kStagingBytes + (2 * kWordBytes),
                             c::BufferUsage::MapRead | c::BufferUsage::CopyDst)) {}

double Queue::seconds_per_tick() const { return api().QueueGetTimestampPeriod(queue_) * 1e-9; }

void Queue::check_not_lost() const {
  if (is_lost_) fail<DeviceError>("webgpu: the device was lost, and its arrays with it");
}

Owned<c::Buffer> Queue::make_buffer(int64_t bytes, c::BufferUsage more) const {
  using enum c::BufferUsage;
  return create_buffer(device_, bytes, Storage | CopySrc | CopyDst | more);
}

void Queue::destroy(c::Buffer buffer) {
  if (gpu::is_forked()) return;
  const std::scoped_lock lock(mutex_);
  if (!is_lost_) api().BufferDestroy(buffer);
}

Compute Queue::compile(std::string_view source) const {
  const char* const action = "compile a kernel";
  const c::ShaderSourceWGSL wgsl{{nullptr, c::SType::ShaderSourceWGSL},
                                 {source.data(), source.size()}};
  const c::ShaderModuleDescriptor descriptor{&wgsl.chain};
  const Owned<c::ShaderModule> module =
      own(api().DeviceCreateShaderModule(device_, &descriptor), api().ShaderModuleRelease, action);
  const c::ComputePipelineDescriptor stage{.compute = {nullptr, module.get(), {"main", 4}}};
  Compute compute{own(api().DeviceCreateComputePipeline(device_, &stage),
                      api().ComputePipelineRelease, action)};
  compute.layout = own(api().ComputePipelineGetBindGroupLayout(compute.pipeline.get(), 0),
                       api().BindGroupLayoutRelease, action);
  return compute;
}

Owned<c::BindGroup> Queue::bind(const Compute& compute,
                                std::span<const c::BindGroupEntry> entries) const {
  const c::BindGroupDescriptor descriptor{
      .layout = compute.layout.get(), .entryCount = entries.size(), .entries = entries.data()};
  return own(api().DeviceCreateBindGroup(device_, &descriptor), api().BindGroupRelease,
             "bind a kernel's arguments");
}

/// After an abort, nothing is known of the device's state.
template <class Function>
void Queue::guarded(const Function& function) {
  const auto call = [](const void* closure) { (*static_cast<const Function*>(closure))(); };
  is_lost_ = is_lost_ || !survives(call, &function);
  check("run commands");
  check_not_lost();
}

void Queue::submit(c::CommandBuffer commands) {
  pending_bytes_ = 0;
  guarded(
      [&, submit = api().QueueSubmit] { submit(queue_, commands != nullptr ? 1 : 0, &commands); });
}

void Queue::wait() {
  guarded([&, poll = api().DevicePoll] {
    while (poll(device_, 1, nullptr) == 0) {
    }
  });
}

void Queue::write(Place target, const void* host, int64_t bytes) {
  const auto write = api().QueueWriteBuffer;
  const std::scoped_lock lock(mutex_);
  guarded([&] { write(queue_, target.buffer, target.offset, host, bytes); });
  pending_bytes_ += std::max(bytes, kLeastWriteBytes);
  if (pending_bytes_ < kStagingBytes) return;
  submit(nullptr);
  wait();
}

void Queue::run(Commands& commands, void* host, Place source, int64_t bytes) {
  const Api& functions = api();
  const int64_t skipped = source.offset % kWordBytes;
  const int64_t staged = round_up(skipped + bytes, kWordBytes);
  const std::scoped_lock lock(mutex_);
  if (bytes > 0) commands.copy({staging_.get()}, source + -skipped, staged);
  submit(commands.finish().get());
  if (bytes == 0) {
    wait();
    return;
  }

  c::MapAsyncStatus status = {};
  const auto answer = [](c::MapAsyncStatus given, c::StringView, void* result, void*) {
    *static_cast<c::MapAsyncStatus*>(result) = given;
  };
  functions.BufferMapAsync(staging_.get(), c::MapMode::Read, 0, staged,
                           {nullptr, c::CallbackMode::AllowSpontaneous, answer, &status});
  wait();
  if (status != c::MapAsyncStatus::Success)
    fail<DeviceError>("webgpu: cannot read the device's memory");
  guarded([&] {
    const void* const mapped = functions.BufferGetConstMappedRange(staging_.get(), 0, staged);
    std::memcpy(host, static_cast<const std::byte*>(mapped) + skipped, bytes);
    functions.BufferUnmap(staging_.get());
  });
}

}  // namespace adjoin::webgpu
