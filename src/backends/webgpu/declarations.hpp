// What Adjoin uses of webgpu.h and wgpu.h, so that the build needs neither. Names are theirs, less
// the prefix. tests/python/test_webgpu.py compares all of this with the real headers.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace adjoin::webgpu::c {

/// The interface changes between major versions of wgpu-native.
inline constexpr std::uint32_t kMajorVersion = 27;

using std::size_t;
using std::uint32_t;
using std::uint64_t;

using Adapter = struct AdapterImpl*;
using BindGroup = struct BindGroupImpl*;
using BindGroupLayout = struct BindGroupLayoutImpl*;
using Buffer = struct BufferImpl*;
using CommandBuffer = struct CommandBufferImpl*;
using CommandEncoder = struct CommandEncoderImpl*;
using ComputePassEncoder = struct ComputePassEncoderImpl*;
using ComputePipeline = struct ComputePipelineImpl*;
using Device = struct DeviceImpl*;
using Instance = struct InstanceImpl*;
using QuerySet = struct QuerySetImpl*;
using Queue = struct QueueImpl*;
using ShaderModule = struct ShaderModuleImpl*;

// NOLINTBEGIN(performance-enum-size, readability-identifier-naming)

enum class AdapterType : uint32_t { DiscreteGPU = 1, IntegratedGPU = 2, CPU = 3, Unknown = 4 };
enum class BackendType : uint32_t { D3D12 = 4, Metal = 5, Vulkan = 6 };
enum class CallbackMode : uint32_t { AllowSpontaneous = 3 };
enum class ErrorType : uint32_t { OutOfMemory = 3 };
enum class FeatureName : uint32_t { TimestampQuery = 3, ShaderF16 = 10 };
enum class MapAsyncStatus : uint32_t { Success = 1 };
enum class NativeFeature : uint32_t { Subgroup = 0x30021, ShaderInt64 = 0x30026 };
enum class QueryType : uint32_t { Timestamp = 2 };
enum class SType : uint32_t { ShaderSourceWGSL = 2, InstanceExtras = 0x30006 };
enum class InstanceBackend : uint64_t { Primary = 0x2d };
enum class MapMode : uint64_t { Read = 1 };
enum class BufferUsage : uint64_t {
  MapRead = 1,
  CopySrc = 4,
  CopyDst = 8,
  Storage = 0x80,
  QueryResolve = 0x200
};

constexpr BufferUsage operator|(BufferUsage a, BufferUsage b) {
  return static_cast<BufferUsage>(static_cast<uint64_t>(a) | static_cast<uint64_t>(b));
}

// Fields whose names start with "unused" stand for a run of fields that stay zero, or go unread.

struct StringView {
  const char* data;
  size_t length;
};

struct ChainedStruct {
  const ChainedStruct* next;
  SType sType;
};

struct InstanceExtras {
  ChainedStruct chain;
  InstanceBackend backends;
  std::array<uint64_t, 8> unused;
};

struct InstanceDescriptor {
  const ChainedStruct* nextInChain;
  std::array<uint64_t, 3> unused;
};

struct AdapterInfo {
  void* nextInChain;
  StringView vendor;
  StringView architecture;
  StringView device;
  StringView description;
  BackendType backendType;
  AdapterType adapterType;
  uint32_t vendorID;
  uint32_t deviceID;
};

struct Limits {
  void* nextInChain;
  std::array<uint32_t, 11> unusedOfTextures;
  uint32_t maxStorageBuffersPerShaderStage;
  std::array<uint64_t, 2> unusedOfUniforms;
  uint64_t maxStorageBufferBindingSize;
  uint32_t minUniformBufferOffsetAlignment;
  uint32_t minStorageBufferOffsetAlignment;
  uint32_t maxVertexBuffers;
  uint64_t maxBufferSize;
  std::array<uint32_t, 5> unusedOfDrawing;
  uint32_t maxComputeWorkgroupStorageSize;
  uint32_t maxComputeInvocationsPerWorkgroup;
  uint32_t maxComputeWorkgroupSizeX;
  uint32_t maxComputeWorkgroupSizeY;
  uint32_t maxComputeWorkgroupSizeZ;
  uint32_t maxComputeWorkgroupsPerDimension;
};

