// Nested tuples, lists, dicts and records, split into their leaves and their structure.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "binding.hpp"

namespace adjoin::python {

/// A tree without its leaves, written in prefix order. Dicts keep the order of their keys.
class Structure {
 public:
  /// Appends `tree`, and adds its leaves to `leaves`. `None` is a node without leaves.
  void add_tree(nb::handle tree, std::vector<nb::object>& leaves);
  /// Appends a hashable object that is part of the structure, and not a leaf.
  void add_static(nb::handle object);
  /// Starts a tuple: its `size` items are appended next.
  void begin_tuple(std::size_t size);
  /// Starts a dict: each key is appended next with `add_static`, followed by its value.
  void begin_dict(std::size_t size);
  /// Empties the structure, and keeps its memory.
  void clear();

  /// The tree with these leaves, which are moved from. There must be enough of them.
  nb::object build(std::span<nb::object> leaves) const;
  /// For each leaf, the tuple of indices and keys that leads to it.
  nb::list paths() const;
  /// For each leaf, whether a record has derivatives hold it fixed.
  std::vector<bool> fixed() const;

  std::size_t hash() const { return hash_; }
  /// May run Python code, to compare static objects.
  bool equals(const Structure& other) const;
  /// Visits the objects held, for Python's garbage collector.
  int traverse(visitproc visit, void* arg) const;

 private:
  enum class Kind : std::uint8_t { Leaf, None, Static, Tuple, NamedTuple, List, Dict, Record };

  struct Node {
    Kind kind;
    std::size_t size;
    /// A static object, or the class of a named tuple. A record has its class, and is followed by
    /// its static part and by a dict of its children.
    nb::object object;
  };

  void add_node(Kind kind, std::size_t size = 0, nb::handle object = {});
  nb::object build_next(const Node*& node, nb::object*& leaf) const;
  void add_paths(const Node*& node, const nb::tuple& prefix, nb::list& paths) const;

  static void add_fixed(const Node*& node, bool is_fixed, std::vector<bool>& flags);

  std::vector<Node> nodes_;
  std::size_t leaf_count_ = 0;
  std::size_t hash_ = 0;
};

inline std::size_t mix_hash(std::size_t hash, std::size_t value) {
  return (hash ^ value) * 0x9e3779b97f4a7c15 + (hash >> 29);
}

void bind_tree(nb::module_& module);

}  // namespace adjoin::python
