// From a description to its program. Every reference is to an earlier item, so one pass reads it.
#include <algorithm>
#include <map>

#include "base/fail.hpp"
#include "compiler/passes/donate.hpp"
#include "compiler/passes/dynamic_axes.hpp"
#include "compiler/passes/precision.hpp"
#include "formats/saved/description.hpp"
#include "formats/saved/vocabulary.hpp"
#include "ir/graph.hpp"
#include "session/ports.hpp"
#include "transforms/calls.hpp"
#include "transforms/tracing.hpp"

namespace adjoin::formats::saved {
namespace {

using std::int64_t;

constexpr std::size_t kMostAxes = 64;
/// Nodes can share a body, so a short file could stand for a huge graph once they are inlined.
constexpr int64_t kMostInlinedNodes = int64_t{1} << 22;
/// Finding an attribute takes a search.
constexpr std::size_t kMostAttributes = 256;

/// An attribute or an option.
struct Field {
  std::string_view name;
  Kind kind = Kind::Integer;
  ir::Attribute value;
  std::vector<std::string> texts = {};
};

/// A graph that has been read.
struct Entry {
  Graph graph;
  int depth = 1;
  int64_t inlined_nodes = 0;
  bool has_effect = false;
};

[[noreturn]] void fail_unknown(std::string_view what, std::string_view name) {
  fail<UnsupportedError>("the saved program has an unknown {}, {:?}; a later release may read it",
                         what, name);
}

template <class Enum, std::size_t count>
Enum known(const Names<Enum, count>& names, std::string_view name, std::string_view what) {
  if (const std::optional<Enum> value = named(names, name)) return *value;
  fail_unknown(what, name);
}

/// What `parse` makes of `name`.
template <class Parse>
auto known(const Parse& parse, std::string_view name, std::string_view what) {
  try {
    return parse(name);
  } catch (const Error&) {
    fail_unknown(what, name);
  }
}

void set_option(const Field& field, CompileOptions& options) {
  const std::string_view name = field.name;
  const auto is = [&](std::string_view wanted, Kind kind) {
    return name == wanted && field.kind == kind;
  };
  const auto flag = [&] { return std::get<int64_t>(field.value) != 0; };
  const auto text = [&] { return std::string_view(std::get<std::string>(field.value)); };
  const auto precision = [&] { return known(parse_precision, text(), "precision"); };
  const auto policy = [&]() -> PrecisionPolicy& {
    return options.policy ? *options.policy : options.policy.emplace();
  };

  if (is("optimize", Kind::Integer)) {
    options.optimize = flag();
  } else if (is("check_finite", Kind::Integer)) {
    options.check_finite = flag();
  } else if (is("donate", Kind::Texts)) {
    options.donate = field.texts;
  } else if (is("precision", Kind::Text)) {
    options.precision = precision();
  } else if (is("policy.products", Kind::Text)) {
    policy().products = precision();
  } else if (is("policy.attention", Kind::Text)) {
    policy().attention = precision();
  } else if (is("policy.embeddings", Kind::Text)) {
    policy().embeddings = precision();
  } else if (is("policy.intermediates", Kind::Text)) {
    policy().intermediates = precision();
  } else if (is("policy.pinned", Kind::Texts)) {
    policy().pinned = field.texts;
  } else if (is("matmul_routing", Kind::Text)) {
    options.matmul_routing = known(kRoutingNames, text(), "routing");
  } else if (is("oscillation_threshold", Kind::Real)) {
    options.oscillation_threshold = std::get<double>(field.value);
  } else if (is("allow_large_n", Kind::Integer)) {
    options.allow_large_n = flag();
  } else if (is("auto_widen", Kind::Integer)) {
    options.auto_widen = flag();
  } else if (name.starts_with(kDynamicAxesPrefix) && field.kind == Kind::Integers) {
    options.dynamic_axes[std::string(name.substr(kDynamicAxesPrefix.size()))] =
        std::get<std::vector<int64_t>>(field.value);
  } else {
    fail_unknown("option", name);
  }
}

ir::Attributes attributes_for(const Operation& operation, const std::vector<Field>& fields) {
  ir::Attributes attributes;
  for (const Field& field : fields) {
    if (std::ranges::count(operation.attributes, field.name, &AttributeRule::name) > 0) continue;
    fail_unknown(fmt::format("attribute of {}", operation.name), field.name);
  }
  for (const AttributeRule& rule : operation.attributes) {
    const auto field = std::ranges::find(fields, rule.name, &Field::name);
    if (field == fields.end() && rule.is_optional) continue;
    if (field == fields.end() || field->kind != rule.kind) {
      fail<GraphError>("{}: expected the attribute {}:{}", operation.name, rule.name,
                       name_of(kKindNames, rule.kind));
    }
    attributes = attributes.with(rule.name, field->value);
  }
  return attributes;
}

Attributes attributes_for(const CustomOp& op, const std::vector<Field>& fields) {
  Attributes::Items items;
  for (const Field& field : fields) {
    const auto add = [&]<class T>(const T& value) {
      if constexpr (std::is_constructible_v<Attributes::Item, std::in_place_type_t<T>, T>) {
        return field.kind != Kind::Texts && items.emplace(field.name, value).second;
      } else {
        return false;
      }
    };
    if (std::visit(add, field.value)) continue;
    fail<GraphError>("{}: expected numbers or text as the attribute {:?}", op.name(), field.name);
  }
  return Attributes(std::move(items));
}

class Reader {
 public:
  Reader(Decoder& in, const std::vector<CustomOp>& custom_ops) : in_(in), custom_ops_(custom_ops) {}

