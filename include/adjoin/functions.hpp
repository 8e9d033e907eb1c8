// Transforms of functions. Each traces its function whenever it is called, and adds the result to
// the graph that the arguments belong to. So they nest in any order, and a function may use values
// of the graphs around it, which derivatives treat as constants and a batch shares.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "adjoin/error.hpp"
#include "adjoin/export.hpp"
#include "adjoin/graph.hpp"

namespace adjoin {

namespace detail {

inline constexpr std::size_t kMostParameters = 8;

/// How many values `Callable` takes as separate parameters, or 0 if it takes none that way.
template <class Callable, class... Parameters>
constexpr std::size_t value_count() {
  if constexpr (sizeof...(Parameters) == kMostParameters) {
    return 0;
  } else if constexpr (std::is_invocable_v<const Callable&, const Value&, Parameters...>) {
    return sizeof...(Parameters) + 1;
  } else {
    return value_count<Callable, const Value&, Parameters...>();
  }
}

template <class Callable>
concept TakesValues =
    value_count<Callable>() > 0 || std::invocable<const Callable&, const std::vector<Value>&>;

}  // namespace detail

/// A function from one or more values to a list of values.
class Function {
 public:
  /// `callable` takes up to eight values, or one vector of them. It returns a value or a vector.
  template <class Callable>
    requires(!std::same_as<Callable, Function> && detail::TakesValues<Callable>)
  Function(Callable callable)
      : call_([callable = std::move(callable)](const std::vector<Value>& arguments) {
          return spread(callable, arguments,
                        std::make_index_sequence<detail::value_count<Callable>()>());
        }) {}

  std::vector<Value> operator()(const std::vector<Value>& arguments) const {
    return call_(arguments);
  }
  template <std::same_as<Value>... Rest>
  std::vector<Value> operator()(const Value& first, const Rest&... rest) const {
    return call_({first, rest...});
  }

 private:
  template <class Callable, std::size_t... positions>
  static std::vector<Value> spread(const Callable& callable, const std::vector<Value>& arguments,
                                   std::index_sequence<positions...> /*positions*/) {
    if constexpr (sizeof...(positions) == 0) {
      return {callable(arguments)};
    } else {
      if (arguments.size() != sizeof...(positions)) {
        throw ArgumentError("the function takes " + std::to_string(sizeof...(positions)) +
                            " arguments, got " + std::to_string(arguments.size()));
      }
      return {callable(arguments[positions]...)};
    }
  }

  std::function<std::vector<Value>(const std::vector<Value>&)> call_;
};

/// The graph of `function` for arguments of these types, with inputs named x0, x1, ...
ADJOIN_API Graph trace(const Function& function, const std::vector<TensorType>& types,
                       std::string name = "function");

// Derivatives

struct DerivativeOptions {
  /// The positions of the arguments to differentiate in, which must hold floats.
  std::vector<std::size_t> argnums = {0};
  /// How many of the last results are auxiliary: not differentiated, and given after the
  /// derivatives.
  std::size_t aux_count = 0;
};

/// The function must give one scalar. Results: a gradient for each of `argnums`.
ADJOIN_API Function grad(Function function, DerivativeOptions options = {});
/// Results: the scalar, then those of `grad`.
ADJOIN_API Function value_and_grad(Function function, DerivativeOptions options = {});

/// Results: for each result and then for each of `argnums`, their Jacobian, which has the result's
/// axes and then the argument's. Forward mode suits few arguments, and reverse mode few results.
ADJOIN_API Function jacfwd(Function function, DerivativeOptions options = {});
ADJOIN_API Function jacrev(Function function, DerivativeOptions options = {});
/// `jacfwd` of `jacrev`.
ADJOIN_API Function hessian(Function function, const DerivativeOptions& options = {});

struct ValuesAndTangents {
  std::vector<Value> values;
  /// One for each value that is not auxiliary. That of an integer or a bool is zeros.
  std::vector<Value> tangents;
};

/// `function(primals)`, and its derivative along `tangents`.
ADJOIN_API ValuesAndTangents jvp(const Function& function, const std::vector<Value>& primals,
                                 const std::vector<Value>& tangents, std::size_t aux_count = 0);

/// The Hessian at `primals` of a function that gives one scalar, times `tangents`.
ADJOIN_API std::vector<Value> hvp(const Function& function, const std::vector<Value>& primals,
                                  const std::vector<Value>& tangents);

/// A derivative at one point. Applying it does not repeat the function's own work.
struct ADJOIN_API LinearMap {
  /// Its inputs are the residuals, then the map's arguments.
  Graph graph;
  /// What the derivative needs of the function's intermediate values.
  std::vector<Value> residuals;

  std::vector<Value> operator()(const std::vector<Value>& arguments) const;
};

struct Linearization {
  std::vector<Value> values;
  LinearMap derivative;
};

/// `function(primals)`, and the map from a tangent of each primal to one of each value.
ADJOIN_API Linearization linearize(const Function& function, const std::vector<Value>& primals,
                                   std::size_t aux_count = 0);
/// `function(primals)`, and the map from a cotangent of each value to one of each primal.
ADJOIN_API Linearization vjp(const Function& function, const std::vector<Value>& primals,
                             std::size_t aux_count = 0);

// Batching

/// The batch axis of each value, counted from the end if negative; none for one that the batch
/// shares. An empty list means axis 0 of each.
using BatchAxes = std::vector<std::optional<std::int64_t>>;

struct BatchOptions {
  BatchAxes in_axes = {};
  BatchAxes out_axes = {};
  /// The extent of the batch, which is needed only if no argument has a batch axis.
  std::optional<std::int64_t> size = std::nullopt;
};

/// `function` for each position along the batch axes of its arguments, computed all at once.
ADJOIN_API Function vmap(Function function, BatchOptions options = {});

// Control over derivatives

/// `function`, whose intermediate values reverse mode computes again instead of keeping them.
ADJOIN_API Function checkpoint(Function function);

/// `function`, with `rule` as its derivative in both modes. `rule` takes the arguments and then
/// their tangents, and gives the results and then their tangents, which must be linear in those.
/// It is traced along with `function`, and may call the function returned here.
ADJOIN_API Function custom_jvp(Function function, Function rule);

/// `function`, with a derivative for reverse mode only. `forward` gives the results and then any
/// residuals. `backward` takes the residuals and then a cotangent for each result, and gives a
/// cotangent for each argument, where a null value is zero. Both are traced as `custom_jvp`'s rule.
ADJOIN_API Function custom_vjp(Function function, Function forward, Function backward);

}  // namespace adjoin
