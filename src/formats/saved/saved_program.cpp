#include "adjoin/saved_program.hpp"

#include "formats/saved/description.hpp"
#include "formats/saved/file.hpp"
#include "session/program_access.hpp"

namespace adjoin {
namespace {

/// `graph` with constants in place of the inputs and parameters that `fixed` names.
Graph with_fixed_leaves(const Graph& graph, const NamedArrays& fixed) {
  Graph result(graph.name());
  std::vector<Value> arguments;
  const auto add = [&](const Value& leaf, auto add_leaf) {
    const std::string name(leaf.name());
    const auto found = fixed.find(name);
    arguments.push_back(found != fixed.end()
                            ? result.constant(found->second)
                            : (result.*add_leaf)(name, leaf.shape(), leaf.dtype()));
  };
  for (const Value& input : graph.inputs()) add(input, &Graph::input);
  for (const Value& param : graph.params()) add(param, &Graph::param);
  result.set_outputs(result.call(graph, arguments));
  return result;
}

}  // namespace

void Program::save(const std::string& path) const {
  formats::saved::write_file(path, {ProgramAccess::graph_of(*this), ProgramAccess::params_of(*this),
                                    ProgramAccess::options_of(*this), output_names()});
}

SavedProgram program_for(const Model& model, const NamedShapes& shapes, const InputReader& read) {
  NamedArrays fixed;
  const InputReader read_and_keep = [&](const std::string& name) {
    return fixed[name] = device_put(read(name), Device::cpu());
  };
  SavedProgram program{model.graph(shapes, read ? read_and_keep : read),
                       model.params(),
                       {.dynamic_axes = model.dynamic_axes()}};
  if (!fixed.empty()) program.graph = with_fixed_leaves(program.graph, fixed);
  for (const auto& [name, array] : fixed) {
    program.params.erase(name);
    program.options.dynamic_axes.erase(name);
  }
  for (const ModelPort& output : model.outputs()) program.output_names.push_back(output.name);
  return program;
}

void save_program(const std::string& path, const SavedProgram& program) {
  formats::saved::require_consistent(program);
  formats::saved::write_file(path, program);
}

SavedProgram read_program(const std::string& path, const std::vector<CustomOp>& custom_ops) {
  formats::Source source(path);
  return formats::saved::read_file(source, custom_ops);
}

SavedProgram read_program(std::span<const std::byte> bytes,
                          const std::vector<CustomOp>& custom_ops) {
  formats::Source source(bytes);
  return formats::saved::read_file(source, custom_ops);
}

Program load_program(const SavedProgram& program, const Session& session) {
  Program compiled = session.compile(program.graph, program.options);
  ProgramAccess::name_outputs(compiled, program.output_names);
  compiled.set_params(program.params);
  return compiled;
}

Program load_program(const std::string& path, const Session& session,
                     const std::vector<CustomOp>& custom_ops) {
  return load_program(read_program(path, custom_ops), session);
}

Program load_program(std::span<const std::byte> bytes, const Session& session,
                     const std::vector<CustomOp>& custom_ops) {
  return load_program(read_program(bytes, custom_ops), session);
}

bool is_saved_program(const std::string& path) {
  formats::Source source(path);
  return formats::saved::has_magic(source);
}

bool is_saved_program(std::span<const std::byte> bytes) {
  formats::Source source(bytes);
  return formats::saved::has_magic(source);
}

}  // namespace adjoin
