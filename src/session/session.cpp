#include "adjoin/session.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "base/fork.hpp"
#include "base/integers.hpp"
#include "compiler/compile.hpp"
#include "compiler/passes/donate.hpp"
#include "exec/available_threads.hpp"
#include "session/devices.hpp"
#include "session/explain.hpp"
#include "session/program.hpp"

namespace adjoin {
namespace {

constexpr int kMostThreads = 1024;

/// The options, checked, with a number in place of "as many threads as there are".
SessionOptions resolve(SessionOptions options) {
  size_bytes(options.precision);  // Refuses a number that is no precision.
  if (options.threads < 0 || options.threads > kMostThreads) {
    fail<ArgumentError>("Session: expected 0 to {} threads, got {}", kMostThreads, options.threads);
  }
  if (options.memory_limit.value_or(0) < 0) {
    fail<ArgumentError>("Session: expected a memory_limit of 0 or more bytes, got {}",
                        *options.memory_limit);
  }
  const ForkDelay delay;  // For the first reading of the quota.
  if (options.threads == 0) options.threads = std::min(exec::available_threads(), kMostThreads);
  return options;
}

/// What a run needs on a GPU besides all that `memory_limit` bounds. Donated inputs become outputs.
int64_t bytes_of_kept_inputs(const Graph& graph, const CompileOptions& options) {
  const std::vector<Value> inputs = graph.inputs();
  const std::vector<bool> is_donated = compiler::donated_inputs(graph, options.donate);
  int64_t total = 0;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (!is_donated[i]) total = saturated_sum(total, size_bytes(inputs[i].type()));
  }
  return total;
}

/// What `attempt` gives for the first of `choices` that is up to it. Only the last may fail so.
template <class Attempt>
auto on_best(std::span<const DeviceInfo> choices, const Attempt& attempt) {
  for (const DeviceInfo& choice : choices.first(choices.size() - 1)) {
    try {
      return attempt(choice);
    } catch (const Error& error) {
      const bool is_up_to_device = dynamic_cast<const UnsupportedError*>(&error) != nullptr ||
                                   dynamic_cast<const DeviceError*>(&error) != nullptr ||
                                   dynamic_cast<const MemoryError*>(&error) != nullptr;
      if (!is_up_to_device) throw;
    }
  }
  return attempt(choices.back());
}

}  // namespace

struct Session::State {
  State(Device device, const SessionOptions& given) : options(resolve(given)) {
    choices = device == Device::automatic() ? session::ranked_devices()
                                            : std::vector<DeviceInfo>{{device}};
    backend = on_best(choices, [&](const DeviceInfo& choice) {
      return session::open_backend(choice.device, options.threads);
    });
  }

  Program compile_on_best(const Graph& graph, const CompileOptions& compile_options) const {
    return on_best(choices, [&](const DeviceInfo& choice) {
      SessionOptions limited = options;
      if (choice.device != Device::cpu() && choice.memory_bytes > 0) {
        const int64_t room = choice.memory_bytes - bytes_of_kept_inputs(graph, compile_options);
        limited.memory_limit =
            std::clamp<int64_t>(room, 0, options.memory_limit.value_or(INT64_MAX));
      }
      return Session(choice.device, limited).compile(graph, compile_options);
    });
  }

  SessionOptions options;
  /// The devices that may run a graph, the best first, and the first of them that opens.
  std::vector<DeviceInfo> choices;
  std::shared_ptr<compiler::Backend> backend;
};

Session::Session(Device device, const SessionOptions& options)
    : state_(std::make_shared<State>(device, options)) {}

Program Session::compile(const Graph& graph, const CompileOptions& options) const {
  if (state_->choices.size() > 1) return state_->compile_on_best(graph, options);
  CompileOptions resolved = options;
  if (!resolved.precision) resolved.precision = state_->options.precision;
  if (!resolved.policy) resolved.policy = state_->options.policy;
  compiler::Compilation compilation = compiler::compile(graph, *state_->backend, resolved);
  if (const std::optional<int64_t> limit = state_->options.memory_limit) {
    const int64_t needed = session::bytes_for_one_run(compilation, graph.params());
    if (needed > *limit) {
      fail<MemoryError>("compile: \"{}\" needs {} bytes on {}, more than the memory_limit of {}",
                        graph.name(), needed, to_string(device()), *limit);
    }
  }
  return Program(std::make_shared<Program::State>(
      graph, std::move(resolved), std::move(compilation), state_->backend->runtime()));
}

Device Session::device() const { return state_->backend->runtime()->device(); }

Precision Session::precision() const { return state_->options.precision; }

int Session::threads() const { return state_->options.threads; }

}  // namespace adjoin