using BufferMapCallback = void (*)(MapAsyncStatus, StringView, void*, void*);
using DeviceLostCallback = void (*)(const Device*, uint32_t, StringView, void*, void*);
using RequestDeviceCallback = void (*)(uint32_t, Device, StringView, void*, void*);
using UncapturedErrorCallback = void (*)(const Device*, ErrorType, StringView, void*, void*);

struct BufferMapCallbackInfo {
  const ChainedStruct* nextInChain;
  CallbackMode mode;
  BufferMapCallback callback;
  void* userdata1;
  void* userdata2;
};

struct DeviceLostCallbackInfo {
  const ChainedStruct* nextInChain;
  CallbackMode mode;
  DeviceLostCallback callback;
  void* userdata1;
  void* userdata2;
};

struct RequestDeviceCallbackInfo {
  const ChainedStruct* nextInChain;
  CallbackMode mode;
  RequestDeviceCallback callback;
  void* userdata1;
  void* userdata2;
};

struct UncapturedErrorCallbackInfo {
  const ChainedStruct* nextInChain;
  UncapturedErrorCallback callback;
  void* userdata1;
  void* userdata2;
};

struct DeviceDescriptor {
  const ChainedStruct* nextInChain;
  StringView label;
  size_t requiredFeatureCount;
  const FeatureName* requiredFeatures;
  const Limits* requiredLimits;
  std::array<uint64_t, 3> unused;
  DeviceLostCallbackInfo deviceLostCallbackInfo;
  UncapturedErrorCallbackInfo uncapturedErrorCallbackInfo;
};

struct BufferDescriptor {
  const ChainedStruct* nextInChain;
  StringView label;
  BufferUsage usage;
  uint64_t size;
  uint32_t mappedAtCreation;
};

struct ShaderSourceWGSL {
  ChainedStruct chain;
  StringView code;
};

struct ShaderModuleDescriptor {
  const ChainedStruct* nextInChain;
  StringView label;
};

struct ProgrammableStageDescriptor {
  const ChainedStruct* nextInChain;
  ShaderModule module;
  StringView entryPoint;
  std::array<uint64_t, 2> unused;
};

struct ComputePipelineDescriptor {
  const ChainedStruct* nextInChain;
  StringView label;
  void* layout;
  ProgrammableStageDescriptor compute;
};

struct BindGroupEntry {
  const ChainedStruct* nextInChain;
  uint32_t binding;
  Buffer buffer;
  uint64_t offset;
  uint64_t size;
  std::array<uint64_t, 2> unused;
};

struct BindGroupDescriptor {
  const ChainedStruct* nextInChain;
  StringView label;
  BindGroupLayout layout;
  size_t entryCount;
  const BindGroupEntry* entries;
};

struct QuerySetDescriptor {
  const ChainedStruct* nextInChain;
  StringView label;
  QueryType type;
  uint32_t count;
};

struct ComputePassTimestampWrites {
  QuerySet querySet;
  uint32_t beginningOfPassWriteIndex;
  uint32_t endOfPassWriteIndex;
};

struct ComputePassDescriptor {
  const ChainedStruct* nextInChain;
  StringView label;
  const ComputePassTimestampWrites* timestampWrites;
};

struct Future {
  uint64_t id;
};