  SavedProgram read(const TensorReader& next_tensor) {
    for (auto left = in_.count("strings"); left > 0; --left) strings_.push_back(in_.bytes());
    for (auto left = in_.count("types"); left > 0; --left) types_.push_back(read_type());
    for (auto left = in_.count("tensors"); left > 0; --left)
      tensors_.push_back(next_tensor(type()));
    for (auto left = in_.count("tags"); left > 0; --left) tags_.push_back(read_tags());
    for (auto left = in_.count("graphs"); left > 0; --left) graphs_.push_back(read_graph());

    SavedProgram program{item(graphs_, "a graph").graph};
    for (auto left = in_.count("parameters"); left > 0; --left) {
      const std::string_view name = text();
      if (!program.params.emplace(name, item(tensors_, "a tensor")).second) {
        in_.fail(fmt::format("the parameter {:?} has two values", name));
      }
    }
    program.output_names = texts();
    Entry nobody;
    for (const Field& option : read_fields(SIZE_MAX, nobody)) set_option(option, program.options);
    if (!in_.is_at_end()) in_.fail("the description goes on after its end");
    require_consistent(program);
    return program;
  }

 private:
  template <class Item>
  const Item& item(const std::vector<Item>& items, std::string_view what) {
    return items[in_.index(items.size(), what)];
  }

  /// Each use of a string or a type may copy it, so the copies are bounded too.
  void spend(std::size_t bytes) {
    constexpr std::size_t kMostCopiedBytes = std::size_t{1} << 30;
    copied_bytes_ += bytes;
    if (copied_bytes_ > kMostCopiedBytes) in_.fail("the description's names take more than 1 GiB");
  }

  std::string_view text() {
    const std::string_view string = item(strings_, "a string");
    spend(string.size());
    return string;
  }

  const TensorType& type() { return item(types_, "a type"); }
  DType dtype() { return known(parse_dtype, text(), "dtype"); }

  std::vector<std::string> texts() {
    std::vector<std::string> strings;
    for (auto left = in_.count("names"); left > 0; --left) strings.emplace_back(text());
    return strings;
  }

  std::vector<int64_t> integers() {
    std::vector<int64_t> numbers(in_.count("integers"));
    for (int64_t& number : numbers) number = in_.integer();
    return numbers;
  }

  TensorType read_type() {
    TensorType type{.dtype = dtype()};
    type.shape = integers();
    if (type.shape.size() > kMostAxes) in_.fail(fmt::format("a type has over {} axes", kMostAxes));
    size_bytes(type);  // Refuses what cannot exist.
    return type;
  }

