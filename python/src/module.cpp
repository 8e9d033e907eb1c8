// The extension's entry point: errors, sessions and programs.
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>
#include <unistd.h>

#include <cstring>
#include <exception>

#include "adjoin/ahead_of_time.hpp"
#include "adjoin/routing.hpp"
#include "adjoin/saved_program.hpp"
#include "adjoin/session.hpp"
#include "adjoin/version.hpp"
#include "binding.hpp"
#include "donation.hpp"

namespace adjoin::python {
namespace {

/// The module `adjoin._errors`, whose classes are named as the library's are.
nb::handle error_classes;

template <class Kind>
bool is_a(const Error& error) {
  return dynamic_cast<const Kind*>(&error) != nullptr;
}

const char* class_name(const Error& error) {
  if (is_a<ShapeError>(error)) return "ShapeError";
  if (is_a<DTypeError>(error)) return "DTypeError";
  if (is_a<BindingError>(error)) return "BindingError";
  if (is_a<ArgumentError>(error)) return "ArgumentError";
  if (is_a<GraphError>(error)) return "GraphError";
  if (is_a<IndexError>(error)) return "IndexError";
  if (is_a<FloatingPointError>(error)) return "FloatingPointError";
  if (is_a<DeviceError>(error)) return "DeviceError";
  if (is_a<MemoryError>(error)) return "MemoryError";
  if (is_a<FileError>(error)) return "FileError";
  if (is_a<FormatError>(error)) return "FormatError";
  if (is_a<UnsupportedError>(error)) return "UnsupportedError";
  if (is_a<InternalError>(error)) return "InternalError";
  return "Error";
}

/// A message may quote bytes of a file or a path, which need not be UTF-8.
void set_error(const char* name, const char* message) noexcept {
  const nb::object type = nb::steal(PyObject_GetAttrString(error_classes.ptr(), name));
  if (!type) return;
  const auto size = static_cast<Py_ssize_t>(std::strlen(message));
  const nb::object text = nb::steal(PyUnicode_DecodeUTF8(message, size, "backslashreplace"));
  if (text) PyErr_SetObject(type.ptr(), text.ptr());
}

void translate(const std::exception_ptr& exception, void* /*payload*/) {
  try {
    std::rethrow_exception(exception);
  } catch (const Error& error) {
    set_error(class_name(error), error.what());
  }
}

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

}  // namespace

void sleep_until_exit() noexcept {
  while (true) pause();
}

bool handle_signals() {
  if (gettid() != getpid()) return false;
  const nb::gil_scoped_acquire gil;
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
  return false;
}

void raise_current_exception() noexcept {
  // Unwinding that is no C++ exception is the end of a daemon thread.
  if (!std::current_exception()) sleep_until_exit();
  try {
    throw;
  } catch (nb::python_error& error) {
    error.restore();
  } catch (const Error& error) {
    set_error(class_name(error), error.what());
  } catch (const nb::builtin_exception& error) {
    const bool is_buffer = error.type() == nb::exception_type::buffer_error;
    PyErr_SetString(is_buffer ? PyExc_BufferError : PyExc_TypeError, error.what());
  } catch (const std::bad_alloc& error) {
    set_error("MemoryError", error.what());
  } catch (const std::exception& error) {
    set_error("InternalError", error.what());
  }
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
  module.def(
      "save_graph",
      [](const nb::bytes& path, const Graph& graph, NamedArrays params,
         std::vector<std::string> output_names, DynamicAxes dynamic_axes,
         std::string_view precision, const std::optional<PolicyFields>& policy) {
        const std::string text(path.c_str(), path.size());
        const CompileOptions options{.precision = parse_precision(precision),
                                     .policy = to_policy(policy).value_or(PrecisionPolicy()),
                                     .dynamic_axes = std::move(dynamic_axes)};
        const Unlocked unlocked;
        save_program(text, {graph, std::move(params), options, std::move(output_names)});
      },
      nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg().none());
  bind_program(module);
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

void bind_ahead_of_time(nb::module_& module) {
  module.def(
      "compile_ahead_of_time",
      [](const Graph& graph, const NamedArrays& params, const nb::bytes& folder, std::string name,
         std::string target, std::string cpu, std::vector<std::string> output_names,
         std::vector<std::string> donate, std::string_view precision,
         const std::optional<PolicyFields>& policy) {
        const std::string path(folder.c_str(), folder.size());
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

void bind(nb::module_& module) {
  // Caches that live as long as the process hold sessions and programs at exit, by design.
  nb::set_leak_warnings(false);
  error_classes = nb::module_::import_("adjoin._errors").release();
  nb::register_exception_translator(translate);
  module.attr("version") = version();
  bind_storage(module);
  bind_dlpack(module);
  bind_graph(module);
  bind_arrays(module);
  bind_transforms(module);
  bind_control(module);
  bind_fft(module);
  bind_quantized(module);
  bind_linalg(module);
  bind_distributed(module);
  bind_solvers(module);
  bind_session(module);
  bind_ahead_of_time(module);
  bind_files(module);
  bind_generation(module);
  bind_quantization(module);
  bind_training(module);
  bind_sparse(module);
  bind_dispatcher(module);
  bind_extension(module);
}

}  // namespace adjoin::python

NB_MODULE(_core, module) { adjoin::python::bind(module); }
