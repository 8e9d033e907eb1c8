#include "adjoin/ahead_of_time.hpp"
#include "ahead_of_time/object.hpp"
#include "ahead_of_time/runtime_text.hpp"
#include "backends/cpu/code_generator.hpp"
#include "base/fail.hpp"
#include "base/files.hpp"
#include "session/ports.hpp"

namespace adjoin {
namespace {

aot::Interface interface_of(const Graph& graph, const AheadOfTimeOptions& options) {
  aot::check_name(options.name);
  const std::vector<Value> outputs = graph.outputs();
  const std::vector<std::string>& names = options.output_names;
  if (!names.empty() && names.size() != outputs.size()) {
    fail<ArgumentError>("compile: expected a name for each of {} outputs, got {}", outputs.size(),
                        names.size());
  }
  aot::Interface interface{options.name, session::Ports("input", graph.inputs()).list()};
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    interface.outputs.push_back({names.empty() ? "" : names[i], outputs[i].type()});
  }
  return interface;
}

}  // namespace

AheadOfTimeResult compile_ahead_of_time(const Graph& graph, const NamedArrays& params,
                                        const std::string& folder,
                                        const AheadOfTimeOptions& options) {
  if (folder.empty()) fail<ArgumentError>("compile: expected a folder, got an empty path");
  const aot::Interface interface = interface_of(graph, options);
  const aot::Destination destination = aot::find_destination(options.target, options.cpu);
  const aot::ScheduledPlan scheduled =
      aot::schedule(graph, params, destination.target, options.compile);
  const aot::FlatPlan plan = aot::flatten(scheduled);
  const std::string object = aot::object_of(interface, plan, destination);

  const std::string prefix = folder.ends_with('/') ? folder : folder + '/';
  AheadOfTimeResult result{.object = prefix + options.name + ".o",
                           .header = prefix + options.name + ".h",
                           .weights = prefix + options.name + ".weights",
                           .runtime_header = prefix + "adjoin_aot.h",
                           .runtime_source = prefix + "adjoin_aot.cpp",
                           .target = cpu::triple_of(destination.target.architecture),
                           .cpu = std::string(destination.cpu),
                           .object_bytes = std::ssize(object),
                           .weights_bytes = plan.weights.size_bytes(),
                           .workspace_bytes = plan.workspace_bytes};
  make_folders(folder);
  // The largest goes first, so that a full disk is likely to leave the old set as it was.
  plan.weights.write(result.weights);
  replace_file(result.object, {object});
  replace_file(result.header, {aot::header_of(interface, plan.donors)});
  replace_file(result.runtime_header, {aot::kRuntimeHeader});
  replace_file(result.runtime_source, {aot::kRuntimeSource});
  return result;
}

}  // namespace adjoin
