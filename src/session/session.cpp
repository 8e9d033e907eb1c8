#include "adjoin/session.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "compiler/compile.hpp"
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
  if (options.threads == 0) options.threads = std::min(exec::available_threads(), kMostThreads);
  return options;
}

}  // namespace

struct Session::State {
  State(Device device, const SessionOptions& given)
      : options(resolve(given)), backend(session::open_backend(device, options.threads)) {}

  SessionOptions options;
  std::shared_ptr<compiler::Backend> backend;
};

Session::Session(Device device, const SessionOptions& options)
    : state_(std::make_shared<State>(device, options)) {}

Program Session::compile(const Graph& graph, const CompileOptions& options) const {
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
  return Program(
      std::make_shared<Program::State>(graph, std::move(compilation), state_->backend->runtime()));
}

Device Session::device() const { return state_->backend->runtime()->device(); }

Precision Session::precision() const { return state_->options.precision; }

int Session::threads() const { return state_->options.threads; }

}  // namespace adjoin
