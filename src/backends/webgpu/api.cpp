#include "backends/webgpu/api.hpp"

#include <csetjmp>
#include <csignal>
#include <cstdlib>
#include <optional>
#include <string>
#include <utility>

#include "base/fail.hpp"
#include "base/library.hpp"

namespace adjoin::webgpu {
namespace {

struct Failure {
  enum class Kind : std::uint8_t { Memory, Loss, Misuse };

  Kind kind;
  std::string message;
};

/// wgpu-native reports an error on the thread that caused it, before the call returns.
thread_local std::optional<Failure> failure;

/// wgpu-native files most failures of the device under validation, so their words must tell.
Failure::Kind kind_of(c::ErrorType type, std::string_view message) {
  const auto ends_with = [&](std::string_view cause) {
    return message.substr(0, message.find_last_not_of(".\n") + 1).ends_with(cause);
  };
  if (type == c::ErrorType::OutOfMemory || ends_with("Not enough memory left"))
    return Failure::Kind::Memory;
  return ends_with("device is lost") ? Failure::Kind::Loss : Failure::Kind::Misuse;
}

void note(Failure::Kind kind, c::StringView message) {
  if (!failure) failure = {kind, std::string(text_of(message))};
}

// Surviving an abort. wgpu-native has given up its locks by the time that it calls one.

thread_local sigjmp_buf* way_out = nullptr;
struct sigaction earlier_action;

void on_abort(int signal, siginfo_t* info, void* context) {
  if (way_out != nullptr) siglongjmp(*way_out, 1);
  if ((earlier_action.sa_flags & SA_SIGINFO) != 0) {
    earlier_action.sa_sigaction(signal, info, context);
  } else if (earlier_action.sa_handler == SIG_DFL) {
    sigaction(signal, &earlier_action, nullptr);
    raise(signal);
  } else if (earlier_action.sa_handler != SIG_IGN) {
    earlier_action.sa_handler(signal);
  }
}

bool catch_aborts() {
  struct sigaction action = {};
  action.sa_sigaction = on_abort;
  // The jump restores no mask.
  action.sa_flags = SA_SIGINFO | SA_NODEFER;
  return sigaction(SIGABRT, &action, &earlier_action) == 0;
}

/// Where to look, in order. The last is for the loader's own search.
std::vector<std::string> candidates() {
  if (const char* const file = std::getenv("ADJOIN_WEBGPU_LIBRARY")) return {file};
  const std::string name = "libwgpu_native.so";
  const char* const cache = std::getenv("XDG_CACHE_HOME");
  std::vector<std::string> files =
      cache != nullptr ? paths_within(cache, "adjoin-webgpu/lib/" + name)
                       : paths_within(std::getenv("HOME"), ".cache/adjoin-webgpu/lib/" + name);
  for (std::string& file : paths_within(std::getenv("CONDA_PREFIX"), "lib/" + name)) {
    files.push_back(std::move(file));
  }
  files.push_back(name);
  return files;
}

Library find_library() {
  std::string reasons;
  for (const std::string& file : candidates()) {
    std::string reason;
    if (const std::optional<Library> library = Library::open(file, &reason)) {
      const auto get_version =
          reinterpret_cast<decltype(Api::GetVersion)>(library->find("wgpuGetVersion"));
      const std::uint32_t major = get_version != nullptr ? get_version() >> 24 : 0;
      if (major == c::kMajorVersion) return *library;
      reason = major == 0 ? fmt::format("{} tells no version of it", file)
                          : fmt::format("{} is version {}", file, major);
    }
    reasons += "; " + reason;
  }
  fail<DeviceError>("webgpu: expected wgpu-native {}, which scripts/install_webgpu.sh installs{}",
                    c::kMajorVersion, reasons);
}

/// The instance is never destroyed, since arrays may live until the process ends.
Api open_api() {
  const Library library = find_library();
  Api api;
#define ADJOIN_BIND(name, signature) library.bind(api.name, "wgpu" #name);
  ADJOIN_WEBGPU_FUNCTIONS(ADJOIN_BIND)
#undef ADJOIN_BIND
  const c::InstanceExtras extras{{nullptr, c::SType::InstanceExtras}, c::InstanceBackend::Primary};
  const c::InstanceDescriptor descriptor{&extras.chain};
  c::Instance instance = api.CreateInstance(&descriptor);
  gpu::watch_for_fork();
  if (instance == nullptr) return api;
  api.adapters.resize(api.InstanceEnumerateAdapters(instance, nullptr, nullptr));
  if (!api.adapters.empty()) api.InstanceEnumerateAdapters(instance, nullptr, api.adapters.data());
  return api;
}

}  // namespace

Api& api() {
  gpu::refuse_if_forked("webgpu");
  static Api& opened = *new Api(open_api());
  return opened;
}

c::Device open_device(c::Adapter adapter, std::span<const c::FeatureName> features,
                      const c::Limits& limits) {
  [[maybe_unused]] static const bool catches_aborts = catch_aborts();
  const c::DeviceDescriptor descriptor{
      .requiredFeatureCount = features.size(),
      .requiredFeatures = features.data(),
      .requiredLimits = &limits,
      .deviceLostCallbackInfo = {.mode = c::CallbackMode::AllowSpontaneous,
                                 .callback = [](const c::Device*, std::uint32_t,
                                                c::StringView message, void*,
                                                void*) { note(Failure::Kind::Loss, message); }},
      .uncapturedErrorCallbackInfo = {
          .callback = [](const c::Device*, c::ErrorType type, c::StringView message, void*, void*) {
            note(kind_of(type, text_of(message)), message);
          }}};
  c::Device device = nullptr;
  std::string refusal;
  // wgpu-native answers before it returns.
  const auto answer = [](std::uint32_t, c::Device given, c::StringView message, void* result,
                         void* reason) {
    *static_cast<c::Device*>(result) = given;
    *static_cast<std::string*>(reason) = text_of(message);
  };
  api().AdapterRequestDevice(
      adapter, &descriptor,
      {nullptr, c::CallbackMode::AllowSpontaneous, answer, static_cast<void*>(&device), &refusal});
  if (device == nullptr) fail<DeviceError>("webgpu: cannot open the device: {}", refusal);
  return device;
}

void check(std::string_view action) {
  const std::optional<Failure> first = std::exchange(failure, std::nullopt);
  if (!first) return;
  if (first->kind == Failure::Kind::Memory) {
    fail<MemoryError>("webgpu: there is no memory left to {}", action);
  }
  if (first->kind == Failure::Kind::Loss) {
    fail<DeviceError>("webgpu: cannot {}: the device was lost, and its arrays with it", action);
  }
  fail<InternalError>("webgpu: cannot {}: {}", action, first->message);
}

bool survives(void (*function)(const void*), const void* argument) {
  sigjmp_buf here;
  if (sigsetjmp(here, 0) != 0) {
    way_out = nullptr;
    return false;
  }
  way_out = &here;
  function(argument);
  way_out = nullptr;
  return true;
}

}  // namespace adjoin::webgpu
