// The operations of adjoin/elementwise.hpp and adjoin/arrays.hpp. Indices come before the values
// that they index, because the package leaves leading operands out of promotion.
#include "adjoin/arrays.hpp"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "adjoin/elementwise.hpp"
#include "binding.hpp"
#include "operands.hpp"

namespace adjoin::python {
namespace {

using std::int64_t;
using Values = std::vector<Value>;

void bind_functions(nb::module_& module) {
  for (const auto& [name, operation] :
       Table<Value(const Value&)>{{"bitwise_invert", bitwise_invert},
                                  {"signbit", signbit},
                                  {"real", real},
                                  {"imag", imag},
                                  {"conj", conj},
                                  {"angle", angle},
                                  {"positive", positive},
                                  {"trunc", trunc},
                                  {"tan", tan},
                                  {"asin", asin},
                                  {"acos", acos},
                                  {"atan", atan},
                                  {"sinh", sinh},
                                  {"cosh", cosh},
                                  {"asinh", asinh},
                                  {"acosh", acosh},
                                  {"atanh", atanh},
                                  {"log2", log2},
                                  {"log10", log10}}) {
    module.def(name, operation);
  }
  for (const auto& row :
       Table<Value(const Operand&, const Operand&)>{{"bitwise_and", bitwise_and},
                                                    {"bitwise_or", bitwise_or},
                                                    {"bitwise_xor", bitwise_xor},
                                                    {"bitwise_left_shift", bitwise_left_shift},
                                                    {"bitwise_right_shift", bitwise_right_shift},
                                                    {"logical_xor", logical_xor},
                                                    {"copysign", copysign},
                                                    {"nextafter", nextafter},
                                                    {"atan2", atan2},
                                                    {"make_complex", make_complex},
                                                    {"logaddexp", logaddexp},
                                                    {"hypot", hypot}}) {
    module.def(row.first, [operation = row.second](nb::handle a, nb::handle b) {
      return operation(to_operand(a), to_operand(b));
    });
  }
  module.def("bitcast_value",
             [](const Value& x, std::string_view dtype) { return bitcast(x, parse_dtype(dtype)); });
}

void bind_arrangement(nb::module_& module) {
  for (const auto& [name, operation] :
       Table<Value(const Value&, int64_t)>{{"tril", tril}, {"triu", triu}}) {
    module.def(name, operation);
  }
  for (const auto& [name, operation] : Table<Value(const Value&, int64_t, int64_t)>{
           {"roll", roll}, {"repeat", repeat}, {"diff", diff}}) {
    module.def(name, operation);
  }
  module.def("repeat_each", [](const Value& counts, const Value& x, int64_t axis, int64_t total) {
    return repeat(x, counts, axis, total);
  });
  module.def("eye", [](const Value& like, int64_t rows, int64_t columns, int64_t diagonal) {
    return eye(like.graph(), rows, columns, diagonal, like.dtype());
  });
  module.def("linspace", linspace);
  module.def("meshgrid", meshgrid);
  module.def("broadcast_arrays", broadcast_arrays);
  module.def("moveaxis", moveaxis);
  module.def("tile", tile);
  module.def("unstack", unstack);
}

void bind_statistics(nb::module_& module) {
  for (const auto& row :
       Table<Value(const Value&, const ReduceOptions&)>{{"prod", prod},
                                                        {"any", any},
                                                        {"all", all},
                                                        {"count_nonzero", count_nonzero},
                                                        {"argmax", argmax},
                                                        {"argmin", argmin}}) {
    module.def(
        row.first,
        [reduce = row.second](const Value& x, std::optional<Axes> axes, bool keepdims) {
          return reduce(x, {std::move(axes), keepdims});
        },
        nb::arg(), nb::arg().none(), nb::arg());
  }
  for (const auto& row :
       Table<Value(const Value&, const ReduceOptions&, double)>{{"var", var}, {"std", stddev}}) {
    module.def(
        row.first,
        [reduce = row.second](const Value& x, std::optional<Axes> axes, bool keepdims,
                              double correction) {
          return reduce(x, {std::move(axes), keepdims}, correction);
        },
        nb::arg(), nb::arg().none(), nb::arg(), nb::arg());
  }
  module.def("cumulative_sum", cumulative_sum);
  module.def("cumulative_prod", cumulative_prod);
  module.def("einsum", einsum);
  module.def("tensordot", tensordot);
  module.def("vecdot", vecdot);
}

void bind_indexing(nb::module_& module) {
  module.def("gather",
             [](const Values& indices, const Value& x, int64_t axis, std::string_view mode) {
               return gather(x, indices, {axis, to_index_mode(mode)});
             });
  for (const auto& row :
       Table<Value(const Value&, const Values&, const Operand&, const IndexOptions&)>{
           {"scatter", scatter}, {"scatter_add", scatter_add}}) {
    module.def(row.first,
               [write = row.second](const Values& indices, const Value& x, const Value& updates,
                                    int64_t axis, std::string_view mode) {
                 return write(x, indices, updates, {axis, to_index_mode(mode)});
               });
  }
  module.def("take_along_axis",
             [](const Value& indices, const Value& x, int64_t axis, std::string_view mode) {
               return take_along_axis(x, indices, axis, to_index_mode(mode));
             });
  module.def("update_slice", [](const Value& x, const Value& update, const nb::tuple& bounds) {
    return update_slice(x, to_slices(bounds), update);
  });
  module.def("dynamic_slice", dynamic_slice);
  module.def("dynamic_update_slice", dynamic_update_slice);
}

void bind_sorting(nb::module_& module) {
  for (const auto& row :
       Table<Value(const Value&, const SortOptions&)>{{"sort", sort}, {"argsort", argsort}}) {
    module.def(row.first, [order = row.second](const Value& x, int64_t axis, bool is_descending) {
      return order(x, {axis, is_descending});
    });
  }
  module.def("top_k", [](const Value& x, int64_t count, int64_t axis) {
    const TopK top = top_k(x, count, axis);
    return Values{top.values, top.indices};
  });
  module.def("searchsorted", [](const Value& sorted, const Value& values, bool is_right) {
    return searchsorted(sorted, values, is_right ? Side::Right : Side::Left);
  });
  module.def("nonzero", nonzero);
  module.def("unique_all", [](const Value& x, int64_t size) {
    const Unique unique = unique_all(x, size);
    return Values{unique.values, unique.indices, unique.inverse_indices, unique.counts};
  });
}

}  // namespace

void bind_arrays(nb::module_& module) {
  bind_functions(module);
  bind_arrangement(module);
  bind_statistics(module);
  bind_indexing(module);
  bind_sorting(module);
}

}  // namespace adjoin::python
