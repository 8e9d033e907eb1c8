// Devices, sessions and programs, and the other uses of a graph with its options for compiling.
#include "adjoin/session.hpp"

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "adjoin/ahead_of_time.hpp"
#include "adjoin/routing.hpp"
#include "adjoin/saved_program.hpp"
#include "binding.hpp"
#include "donation.hpp"

namespace adjoin::python {
namespace {

nb::tuple describe(std::string_view name, const TensorType& type) {
  return nb::make_tuple(name, type.shape, to_string(type.dtype));
}

nb::list describe(const std::vector<Port>& ports) {
  nb::list described;
  for (const Port& port : ports) described.append(describe(port.name, port.type));
  return described;
}

const nb::call_guard<Unlocked> kUnlocked;

std::vector<Array> run(const Program& program, const nb::dict& given,
                       const std::vector<std::string>& donated) {
  const auto inputs = nb::cast<NamedArrays>(given);
  Donors donors;
  for (const std::string& name : donated) {
    const auto input = inputs.find(name);
    if (input != inputs.end()) donors.add(nb::object(given[nb::cast(name)]), input->second);
  }
  const Unlocked unlocked;
  std::vector<Array> outputs = program.run(inputs);
  donors.complete();
  return outputs;
}

void bind_profile(nb::module_& module) {
  nb::class_<Profile>(module, "Profile")
      .def("table", [](const Profile& self) { return to_string(self); })
      .def("chrome_trace", to_chrome_trace)
      .def("steps", [](const Profile& self) {
        nb::list steps;
        for (const StepProfile& step : self.steps) {
          steps.append(nb::make_tuple(step.description, step.place, step.median_seconds()));
        }
        return steps;
      });
}

void bind_program(nb::module_& module) {
  bind_profile(module);
  using Arrays = std::vector<Array>;
  nb::class_<Program>(module, "Program")
      .def("set_params", &Program::set_params, kUnlocked)
      .def("run", run)
      .def("profile", &Program::profile, kUnlocked)
      .def(
          "run_into",
          [](const Program& self, const NamedArrays& inputs, const Arrays& outputs) {
            self.run_into(inputs, outputs);
          },
          kUnlocked)
      .def("explain", &Program::explain)
      .def("statistics",
           [](const Program& self) {
             const ProgramStatistics counts = self.statistics();
             return nb::make_tuple(counts.steps, counts.kernels, counts.parameter_steps,
                                   counts.workspace_bytes, counts.parameter_bytes,
                                   counts.reused_bytes);
           })
      .def("device", [](const Program& self) { return to_string(self.device()); })
      .def("inputs", [](const Program& self) { return describe(self.inputs()); })
      .def("params", [](const Program& self) { return describe(self.params()); })
      .def("outputs", [](const Program& self) {
        nb::list described;
        std::vector<std::string> names = self.output_names();
        names.resize(self.outputs().size());
        for (std::size_t i = 0; i < names.size(); ++i) {
          described.append(describe(names[i], self.outputs()[i]));
        }
        return described;
      });
}

/// The precisions of the classes of operation, and the pinned labels.
using PolicyFields = std::pair<std::vector<std::optional<std::string>>, std::vector<std::string>>;

std::optional<Precision> to_precision(const std::optional<std::string>& name) {
  return name ? std::optional(parse_precision(*name)) : std::nullopt;
}

std::optional<PrecisionPolicy> to_policy(const std::optional<PolicyFields>& fields) {
  if (!fields) return std::nullopt;
  const auto& [classes, pinned] = *fields;
  return PrecisionPolicy{to_precision(classes.at(0)), to_precision(classes.at(1)),
                         to_precision(classes.at(2)), to_precision(classes.at(3)), pinned};
}

void bind_save_model(nb::module_& module) {
  module.def(
      "save_model",
      [](const nb::bytes& path, const Model& model, const NamedShapes& shapes,
         const nb::callable& read, const NamedArrays& params, std::string_view precision,
         const std::optional<PolicyFields>& policy) {
        const std::string text = to_path(path);
        const Unlocked unlocked;
        SavedProgram program = program_for(model, shapes, to_reader(read));
        for (auto& [name, array] : program.params) array = params.at(name);
        program.options.precision = parse_precision(precision);
        program.options.policy = to_policy(policy).value_or(PrecisionPolicy());
        save_program(text, program);
      },
      nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg().none());
}

void bind_ahead_of_time(nb::module_& module) {
  module.def(
      "compile_ahead_of_time",
      [](const Graph& graph, const NamedArrays& params, const nb::bytes& folder, std::string name,
         std::string target, std::string cpu, std::vector<std::string> output_names,
         std::vector<std::string> donate, std::string_view precision,
         const std::optional<PolicyFields>& policy) {
        const std::string path = to_path(folder);
        const AheadOfTimeResult result = [&] {
          const Unlocked unlocked;
          return compile_ahead_of_time(graph, params, path,
                                       {std::move(name),
                                        std::move(target),
                                        std::move(cpu),
                                        std::move(output_names),
                                        {.donate = std::move(donate),
                                         .precision = parse_precision(precision),
                                         .policy = to_policy(policy)}});
        }();
        nb::list paths;
        for (const std::string& file : {result.object, result.header, result.weights,
                                        result.runtime_header, result.runtime_source}) {
          paths.append(nb::bytes(file.data(), file.size()));
        }
        return nb::make_tuple(paths, result.target, result.cpu, result.object_bytes,
                              result.weights_bytes, result.workspace_bytes);
      },
      nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(),
      nb::arg(), nb::arg().none());
}

}  // namespace

void bind_session(nb::module_& module) {
  module.def("parse_device", [](std::string_view text) { return to_string(Device::parse(text)); });
  module.def("devices", [] {
    nb::list described;
    for (const DeviceInfo& info : devices()) {
      described.append(nb::make_tuple(to_string(info.device), info.name, info.abilities,
                                      info.memory_bytes, info.is_software));
    }
    return described;
  });
  module.def("check_matmul_routing", [](std::string_view name) { parse_matmul_routing(name); });
  module.def(
      "oscillation_score",
      [](const Array& weights) { return oscillation_score(device_put(weights, Device::cpu())); },
      kUnlocked);
  bind_program(module);
  bind_save_model(module);
  bind_ahead_of_time(module);
  nb::class_<Session>(module, "Session")
      .def("device", [](const Session& self) { return to_string(self.device()); })
      .def("threads", &Session::threads)
      .def(
          "compile",
          [](const Session& self, const Graph& graph, bool optimize,
             std::vector<std::string> donate, bool check_finite,
             const std::optional<std::string>& precision, const std::optional<PolicyFields>& policy,
             std::string_view routing, double threshold, bool allow_large_n, bool auto_widen,
             DynamicAxes dynamic_axes) {
            return self.compile(
                graph, {optimize, std::move(donate), check_finite, to_precision(precision),
                        to_policy(policy), parse_matmul_routing(routing), threshold, allow_large_n,
                        auto_widen, std::move(dynamic_axes)});
          },
          nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg().none(), nb::arg().none(), nb::arg(),
          nb::arg(), nb::arg(), nb::arg(), nb::arg(), kUnlocked);
  module.def(
      "open_session",
      [](std::string_view device, std::string_view precision, int threads,
         std::optional<std::int64_t> memory_limit, const std::optional<PolicyFields>& policy) {
        return Session(Device::parse(device), {parse_precision(precision), threads, memory_limit,
                                               to_policy(policy).value_or(PrecisionPolicy())});
      },
      nb::arg(), nb::arg(), nb::arg(), nb::arg().none(), nb::arg().none(), kUnlocked);
}

}  // namespace adjoin::python
