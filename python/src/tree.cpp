#include "tree.hpp"

#include <nanobind/stl/vector.h>

#include <bit>

namespace adjoin::python {
namespace {

/// The base of records: see _records.py. Never released.
PyTypeObject* record_type = nullptr;

/// Turns a list that contains itself into a RecursionError.
struct RecursionGuard {
  RecursionGuard() {
    if (Py_EnterRecursiveCall(" while flattening a tree") != 0) throw nb::python_error();
  }
  RecursionGuard(const RecursionGuard&) = delete;
  RecursionGuard& operator=(const RecursionGuard&) = delete;
  ~RecursionGuard() { Py_LeaveRecursiveCall(); }
};

/// Stricter than `==`: a function may tell 1 from 1.0 and True, and 0.0 from -0.0.
bool same_static(PyObject* a, PyObject* b) {
  if (a == b) return true;
  if (Py_TYPE(a) != Py_TYPE(b)) return false;
  const auto same_bits = [&](double (*read)(PyObject*)) {
    return std::bit_cast<std::uint64_t>(read(a)) == std::bit_cast<std::uint64_t>(read(b));
  };
  if (PyFloat_Check(a)) return same_bits(PyFloat_AsDouble);
  if (PyComplex_Check(a))
    return same_bits(PyComplex_RealAsDouble) && same_bits(PyComplex_ImagAsDouble);
  if (PyTuple_Check(a)) {
    const RecursionGuard guard;
    if (PyTuple_GET_SIZE(a) != PyTuple_GET_SIZE(b)) return false;
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(a); ++i) {
      if (!same_static(PyTuple_GET_ITEM(a, i), PyTuple_GET_ITEM(b, i))) return false;
    }
    return true;
  }
  return nb::handle(a).equal(nb::handle(b));
}

}  // namespace

void Structure::add_node(Kind kind, std::size_t size, nb::handle object) {
  nodes_.push_back({kind, size, nb::borrow(object)});
  hash_ = mix_hash(hash_, size << 3 | static_cast<std::size_t>(kind));
}

void Structure::begin_tuple(std::size_t size) { add_node(Kind::Tuple, size); }

void Structure::begin_dict(std::size_t size) { add_node(Kind::Dict, size); }

void Structure::add_static(nb::handle object) {
  const Py_hash_t hash = PyObject_Hash(object.ptr());
  if (hash == -1) {
    const nb::python_error cause;
    if (!cause.matches(PyExc_TypeError)) throw nb::python_error(cause);
    throw ArgumentError(std::string("expected a hashable static argument, got ") +
                        nb::inst_name(object).c_str());
  }
  add_node(Kind::Static, 0, object);
  hash_ = mix_hash(hash_, hash);
}

void Structure::add_tree(nb::handle tree, std::vector<nb::object>& leaves) {
  PyObject* const object = tree.ptr();
  if (tree.is_none()) {
    add_node(Kind::None);
  } else if (PyDict_Check(object)) {
    const RecursionGuard guard;
    // A snapshot, since hashing a key may run code that changes the dict.
    const nb::object items = checked(PyMapping_Items(object));
    begin_dict(nb::len(items));
    for (const nb::handle item : items) {
      add_static(nb::object(item[0]));
      add_tree(nb::object(item[1]), leaves);
    }
  } else if (PyTuple_Check(object) || PyList_Check(object)) {
    const RecursionGuard guard;
    const auto items = nb::steal<nb::tuple>(checked(PySequence_Tuple(object)).release());
    if (PyList_Check(object)) {
      add_node(Kind::List, items.size());
    } else if (!PyTuple_CheckExact(object) && nb::hasattr(tree, "_fields")) {
      add_node(Kind::NamedTuple, items.size(), tree.type());
    } else {
      begin_tuple(items.size());
    }
    for (const nb::handle item : items) add_tree(item, leaves);
  } else if (record_type != nullptr && PyObject_TypeCheck(object, record_type)) {
    const nb::object parts = tree.attr("_flatten")();
    add_node(Kind::Record, 0, tree.type());
    add_static(nb::object(parts[0]));
    add_tree(nb::object(parts[1]), leaves);
  } else {
    add_node(Kind::Leaf);
    leaves.push_back(nb::borrow(tree));
    ++leaf_count_;
  }
}

void Structure::clear() {
  nodes_.clear();
  leaf_count_ = 0;
  hash_ = 0;
}

