// From a program to its description.
#include <algorithm>
#include <map>
#include <set>
#include <tuple>
#include <unordered_map>

#include "base/fail.hpp"
#include "extension/custom_op.hpp"
#include "formats/saved/description.hpp"
#include "formats/saved/vocabulary.hpp"
#include "ir/graph.hpp"

namespace adjoin::formats::saved {
namespace {

using std::int64_t;

/// A list in the file, which has each distinct item once.
class Table {
 public:
  /// The position of the item that is encoded so.
  std::size_t add(const Encoder& item) {
    const auto [entry, is_new] = positions_.try_emplace(item.encoded(), positions_.size());
    if (is_new) items_.append(item);
    return entry->second;
  }

  void write(Encoder& out) const {
    out.natural(positions_.size());
    out.append(items_);
  }

 private:
  std::unordered_map<std::string, std::size_t> positions_;
  Encoder items_;
};

class Writer {
 public:
  Description write(const SavedProgram& program) {
    Encoder rest;
    rest.natural(add_graph(program.graph, 1));
    rest.natural(program.params.size());
    for (const auto& [name, value] : program.params) {
      text(rest, name);
      rest.natural(add_tensor(value));
    }
    texts(rest, program.output_names);
    options(rest, program.options);

    Encoder whole;
    strings_.write(whole);
    types_.write(whole);
    whole.natural(description_.tensors.size());
    whole.append(tensor_types_);
    tags_.write(whole);
    graphs_.write(whole);
    whole.append(rest);
    description_.encoded = whole.encoded();
    return std::move(description_);
  }

 private:
  void text(Encoder& out, std::string_view string) {
    Encoder item;
    item.bytes(string);
    out.natural(strings_.add(item));
  }

  void texts(Encoder& out, const std::vector<std::string>& strings) {
    out.natural(strings.size());
    for (const std::string& string : strings) text(out, string);
  }

  static void integers(Encoder& out, const std::vector<int64_t>& numbers) {
    out.natural(numbers.size());
    for (const int64_t number : numbers) out.integer(number);
  }

  std::size_t add_type(const TensorType& type) {
    Encoder item;
    text(item, to_string(type.dtype));
    integers(item, type.shape);
    return types_.add(item);
  }

  /// Parameters that are tied, and constants that several graphs have, are stored once.
  std::size_t add_tensor(const Array& array) {
    const std::size_t type = add_type(array.type());
    const auto [entry, is_new] = tensor_positions_.try_emplace(
        {to_string(array.device()), array.data(), type}, description_.tensors.size());
    if (is_new) {
      description_.tensors.push_back(device_put(array, Device::cpu()));
      tensor_types_.natural(type);
    }
    return entry->second;
  }

  std::size_t add_tags(const ir::Tags& tags) {
    const std::string label = tags.source ? *tags.source : "";
    labels_.insert(label);
    const bool is_named = tags.composite != nullptr && find_operation(*tags.composite) != nullptr;
    Encoder item;
    text(item, label);
    text(item, is_named ? tags.composite->name : "");
    text(item, name_of(kPrecisionClassNames, tags.precision_class));
    item.natural(tags.is_pinned ? 1 : 0);
    return tags_.add(item);
  }

  void field(Encoder& out, std::string_view name, Kind kind) {
    text(out, name);
    text(out, name_of(kKindNames, kind));
  }

  void attribute(Encoder& out, std::string_view name, const ir::Attribute& value, int depth) {
    if (const auto* integer = std::get_if<int64_t>(&value)) {
      field(out, name, Kind::Integer);
      out.integer(*integer);
    } else if (const auto* real = std::get_if<double>(&value)) {
      field(out, name, Kind::Real);
      out.real(*real);
    } else if (const auto* list = std::get_if<std::vector<int64_t>>(&value)) {
      field(out, name, Kind::Integers);
      integers(out, *list);
    } else if (const auto* string = std::get_if<std::string>(&value)) {
      field(out, name, Kind::Text);
      text(out, *string);
    } else if (const auto* dtype = std::get_if<DType>(&value)) {
      field(out, name, Kind::DType);
      text(out, to_string(*dtype));
    } else if (const auto* array = std::get_if<Array>(&value)) {
      field(out, name, Kind::Tensor);
      out.natural(add_tensor(*array));
    } else {
      field(out, name, Kind::Graph);
      out.natural(add_graph(std::get<Graph>(value), depth + 1));
    }
  }

  std::string name_in_file(const ir::Node& node) {
    if (find_operation(*node.op) != nullptr) return std::string(node.op->name);
    const std::string place = node.tags.source ? fmt::format(" (at {:?})", *node.tags.source) : "";
    const std::optional<CustomOp> custom = CustomOpAccess::handle_of(*node.op);
    if (!custom || CustomOpAccess::is_process_bound(*custom)) {
      fail<UnsupportedError>("save: cannot save {}{}, which has a meaning only in this process",
                             node.op->name, place);
    }
    const auto [entry, is_new] = custom_ops_.try_emplace(node.op->name, node.op);
    if (is_new) description_.custom_ops.push_back(*custom);
    if (entry->second != node.op) {
      fail<UnsupportedError>("save: two different custom operations are named {:?}{}",
                             node.op->name, place);
    }
    return std::string(kCustomPrefix) + custom->name();
  }

