// Operations defined outside the library: see docs/extending.md.
#pragma once

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "adjoin/array.hpp"
#include "adjoin/export.hpp"
#include "adjoin/graph.hpp"

namespace adjoin {

/// The static arguments of a custom operation, by name.
class ADJOIN_API Attributes {
 public:
  using Item = std::variant<std::int64_t, double, std::vector<std::int64_t>, std::string>;
  using Items = std::map<std::string, Item, std::less<>>;

  Attributes() = default;
  Attributes(std::initializer_list<Items::value_type> items) : items_(items) {}
  explicit Attributes(Items items) : items_(std::move(items)) {}

  /// Each throws ArgumentError unless there is an attribute of that name and type.
  std::int64_t integer(std::string_view name) const;
  double real(std::string_view name) const;
  const std::vector<std::int64_t>& integers(std::string_view name) const;
  const std::string& text(std::string_view name) const;

  const Items& items() const { return items_; }

 private:
  Items items_;
};

struct CustomCall;
struct CpuCall;
struct CudaCall;

/// All that Adjoin knows of an operation. Only `name` and `infer` are required. Rules are written
/// in ordinary operations, and any of these functions may be called from several threads at once.
struct OpDefinition {
  using Values = std::vector<Value>;

  std::string name;

  /// The types of the results, of which there is at least one. Throws if the operands do not fit.
  std::function<std::vector<TensorType>(std::span<const TensorType> operands,
                                        const Attributes& attributes)>
      infer;

  /// The results in terms of other operations. It stands in for any rule or kernel that is missing.
  std::function<Values(const CustomCall& call)> decompose = nullptr;

  /// The results' tangents, linear in `tangents`. A null Value, in or out, is a zero.
  std::function<Values(const CustomCall& call, const Values& results, const Values& tangents)> jvp =
      nullptr;

  /// Needed if a `jvp` rule applies the operation to tangents. Those operands are null in `call`.
  /// Returns a cotangent for each operand, null for the others. A null cotangent is a zero.
  std::function<Values(const CustomCall& call, const Values& cotangents)> transpose = nullptr;

  /// The operands for which `is_batched` holds have a further first axis, and so must all results.
  std::function<Values(const CustomCall& call, const std::vector<bool>& is_batched)> batch =
      nullptr;

  /// Kernels set every element of the results, from the operands and attributes alone.
  std::function<void(const CpuCall& call)> cpu = nullptr;
  std::function<void(const CudaCall& call)> cuda = nullptr;

  /// On a device that has no kernel of its own, runs `cpu` on host copies of the operands.
  bool may_run_on_host = false;
  /// Lets a kernel whose operands never change move out of a loop or a branch that might not have
  /// run it. It must throw only for operands that no program has a use for.
  bool may_run_early = false;
  /// Makes each application an effect: it happens in every run and in order, and is never merged
  /// with another or dropped. One on tangents gives way to its transpose in reverse mode.
  bool has_effect = false;
  /// Asked when a graph is compiled. If it says no, `cuda` counts as missing.
  std::function<bool()> can_use_cuda = nullptr;
};

/// A registered operation. Copies are handles to the same one.
class ADJOIN_API CustomOp {
 public:
  /// Registers the operation for the life of the process, so make each one once.
  explicit CustomOp(OpDefinition definition);

  /// Adds the operation to the graph of `operands`, of which there must be at least one.
  std::vector<Value> operator()(const std::vector<Value>& operands,
                                const Attributes& attributes = {}) const;

  const std::string& name() const;

 private:
  friend struct CustomOpAccess;
  struct State;

  explicit CustomOp(const State& state) : state_(&state) {}

  const State* state_;
};

/// An operation applied to operands, as its rules see it.
struct CustomCall {
  CustomOp op;
  std::vector<Value> operands;
  /// Of every operand, null or not.
  std::vector<TensorType> types;
  Attributes attributes;
};

/// What a kernel is given. The arrays view the device's memory until the kernel returns. No result
/// overlaps another or an operand, and the operands must not be changed.
struct KernelCall {
  std::span<const Array> operands;
  std::span<Array> results;
  const Attributes& attributes;
};

struct CpuCall : KernelCall {
  using Body = std::function<void(std::int64_t begin, std::int64_t end)>;

  /// Calls `body` on ranges that partition [0, count), on the session's threads, and waits.
  /// If calls throw, so does this, with one of their exceptions.
  std::function<void(std::int64_t count, const Body& body)> parallel_for;
};

struct CudaCall : KernelCall {
  /// The CUstream or cudaStream_t to queue work on. The GPU's primary context is current.
  void* stream = nullptr;
};

}  // namespace adjoin