nb::object Structure::build(std::span<nb::object> leaves) const {
  if (leaves.size() < leaf_count_) throw InternalError("too few leaves for the tree");
  const Node* node = nodes_.data();
  nb::object* leaf = leaves.data();
  return build_next(node, leaf);
}

nb::object Structure::build_next(const Node*& node, nb::object*& leaf) const {
  const auto& [kind, size, object] = *node++;
  switch (kind) {
    case Kind::Leaf: return std::move(*leaf++);
    case Kind::None: return nb::none();
    case Kind::Static: return object;
    case Kind::Record: {
      const nb::object statics = build_next(node, leaf);
      return object.attr("_unflatten")(statics, build_next(node, leaf));
    }
    case Kind::Dict: {
      nb::object dict = nb::dict();
      for (std::size_t i = 0; i < size; ++i) {
        const nb::object key = build_next(node, leaf);
        dict[key] = build_next(node, leaf);
      }
      return dict;
    }
    default: {
      nb::object items = checked(PyTuple_New(static_cast<Py_ssize_t>(size)));
      for (std::size_t i = 0; i < size; ++i) {
        PyTuple_SET_ITEM(items.ptr(), i, build_next(node, leaf).release().ptr());
      }
      if (kind == Kind::List) return checked(PySequence_List(items.ptr()));
      return kind == Kind::NamedTuple ? object.attr("_make")(items) : items;
    }
  }
}

nb::list Structure::paths() const {
  nb::list paths;
  const Node* node = nodes_.data();
  add_paths(node, nb::tuple(), paths);
  return paths;
}

void Structure::add_paths(const Node*& node, const nb::tuple& prefix, nb::list& paths) const {
  const Node& parent = *node++;
  if (parent.kind == Kind::Leaf) paths.append(prefix);
  if (parent.kind == Kind::Record) add_paths(++node, prefix, paths);
  for (std::size_t i = 0; i < parent.size; ++i) {
    const nb::object key = parent.kind == Kind::Dict ? (node++)->object : nb::int_(i);
    add_paths(node, nb::borrow<nb::tuple>(prefix + nb::make_tuple(key)), paths);
  }
}

std::vector<bool> Structure::fixed() const {
  std::vector<bool> flags;
  const Node* node = nodes_.data();
  add_fixed(node, false, flags);
  return flags;
}

void Structure::add_fixed(const Node*& node, bool is_fixed, std::vector<bool>& flags) {
  nb::object fixed_keys = nb::tuple();
  if (node->kind == Kind::Record) {
    fixed_keys = node->object.attr("_fixed");
    node += 2;
  }
  const Node& parent = *node++;
  if (parent.kind == Kind::Leaf) flags.push_back(is_fixed);
  for (std::size_t i = 0; i < parent.size; ++i) {
    const bool has_fixed_key = parent.kind == Kind::Dict &&
                               PySequence_Contains(fixed_keys.ptr(), (node++)->object.ptr()) == 1;
    add_fixed(node, is_fixed || has_fixed_key, flags);
  }
}

bool Structure::equals(const Structure& other) const {
  if (nodes_.size() != other.nodes_.size()) return false;
  for (std::size_t i = 0; i < nodes_.size(); ++i) {
    const Node& a = nodes_[i];
    const Node& b = other.nodes_[i];
    if (a.kind != b.kind || a.size != b.size || !same_static(a.object.ptr(), b.object.ptr())) {
      return false;
    }
  }
  return true;
}

int Structure::traverse(visitproc visit, void* arg) const {
  for (const Node& node : nodes_) Py_VISIT(node.object.ptr());
  return 0;
}

void bind_tree(nb::module_& module) {
  nb::class_<Structure>(module, "Structure")
      .def("build",
           [](const Structure& self, const nb::list& leaves) {
             std::vector<nb::object> owned;
             for (const nb::handle leaf : leaves) owned.push_back(nb::borrow(leaf));
             return self.build(owned);
           })
      .def("paths", &Structure::paths)
      .def("fixed", &Structure::fixed);
  module.def("set_record_type", [](nb::type_object type) {
    record_type = reinterpret_cast<PyTypeObject*>(type.release().ptr());
  });
  module.def(
      "flatten",
      [](nb::handle tree) {
        Structure structure;
        std::vector<nb::object> leaves;
        structure.add_tree(tree, leaves);
        return nb::make_tuple(std::move(leaves), std::move(structure));
      },
      nb::arg().none());
}

}  // namespace adjoin::python
