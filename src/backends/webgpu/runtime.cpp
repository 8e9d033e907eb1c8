#include "backends/webgpu/runtime.hpp"

#include <algorithm>
#include <cstring>

#include "backends/gpu/registry.hpp"
#include "backends/webgpu/context.hpp"
#include "base/fail.hpp"

namespace adjoin::webgpu {
namespace {

constexpr int64_t kBlockBytes = 32 << 20;
constexpr int64_t kIdleBytes = 16 * kBlockBytes;

constexpr int64_t kCopierThreads = 128;
constexpr int64_t kCopierBytes = 16 << 20;
/// Where in the copier's memory the word from the host goes.
constexpr int64_t kLooseWord = 256;

/// A thread writes one word of the target, of which some bytes may stay.
constexpr std::string_view kCopier = R"(
struct Range { source: u32, begin: u32, end: u32 }
@group(0) @binding(0) var<storage, read_write> range: Range;
@group(0) @binding(1) var<storage, read_write> source: array<u32>;
@group(0) @binding(2) var<storage, read_write> copy: array<u32>;
@compute @workgroup_size(128)
fn main(@builtin(global_invocation_id) thread: vec3<u32>) {
  let word = range.begin / 4u + thread.x;
  if (4u * word >= range.end) { return; }
  var bits = copy[word];
  for (var byte = max(4u * word, range.begin); byte < min(4u * word + 4u, range.end); byte++) {
    let origin = range.source + (byte - range.begin);
    bits = insertBits(bits, source[origin / 4u] >> (origin % 4u * 8u), byte % 4u * 8u, 8u);
  }
  copy[word] = bits;
})";

gpu::Registry<Runtime>& registry() { return gpu::Registry<Runtime>::of("webgpu"); }

}  // namespace

struct Runtime::Block : gpu::Heap::Block {
  Block(Runtime& runtime, int64_t size)
      : runtime(runtime), buffer(runtime.queue_.make_buffer(size)) {
    bytes = size;
    runtime.allocated_bytes_ += bytes;
  }

  ~Block() override {
    runtime.allocated_bytes_ -= bytes;
    runtime.queue_.destroy(buffer.get());
  }

  Runtime& runtime;
  Owned<c::Buffer> buffer;
};

std::shared_ptr<Runtime> Runtime::open(int index) {
  return registry().open(Device::webgpu(index), "WebGPU adapter", find_devices);
}

void Runtime::install(const std::shared_ptr<Runtime>& runtime) { registry().install(runtime); }

Runtime::Runtime(int index, Abilities abilities)
    : index_(index),
      abilities_(std::move(abilities)),
      queue_(abilities_),
      next_address_(kBlockBytes),
      heap_([this](int64_t bytes) { return make_block(bytes); }, kBlockBytes, kIdleBytes),
      copier_memory_(queue_.make_buffer(kLooseWord + kWordBytes)) {}

std::unique_ptr<Runtime::Block> Runtime::make_block(int64_t bytes) {
  if (bytes > std::min(abilities_.buffer_bytes, abilities_.memory_bytes - allocated_bytes_))
    return nullptr;
  try {
    auto block = std::make_unique<Block>(*this, bytes);
    block->address = std::exchange(next_address_, next_address_ + bytes + gpu::Heap::kAlignment);
    return block;
  } catch (const MemoryError&) {
    return nullptr;
  }
}

std::shared_ptr<void> Runtime::allocate(int64_t bytes) {
  if (bytes > abilities_.buffer_bytes) {
    fail<MemoryError>("webgpu: cannot allocate {} bytes, since a buffer on {} holds at most {}",
                      bytes, abilities_.name, abilities_.buffer_bytes);
  }
  if (std::shared_ptr<void> memory = heap_.allocate(bytes)) return memory;
  fail<MemoryError>("webgpu: {} has no room for {} bytes", abilities_.name, bytes);
}

Place Runtime::locate(const void* address, int64_t bytes) const {
  const auto [block, offset] = heap_.locate(address, bytes);
  return {static_cast<const Block*>(block)->buffer.get(), offset};
}

void Runtime::upload(void* target, const void* host, int64_t bytes) {
  if (bytes == 0) return;
  const Place start = locate(target, bytes);
  int64_t piece = 0;
  for (int64_t done = 0; done < bytes; done += piece) {
    const Place place = start + done;
    const void* const source = static_cast<const std::byte*>(host) + done;
    piece = std::min(bytes - done, kWordBytes - (place.offset % kWordBytes));
    if (piece == kWordBytes) {
      piece = std::min(round_down(bytes - done, kWordBytes), Queue::kStagingBytes);
      queue_.write(place, source, piece);
      continue;
    }
    std::uint32_t word = 0;
    std::memcpy(&word, source, piece);
    const Place loose{copier_memory_.get(), kLooseWord};
    const std::scoped_lock lock(copier_mutex_);
    queue_.write(loose, &word, kWordBytes);
    copy_by_kernel(place, loose, piece);
  }
}

void Runtime::download(void* host, const void* source, int64_t bytes) {
  if (bytes == 0) return;
  const Place place = locate(source, bytes);
  for (int64_t done = 0; done < bytes; done += Queue::kStagingBytes) {
    Commands none(queue_.device());
    queue_.run(none, static_cast<std::byte*>(host) + done, place + done,
               std::min(bytes - done, Queue::kStagingBytes));
  }
}

void Runtime::copy(void* target, const void* source, int64_t bytes) {
  if (bytes == 0) return;
  const Place to = locate(target, bytes);
  const Place from = locate(source, bytes);
  if (to.buffer != from.buffer && (to.offset | from.offset | bytes) % kWordBytes == 0) {
    Commands commands(queue_.device());
    commands.copy(to, from, bytes);
    queue_.run(commands);
    return;
  }
  const std::scoped_lock lock(copier_mutex_);
  for (int64_t done = 0; done < bytes; done += kCopierBytes) {
    copy_by_kernel(to + done, from + done, std::min(bytes - done, kCopierBytes));
  }
}

void Runtime::copy_by_kernel(Place target, Place source, int64_t bytes) {
  if (!copier_) copier_ = queue_.compile(kCopier);
  const int64_t source_lead = source.offset % abilities_.alignment;
  const int64_t target_lead = target.offset % abilities_.alignment;
  const std::array range = {static_cast<std::uint32_t>(source_lead),
                            static_cast<std::uint32_t>(target_lead),
                            static_cast<std::uint32_t>(target_lead + bytes)};
  queue_.write({copier_memory_.get()}, range.data(), sizeof(range));
  const std::array entries = {
      entry_for(0, {copier_memory_.get()}, sizeof(range)),
      entry_for(1, source + -source_lead, round_up(source_lead + bytes, kWordBytes)),
      entry_for(2, target + -target_lead, round_up(target_lead + bytes, kWordBytes))};
  const Owned<c::BindGroup> group = queue_.bind(*copier_, entries);
  const int64_t words = divide_up(bytes, kWordBytes) + 1;
  Commands commands(queue_.device());
  commands.dispatch(*copier_, group.get(), {divide_up(words, kCopierThreads), 1, 1});
  queue_.run(commands);
}

std::unique_ptr<exec::Context> Runtime::make_context(const exec::Plan& plan) {
  return webgpu::make_context(*this, plan);
}

}  // namespace adjoin::webgpu