  ir::Tags read_tags() {
    ir::Tags tags;
    if (const std::string_view label = text(); !label.empty()) {
      tags.source = std::make_shared<const std::string>(label);
    }
    if (const std::string_view composite = text(); !composite.empty()) {
      tags.composite = built_in(composite).op;
    }
    tags.precision_class = known(kPrecisionClassNames, text(), "precision class");
    tags.is_pinned = in_.index(2, "a flag") != 0;
    return tags;
  }

  /// `holder` is the graph that the fields are in, which any bodies make deeper and larger.
  std::vector<Field> read_fields(std::size_t most, Entry& holder) {
    const std::size_t count = in_.count("attributes");
    if (count > most) in_.fail(fmt::format("a node has over {} attributes", most));
    std::vector<Field> fields;
    for (std::size_t i = 0; i < count; ++i) {
      Field field{.name = text()};
      if (i > 0 && most != SIZE_MAX && field.name <= fields.back().name) {
        in_.fail("a node's attributes are not in the order of their names");
      }
      field.kind = known(kKindNames, text(), "kind of attribute");
      switch (field.kind) {
        case Kind::Integer: field.value = in_.integer(); break;
        case Kind::Real: field.value = in_.real(); break;
        case Kind::Integers: field.value = integers(); break;
        case Kind::Text: field.value = std::string(text()); break;
        case Kind::DType: field.value = dtype(); break;
        case Kind::Tensor: field.value = item(tensors_, "a tensor"); break;
        case Kind::Graph: field.value = read_body(field.name, holder); break;
        case Kind::Texts: field.texts = texts(); break;
      }
      fields.push_back(std::move(field));
    }
    return fields;
  }

  Graph read_body(std::string_view attribute, Entry& holder) {
    const Entry& body = item(graphs_, "an earlier graph");
    if (!body.graph.params().empty()) in_.fail("a body has parameters");
    holder.depth = std::max(holder.depth, body.depth + 1);
    holder.inlined_nodes += body.inlined_nodes;
    if (holder.depth > kDeepestNesting) {
      in_.fail(fmt::format("graphs nest more than {} deep", kDeepestNesting));
    }
    if (holder.inlined_nodes > kMostInlinedNodes + node_count_) {
      in_.fail(fmt::format("shared bodies stand for over {} further nodes", kMostInlinedNodes));
    }
    // A custom rule runs only in a derivative.
    runs_effect_ = runs_effect_ || (body.has_effect && attribute != "rule");
    return body.graph;
  }

  static const Operation& built_in(std::string_view name) {
    if (const Operation* const operation = find_operation(name)) return *operation;
    fail_unknown("operation", name);
  }

  const CustomOp& custom(std::string_view name) const {
    const auto found = std::ranges::find(custom_ops_, name, &CustomOp::name);
    if (found != custom_ops_.end()) return *found;
    fail<UnsupportedError>(
        "the saved program uses the custom operation {:?}; pass it in custom_ops", name);
  }

  std::vector<Value> apply(const Graph& graph, const Operation& operation,
                           std::vector<Value> operands, const std::vector<Field>& fields) {
    Candidate node{operation.name, std::move(operands), attributes_for(operation, fields)};
    if (node.operands.size() < operation.fewest_operands ||
        node.operands.size() > operation.most_operands) {
      node.require(false, "the operands of " + signature_of(operation));
    }
    if (operation.contract != nullptr) operation.contract(node);
    if (operation.name == "custom_call") {
      const auto [entry, is_new] = call_ids_.try_emplace(node.attributes.integer("id"));
      if (is_new) entry->second = transforms::new_custom_call_id();
      node.attributes = node.attributes.with("id", entry->second);
    }
    const bool is_effectful = runs_effect_ && operation.effectful != nullptr;
    return ir::apply_in(graph, is_effectful ? *operation.effectful : *operation.op, node.operands,
                        node.attributes);
  }