// clang-format off
#define ADJOIN_WEBGPU_FUNCTIONS(X) \
  X(AdapterGetInfo, uint32_t(Adapter, AdapterInfo*)) \
  X(AdapterGetLimits, uint32_t(Adapter, Limits*)) \
  X(AdapterHasFeature, uint32_t(Adapter, FeatureName)) \
  X(AdapterInfoFreeMembers, void(AdapterInfo)) \
  X(AdapterRequestDevice, Future(Adapter, const DeviceDescriptor*, RequestDeviceCallbackInfo)) \
  X(BindGroupLayoutRelease, void(BindGroupLayout)) \
  X(BindGroupRelease, void(BindGroup)) \
  X(BufferDestroy, void(Buffer)) \
  X(BufferGetConstMappedRange, const void*(Buffer, size_t, size_t)) \
  X(BufferMapAsync, Future(Buffer, MapMode, size_t, size_t, BufferMapCallbackInfo)) \
  X(BufferRelease, void(Buffer)) \
  X(BufferUnmap, void(Buffer)) \
  X(CommandBufferRelease, void(CommandBuffer)) \
  X(CommandEncoderBeginComputePass, ComputePassEncoder(CommandEncoder, const ComputePassDescriptor*)) \
  X(CommandEncoderCopyBufferToBuffer, void(CommandEncoder, Buffer, uint64_t, Buffer, uint64_t, uint64_t)) \
  X(CommandEncoderFinish, CommandBuffer(CommandEncoder, const void*)) \
  X(CommandEncoderRelease, void(CommandEncoder)) \
  X(CommandEncoderResolveQuerySet, void(CommandEncoder, QuerySet, uint32_t, uint32_t, Buffer, uint64_t)) \
  X(ComputePassEncoderDispatchWorkgroups, void(ComputePassEncoder, uint32_t, uint32_t, uint32_t)) \
  X(ComputePassEncoderEnd, void(ComputePassEncoder)) \
  X(ComputePassEncoderRelease, void(ComputePassEncoder)) \
  X(ComputePassEncoderSetBindGroup, void(ComputePassEncoder, uint32_t, BindGroup, size_t, const uint32_t*)) \
  X(ComputePassEncoderSetPipeline, void(ComputePassEncoder, ComputePipeline)) \
  X(ComputePipelineGetBindGroupLayout, BindGroupLayout(ComputePipeline, uint32_t)) \
  X(ComputePipelineRelease, void(ComputePipeline)) \
  X(CreateInstance, Instance(const InstanceDescriptor*)) \
  X(DeviceCreateBindGroup, BindGroup(Device, const BindGroupDescriptor*)) \
  X(DeviceCreateBuffer, Buffer(Device, const BufferDescriptor*)) \
  X(DeviceCreateCommandEncoder, CommandEncoder(Device, const void*)) \
  X(DeviceCreateComputePipeline, ComputePipeline(Device, const ComputePipelineDescriptor*)) \
  X(DeviceCreateQuerySet, QuerySet(Device, const QuerySetDescriptor*)) \
  X(DeviceCreateShaderModule, ShaderModule(Device, const ShaderModuleDescriptor*)) \
  X(DeviceGetQueue, Queue(Device)) \
  X(DevicePoll, uint32_t(Device, uint32_t, const uint64_t*)) \
  X(GetVersion, uint32_t()) \
  X(InstanceEnumerateAdapters, size_t(Instance, const void*, Adapter*)) \
  X(QuerySetRelease, void(QuerySet)) \
  X(QueueGetTimestampPeriod, float(Queue)) \
  X(QueueSubmit, void(Queue, size_t, const CommandBuffer*)) \
  X(QueueWriteBuffer, void(Queue, Buffer, uint64_t, const void*, size_t)) \
  X(ShaderModuleRelease, void(ShaderModule))
// clang-format on

template <class Function>
using Pointer = Function*;

struct Functions {
#define ADJOIN_DECLARE(name, signature) Pointer<signature> name = nullptr;
  ADJOIN_WEBGPU_FUNCTIONS(ADJOIN_DECLARE)
#undef ADJOIN_DECLARE
};

// NOLINTEND(performance-enum-size, readability-identifier-naming)

}  // namespace adjoin::webgpu::c
