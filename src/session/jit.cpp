#include "adjoin/jit.hpp"

#include <algorithm>
#include <list>
#include <mutex>
#include <optional>

#include "base/fail.hpp"
#include "base/fork.hpp"

namespace adjoin {

struct Jitted::State {
  struct Entry {
    std::vector<TensorType> types;
    Program program;
  };

  State(Function function, Session session, JitOptions options)
      : function(std::move(function)), session(std::move(session)), options(std::move(options)) {}

  /// The caller holds the mutex.
  std::optional<Program> find(const std::vector<TensorType>& types) {
    const auto found = std::find_if(entries.begin(), entries.end(),
                                    [&](const Entry& entry) { return entry.types == types; });
    if (found == entries.end()) return std::nullopt;
    entries.splice(entries.begin(), entries, found);
    return found->program;
  }

  Function function;
  Session session;
  JitOptions options;
  /// Held only to search or change the list, so all functions can share it.
  std::mutex& mutex = fork_safe_mutex<Jitted>();
  /// The one used last comes first.
  std::list<Entry> entries;
};

Program Jitted::program(const std::vector<TensorType>& types) const {
  State& state = *state_;
  std::list<State::Entry> dropped;  // After the lock is, since that may run the user's destructors.
  std::unique_lock lock(state.mutex);
  if (std::optional<Program> kept = state.find(types)) return *std::move(kept);
  lock.unlock();
  Program compiled = state.session.compile(trace(state.function, types), state.options.compile);
  lock.lock();
  // Another thread may have compiled it meanwhile.
  if (std::optional<Program> kept = state.find(types)) return *std::move(kept);
  state.entries.push_front({types, compiled});
  if (state.entries.size() > state.options.cache_size) {
    dropped.splice(dropped.end(), state.entries, std::prev(state.entries.end()));
  }
  return compiled;
}

std::vector<Array> Jitted::operator()(const std::vector<Array>& arguments) const {
  std::vector<TensorType> types;
  types.reserve(arguments.size());
  for (const Array& argument : arguments) types.push_back(argument.type());
  return program(types).run_positional(arguments);
}

Jitted jit(Function function, Session session, const JitOptions& options) {
  if (options.cache_size == 0) fail<ArgumentError>("jit: expected a cache_size above 0, got 0");
  return Jitted(std::make_shared<Jitted::State>(std::move(function), std::move(session), options));
}

}  // namespace adjoin