  /// A custom call's `id` counts the calls that this process has traced. A file counts its own.
  ir::Attributes attributes_in_file(const ir::Node& node) {
    if (node.op->name != "custom_call" || find_operation(*node.op) == nullptr) {
      return node.attributes;
    }
    const int64_t id = node.attributes.integer("id");
    return node.attributes.with("id", call_ids_.try_emplace(id, call_ids_.size()).first->second);
  }

  void operation(Encoder& out, const ir::Node& node, std::span<const std::size_t> firsts,
                 int depth) {
    text(out, name_in_file(node));
    out.natural(add_tags(node.tags));
    out.natural(node.operands.size());
    for (const ir::Ref operand : node.operands) out.natural(firsts[operand.node] + operand.result);
    std::vector<ir::Attributes::Entry> entries = attributes_in_file(node).entries();
    std::ranges::sort(entries, {}, &ir::Attributes::Entry::first);
    out.natural(entries.size());
    for (const auto& [name, value] : entries) attribute(out, name, value, depth);
    out.natural(node.results.size());
    for (const TensorType& type : node.results) out.natural(add_type(type));
  }

  /// The graphs that it holds come before it.
  std::size_t add_graph(const Graph& graph, int depth) {
    if (depth > kDeepestNesting) {
      fail<UnsupportedError>("save: graphs may nest at most {} deep", kDeepestNesting);
    }
    const void* const identity = ir::node_count(graph) > 0 ? &ir::node_at(graph, 0) : nullptr;
    if (const auto known = graph_positions_.find(identity); known != graph_positions_.end()) {
      return known->second;
    }

    Encoder item;
    text(item, graph.name());
    // By node: the number of its first result.
    std::vector<std::size_t> firsts(ir::node_count(graph));
    std::size_t value_count = 0;
    for (const std::vector<Value>& leaves : {graph.inputs(), graph.params()}) {
      item.natural(leaves.size());
      for (const Value& leaf : leaves) {
        firsts[ir::ref_of(leaf).node] = value_count++;
        text(item, leaf.name());
        item.natural(add_tags(ir::node_of(leaf).tags));
        item.natural(add_type(leaf.type()));
      }
    }

    Encoder nodes;
    std::size_t node_count = 0;
    const std::vector<bool> is_live = ir::live_nodes(graph);
    for (ir::NodeId id = 0; id < is_live.size(); ++id) {
      const ir::Node& node = ir::node_at(graph, id);
      if (!is_live[id] || ir::is_leaf(node)) continue;
      operation(nodes, node, firsts, depth);
      firsts[id] = value_count;
      value_count += node.results.size();
      ++node_count;
    }
    item.natural(node_count);
    item.append(nodes);

    const std::vector<Value> outputs = graph.outputs();
    item.natural(outputs.size());
    for (const Value& output : outputs) {
      item.natural(firsts[ir::ref_of(output).node] + ir::ref_of(output).result);
    }
    const std::size_t position = graphs_.add(item);
    if (identity != nullptr) graph_positions_[identity] = position;
    return position;
  }

  /// After the graphs, since a policy may pin only the labels that they have.
  void options(Encoder& out, const CompileOptions& options) {
    Encoder fields;
    std::size_t count = 0;
    const auto add = [&](std::string_view name, const ir::Attribute& value) {
      attribute(fields, name, value, 0);
      ++count;
    };
    const auto add_texts = [&](std::string_view name, const std::vector<std::string>& strings) {
      field(fields, name, Kind::Texts);
      texts(fields, strings);
      ++count;
    };
    const auto add_precision = [&](std::string_view name, std::optional<Precision> precision) {
      if (precision) add(name, std::string(to_string(*precision)));
    };

    add("optimize", int64_t{options.optimize});
    add("check_finite", int64_t{options.check_finite});
    add_texts("donate", options.donate);
    add_precision("precision", options.precision);
    if (const std::optional<PrecisionPolicy>& policy = options.policy) {
      add_precision("policy.products", policy->products);
      add_precision("policy.attention", policy->attention);
      add_precision("policy.embeddings", policy->embeddings);
      add_precision("policy.intermediates", policy->intermediates);
      std::vector<std::string> pinned = policy->pinned;
      std::erase_if(pinned, [&](const std::string& label) { return !labels_.contains(label); });
      add_texts("policy.pinned", pinned);
    }
    add("matmul_routing", std::string(name_of(kRoutingNames, options.matmul_routing)));
    add("oscillation_threshold", options.oscillation_threshold);
    add("allow_large_n", int64_t{options.allow_large_n});
    add("auto_widen", int64_t{options.auto_widen});
    for (const auto& [input, axes] : options.dynamic_axes) {
      add(std::string(kDynamicAxesPrefix) + input, axes);
    }
    out.natural(count);
    out.append(fields);
  }

  Description description_;
  Table strings_;
  Table types_;
  Table tags_;
  Table graphs_;
  Encoder tensor_types_;
  std::map<std::tuple<std::string, const void*, std::size_t>, std::size_t> tensor_positions_;
  /// By the address of a graph's first node.
  std::map<const void*, std::size_t> graph_positions_;
  std::map<std::string_view, const ir::OpDef*> custom_ops_;
  std::map<int64_t, int64_t> call_ids_ = {{0, 0}};
  std::set<std::string> labels_;
};

}  // namespace

Description describe(const SavedProgram& program) { return Writer().write(program); }

}  // namespace adjoin::formats::saved
