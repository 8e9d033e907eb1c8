// Operations that Python code defines or runs, and graphs as drawings.
#include "adjoin/extension.hpp"

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "adjoin/debug.hpp"
#include "adjoin/ops.hpp"
#include "binding.hpp"

namespace adjoin::python {
namespace {

using Values = std::vector<Value>;
using Arrays = std::span<const Array>;

/// A Python callable that any thread may copy, drop and call without the GIL.
class Callable {
 public:
  explicit Callable(nb::object function)
      : function_(function.release().ptr(),
                  [](PyObject* object) { release_with_gil([object] { Py_DECREF(object); }); }) {}

  /// Passes each argument through `to_python`, and the result through `read`.
  template <class Read, class... Arguments>
  auto operator()(Read read, const Arguments&... arguments) const {
    const nb::gil_scoped_acquire gil;
    return read(nb::handle(function_.get())(to_python(arguments)...));
  }

 private:
  /// Python may keep what it is given, so it never sees memory that is only lent.
  static nb::object to_python(const Array& array) {
    const std::span bytes(static_cast<const std::byte*>(array.data()), array.size_bytes());
    return wrap(array.is_borrowed() ? Array::copy(array.type(), bytes) : array);
  }
  static nb::object to_python(const Value& value) { return value ? nb::cast(value) : nb::none(); }
  static nb::object to_python(const TensorType& type) {
    return nb::make_tuple(type.shape, std::string(to_string(type.dtype)));
  }
  static nb::object to_python(const Attributes& attributes) { return nb::cast(attributes.items()); }
  static nb::object to_python(const std::vector<bool>& flags) { return nb::cast(flags); }
  static nb::object to_python(void* address) {
    return nb::int_(reinterpret_cast<std::uintptr_t>(address));
  }
  template <class Items>
  static nb::object to_python(const Items& items) {
    nb::list list;
    for (const auto& item : items) list.append(to_python(item));
    return list;
  }

  std::shared_ptr<PyObject> function_;
};

std::vector<TensorType> read_types(nb::handle described) {
  std::vector<TensorType> types;
  for (auto& [shape, dtype] : nb::cast<std::vector<std::pair<Shape, std::string>>>(described)) {
    types.push_back({std::move(shape), parse_dtype(dtype)});
  }
  return types;
}

Values read_values(nb::handle list) {
  Values values;
  for (const nb::handle item : list)
    values.push_back(item.is_none() ? Value() : nb::cast<Value>(item));
  return values;
}

std::vector<Array> read_arrays(nb::handle list) { return nb::cast<std::vector<Array>>(list); }

std::vector<TensorType> types_of(Arrays arrays) {
  std::vector<TensorType> types;
  for (const Array& array : arrays) types.push_back(array.type());
  return types;
}

std::vector<void*> addresses_of(Arrays arrays) {
  std::vector<void*> addresses;
  for (const Array& array : arrays) addresses.push_back(array.data());
  return addresses;
}

void add_rules(OpDefinition& definition, const nb::dict& rules) {
  definition.infer = [rule = Callable(rules["infer"])](std::span<const TensorType> operands,
                                                       const Attributes& attributes) {
    return rule(read_types, attributes, operands);
  };
  if (rules.contains("decompose")) {
    definition.decompose = [rule = Callable(rules["decompose"])](const CustomCall& call) {
      return rule(read_values, call.attributes, call.operands);
    };
  }
  if (rules.contains("jvp")) {
    definition.jvp = [rule = Callable(rules["jvp"])](const CustomCall& call, const Values& results,
                                                     const Values& tangents) {
      return rule(read_values, call.attributes, call.operands, results, tangents);
    };
  }
  if (rules.contains("transpose")) {
    definition.transpose = [rule = Callable(rules["transpose"])](const CustomCall& call,
                                                                 const Values& cotangents) {
      return rule(read_values, call.attributes, call.operands, call.types, cotangents);
    };
  }
  if (rules.contains("batch")) {
    definition.batch = [rule = Callable(rules["batch"])](const CustomCall& call,
                                                         const std::vector<bool>& is_batched) {
      return rule(read_values, call.attributes, call.operands, is_batched);
    };
  }
}

void add_kernels(OpDefinition& definition, const nb::dict& rules) {
  if (rules.contains("cpu")) {
    definition.cpu = [kernel = Callable(rules["cpu"])](const CpuCall& call) {
      // The package has checked that what the kernel returns is on the host and of these types.
      const std::vector<Array> returned =
          kernel(read_arrays, call.attributes, call.operands, types_of(call.results));
      for (std::size_t i = 0; i < call.results.size(); ++i) {
        std::copy_n(static_cast<const std::byte*>(returned.at(i).data()),
                    call.results[i].size_bytes(), static_cast<std::byte*>(call.results[i].data()));
      }
    };
  }
  if (rules.contains("cuda")) {
    definition.cuda = [kernel = Callable(rules["cuda"])](const CudaCall& call) {
      kernel([](nb::handle) {}, call.attributes, call.stream, addresses_of(call.operands),
             types_of(call.operands), addresses_of(call.results), types_of(call.results));
    };
  }
}

}  // namespace

void bind_extension(nb::module_& module) {
  module.def("to_graphviz", to_graphviz);
  module.def("callback", [](nb::object function, const Values& operands) {
    const auto call = [callable = Callable(std::move(function))](Arrays arrays) {
      callable([](nb::handle) {}, arrays);
    };
    debug::callback(call, operands);
  });
  module.def("pure_callback", [](nb::object function, nb::handle results, const Values& operands) {
    const auto call = [callable = Callable(std::move(function))](Arrays arrays) {
      return callable(read_arrays, arrays);
    };
    return pure_callback(call, read_types(results), operands);
  });
  nb::class_<CustomOp>(module, "CustomOp")
      .def("apply", [](const CustomOp& self, const Values& operands, Attributes::Items attributes) {
        return self(operands, Attributes(std::move(attributes)));
      });
  module.def("register_op", [](std::string name, const nb::dict& rules, bool may_run_on_host,
                               bool has_effect) {
    OpDefinition definition{
        .name = std::move(name), .may_run_on_host = may_run_on_host, .has_effect = has_effect};
    add_rules(definition, rules);
    add_kernels(definition, rules);
    return CustomOp(std::move(definition));
  });
}

}  // namespace adjoin::python