  void read_node(Entry& entry, std::vector<Value>& values) {
    const std::string_view name = text();
    const ir::TagScope tags(entry.graph, item(tags_, "tags"));
    std::vector<Value> operands;
    for (auto left = in_.count("operands"); left > 0; --left) {
      operands.push_back(item(values, "an earlier value"));
    }
    ++node_count_;
    ++entry.inlined_nodes;
    runs_effect_ = false;
    const std::vector<Field> fields = read_fields(kMostAttributes, entry);

    std::vector<Value> results;
    if (name.starts_with(kCustomPrefix)) {
      const CustomOp& op = custom(name.substr(kCustomPrefix.size()));
      results = op(operands, attributes_for(op, fields));
    } else {
      results = apply(entry.graph, built_in(name), std::move(operands), fields);
    }

    bool is_as_declared = in_.count("results") == results.size();
    for (const Value& result : results) {
      is_as_declared = is_as_declared && type() == result.type();
      values.push_back(result.with_weakness(false));
    }
    if (!is_as_declared) in_.fail(fmt::format("{} does not give the types that it declares", name));
  }

  Entry read_graph() {
    Entry entry{Graph(std::string(text()))};
    Graph& graph = entry.graph;
    std::vector<Value> values;
    for (const auto add : {&Graph::input, &Graph::param}) {
      for (auto left = in_.count("inputs or parameters"); left > 0; --left) {
        std::string name(text());
        const ir::TagScope tags(graph, item(tags_, "tags"));
        const auto& [shape, dtype] = type();
        values.push_back((graph.*add)(std::move(name), shape, dtype));
      }
    }
    for (auto left = in_.count("nodes"); left > 0; --left) read_node(entry, values);
    std::vector<Value> outputs;
    for (auto left = in_.count("outputs"); left > 0; --left) {
      outputs.push_back(item(values, "a value"));
    }
    graph.set_outputs(std::move(outputs));
    verify(graph);
    entry.has_effect = transforms::has_any_effect(graph);
    return entry;
  }

  Decoder& in_;
  const std::vector<CustomOp>& custom_ops_;
  std::vector<std::string_view> strings_;
  std::vector<TensorType> types_;
  std::vector<Array> tensors_;
  std::vector<ir::Tags> tags_;
  std::vector<Entry> graphs_;
  /// From the file's `id` of a custom call to this process's.
  std::map<int64_t, int64_t> call_ids_ = {{0, 0}};
  int64_t node_count_ = 0;
  std::size_t copied_bytes_ = 0;
  /// Whether the node that is being read runs a body that has an effect.
  bool runs_effect_ = false;
};

}  // namespace

void require_consistent(const SavedProgram& program) {
  const Graph& graph = program.graph;
  if (!graph.captures().empty()) {
    fail<GraphError>("save: expected a graph of its own, but it uses values of an enclosing graph");
  }
  if (graph.outputs().empty() && !transforms::has_any_effect(graph)) {
    fail<GraphError>("save: the graph has no outputs; call set_outputs first");
  }
  const session::Ports inputs("input", graph.inputs());
  const session::Ports params("parameter", graph.params());
  for (const auto& [name, value] : program.params) {
    params.check("save", params.position("save", name, inputs), value);
  }
  if (!program.output_names.empty() && program.output_names.size() != graph.outputs().size()) {
    fail<BindingError>("save: expected a name for each of {} outputs, got {}",
                       graph.outputs().size(), program.output_names.size());
  }
  compiler::donated_inputs(graph, program.options.donate);
  compiler::dynamic_input_axes(graph, program.options.dynamic_axes);
  if (program.options.policy) compiler::require_labels(graph, program.options.policy->pinned);
}

SavedProgram rebuild(Decoder& description, const TensorReader& next_tensor,
                     const std::vector<CustomOp>& custom_ops) {
  try {
    return Reader(description, custom_ops).read(next_tensor);
  } catch (const FormatError&) {
    throw;
  } catch (const FileError&) {
    throw;
  } catch (const MemoryError&) {
    throw;
  } catch (const UnsupportedError&) {
    throw;
  } catch (const Error& error) {
    // What would be a mistake of the caller's, or of the library's, is here the file's.
    std::string_view message = error.what();
    for (const std::string_view prefix : {"internal error, ", "save: "}) {
      if (message.starts_with(prefix)) message.remove_prefix(prefix.size());
    }
    description.fail(message);
  }
}

}  // namespace adjoin::formats::saved
