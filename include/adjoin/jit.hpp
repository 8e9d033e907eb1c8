// Calling a function on arrays, compiled once for each signature.
#pragma once

#include <concepts>
#include <cstddef>
#include <memory>
#include <vector>

#include "adjoin/array.hpp"
#include "adjoin/export.hpp"
#include "adjoin/functions.hpp"
#include "adjoin/session.hpp"

namespace adjoin {

class Model;

struct JitOptions {
  /// How many programs are kept. The one used longest ago is dropped first.
  std::size_t cache_size = 128;
  /// For each program. The arguments are its inputs `x0`, `x1`, ...
  CompileOptions compile = {};
};

/// What `jit` returns. Copies share their programs. Any number of threads may call it at once, and
/// compiling never blocks a call whose program is kept.
class ADJOIN_API Jitted {
 public:
  /// The results are new arrays on the session's device.
  std::vector<Array> operator()(const std::vector<Array>& arguments) const;
  template <std::same_as<Array>... Rest>
  std::vector<Array> operator()(const Array& first, const Rest&... rest) const {
    return (*this)(std::vector<Array>{first, rest...});
  }

  /// The program for arguments of these types, compiled now if it is not kept.
  Program program(const std::vector<TensorType>& types) const;

 private:
  friend ADJOIN_API Jitted jit(Function function, Session session, const JitOptions& options);
  struct State;

  explicit Jitted(std::shared_ptr<State> state) : state_(std::move(state)) {}

  std::shared_ptr<State> state_;
};

/// Traces and compiles `function` when it is first called with each list of shapes and dtypes.
ADJOIN_API Jitted jit(Function function, Session session = Session(),
                      const JitOptions& options = {});

/// A model as a function from its inputs, in their order, to its outputs. Its symbolic dimensions
/// are dynamic axes. No input's elements may determine a shape: see `Model::graph`.
ADJOIN_API Jitted jit(const Model& model, Session session = Session(), JitOptions options = {});

}  // namespace adjoin
