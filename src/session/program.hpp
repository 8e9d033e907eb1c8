// The inside of a Program.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "adjoin/session.hpp"
#include "compiler/compile.hpp"
#include "exec/lending_pool.hpp"
#include "ir/rewrite.hpp"
#include "session/parameters.hpp"
#include "session/ports.hpp"

namespace adjoin {
namespace session {

/// All that one run writes to, other than its outputs. Later runs reuse it.
struct Frame {
  /// The memory of one of the caller's outputs.
  struct Extent {
    std::uintptr_t begin = 0;
    std::uintptr_t end = 0;
    std::size_t output = 0;
  };

  /// The plan of `context`.
  std::shared_ptr<const exec::Plan> plan;
  std::unique_ptr<exec::Context> context;
  std::vector<void*> table;
  std::vector<const Array*> inputs;
  std::vector<Extent> extents;
};

}  // namespace session

class Program::State {
 public:
  State(const Graph& graph, CompileOptions resolved, compiler::Compilation compiled,
        std::shared_ptr<exec::Runtime> device)
      : name(graph.name()),
        source(ir::rewrite(graph, nullptr)),
        options(std::move(resolved)),
        inputs("input", graph.inputs()),
        params("parameter", graph.params()),
        runtime(std::move(device)),
        compilation(std::move(compiled)),
        parameters(compilation, params.list(), *runtime) {}

  /// `given` is NamedArrays or a span of arrays.
  template <class Inputs>
  std::vector<Array> run(const Inputs& given);
  template <class Inputs>
  void run_into(const Inputs& given, std::span<const Array> outputs);
  Profile profile(const NamedArrays& given, int runs);

  const std::string name;
  /// For saving. It is a copy, since the caller may go on to change the graph.
  const Graph source;
  const CompileOptions options;
  std::vector<std::string> output_names;
  const session::Ports inputs;
  const session::Ports params;
  const std::shared_ptr<exec::Runtime> runtime;
  const compiler::Compilation compilation;
  session::Parameters parameters;

 private:
  using Frame = session::Frame;
  using Snapshot = session::Parameters::Snapshot;

  exec::LendingPool<Frame>::Loan borrow_frame();
  void bind(std::string_view operation, const NamedArrays& given, Frame& frame) const;
  void bind(std::string_view operation, std::span<const Array> given, Frame& frame) const;
  std::shared_ptr<const Snapshot> complete_snapshot(std::string_view operation) const;
  void check_outputs(std::span<const Array> outputs) const;
  void check_overlap(std::span<const Array> outputs, const Snapshot& snapshot, Frame& frame) const;
  /// `donors` has each input, or is empty if none may give up its memory.
  std::vector<Array> make_outputs(std::span<const Array* const> donors) const;
  /// For an error message: the input that holds `number`, if one still does.
  std::string holder_of(float number, const Frame& frame) const;
  /// Times the steps unless `ends` is empty: see `exec::Context::run_timed`.
  void execute(std::string_view operation, const Snapshot& snapshot, std::span<const Array> outputs,
               Frame& frame, std::span<double> ends = {}) const;

  exec::LendingPool<Frame> frames_;
};

}  // namespace adjoin
