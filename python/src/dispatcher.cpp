// The callable that `jit` returns. A call whose signature is cached runs no Python code: it
// flattens the arguments, finds the program, runs it without the GIL and wraps the results.
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>
#include <structmember.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstddef>

#include "adjoin/session.hpp"
#include "donation.hpp"
#include "tree.hpp"

namespace adjoin::python {
namespace {

/// The ContextVar that holds the trace in progress, and the package's class of traced values.
nb::handle current_trace;
nb::handle value_type;

/// All that tracing may depend on.
struct Signature {
  /// Of the pair (positional arguments, keyword arguments).
  Structure structure;
  /// For each leaf: its dtype, weakness, device and rank in one word, then its extents.
  std::vector<std::int64_t> types;

  void add_leaf(const Array& array, bool weak) {
    const TensorType& type = array.type();
    const Device device = array.device();
    types.push_back(static_cast<std::int64_t>(type.dtype) | std::int64_t{weak} << 8 |
                    static_cast<std::int64_t>(device.kind) << 9 | std::int64_t{device.index} << 16 |
                    static_cast<std::int64_t>(type.shape.size()) << 48);
    for (const std::int64_t extent : type.shape) types.push_back(extent);
  }

  std::size_t hash() const {
    std::size_t hash = structure.hash();
    for (const std::int64_t word : types) hash = mix_hash(hash, word);
    return hash;
  }
};

struct Compiled {
  Signature signature;
  Program program;
  Structure result;
  std::vector<bool> weak_outputs;
  /// The inputs that are weak integers, each with a dtype that the program converts it to.
  std::vector<std::pair<std::size_t, DType>> narrowings;
  std::uint64_t last_use = 0;
};

/// The working memory of one call. Calls reuse it, since allocating would dominate a small one.
struct Call {
  Signature signature;
  std::vector<nb::object> leaves;
  std::vector<Array> inputs;
  std::vector<bool> weak_inputs;
  /// Positions among the leaves.
  std::vector<std::size_t> donated;

  struct Recycle {
    void operator()(Call* call) const noexcept {
      call->signature.structure.clear();
      call->signature.types.clear();
      call->leaves.clear();
      call->inputs.clear();
      call->weak_inputs.clear();
      call->donated.clear();
      delete std::exchange(spare, call);
    }
  };

  static std::unique_ptr<Call, Recycle> begin() {
    return std::unique_ptr<Call, Recycle>(spare ? std::exchange(spare, nullptr) : new Call);
  }

  /// Guarded by the GIL.
  static inline Call* spare = nullptr;
};

/// The programs of the signatures used most recently. The GIL guards it, but comparing or
/// destroying a signature may run Python code, and so let other threads in.
class Cache {
 public:
  explicit Cache(std::size_t capacity) : capacity_(capacity) {}

  std::shared_ptr<const Compiled> find(const Signature& signature) {
    const std::size_t hash = signature.hash();
    std::size_t position = 0;
    while (position < entries_.size()) {
      const Entry& entry = entries_[position++];
      if (entry.hash != hash || entry.compiled->signature.types != signature.types) continue;
      std::shared_ptr<Compiled> candidate = entry.compiled;
      if (candidate->signature.structure.equals(signature.structure)) {
        candidate->last_use = ++clock_;
        return candidate;
      }
    }
    return nullptr;
  }

  void insert(std::shared_ptr<Compiled> compiled) {
    compiled->last_use = ++clock_;
    Entry entry{compiled->signature.hash(), std::move(compiled)};
    if (entries_.size() < capacity_) {
      entries_.push_back(std::move(entry));
    } else {
      const auto last_use = [](const Entry& held) { return held.compiled->last_use; };
      std::swap(*std::ranges::min_element(entries_, {}, last_use), entry);
    }
  }

  void clear() { const std::vector<Entry> dropped = std::exchange(entries_, {}); }

  int traverse(visitproc visit, void* arg) const {
    for (const Entry& entry : entries_) {
      if (const int stop = entry.compiled->signature.structure.traverse(visit, arg)) return stop;
      if (const int stop = entry.compiled->result.traverse(visit, arg)) return stop;
    }
    return 0;
  }

 private:
  struct Entry {
    std::size_t hash;
    std::shared_ptr<Compiled> compiled;
  };

  std::vector<Entry> entries_;
  std::size_t capacity_;
  std::uint64_t clock_ = 0;
};

bool is_tracing() {
  PyObject* trace = nullptr;
  if (PyContextVar_Get(current_trace.ptr(), Py_None, &trace) != 0) throw nb::python_error();
  return !nb::steal(trace).is_none();
}

/// Some of a function's arguments, each of which may be passed by position or by name.
struct Selection {
  std::vector<std::int64_t> positions;
  std::vector<std::string> names;

  explicit Selection(const nb::tuple& pair)
      : positions(nb::cast<std::vector<std::int64_t>>(pair[0])),
        names(nb::cast<std::vector<std::string>>(pair[1])) {}

  bool has(std::int64_t position, std::int64_t count) const {
    return std::ranges::any_of(
        positions, [&](std::int64_t at) { return at == position || at == position - count; });
  }

  bool has(const nb::str& name) const {
    return std::ranges::any_of(
        names, [&](const std::string& text) { return nb::str(text.c_str()).equal(name); });
  }
};

nb::object make_lock() { return nb::module_::import_("_thread").attr("RLock")(); }

struct Dispatcher {
  /// (structure, arrays, positions of the donated) -> (program, the result's structure, which
  /// outputs are weak, narrowings)
  nb::object compile;
  /// (structure, leaves) -> the result, as part of a graph that is being built
  nb::object stage;
  Selection statics;
  Selection donated;
  /// Held while compiling, so that threads that miss together trace once.
  nb::object lock;
  Cache cache;
  /// The process that made `lock`. The child of a `fork` may have inherited it held.
  pid_t process = getpid();

  nb::object operator()(std::span<PyObject* const> positional, nb::handle names) {
    const auto call = Call::begin();
    flatten(positional, names, *call);
    const auto is_traced = [](nb::handle leaf) { return leaf.type().is(value_type); };
    if (is_tracing() || std::ranges::any_of(call->leaves, is_traced)) {
      return stage(Structure(call->signature.structure), call->leaves);
    }

    const std::shared_ptr<const Compiled> compiled = prepare(*call);
    for (const auto& [input, dtype] : compiled->narrowings) require_fit(call->inputs[input], dtype);
    std::vector<Array> outputs;
    {
      Donors donors;
      for (const std::size_t i : call->donated) donors.add(call->leaves[i], call->inputs[i]);
      const Unlocked unlocked;
      outputs = compiled->program.run_positional(call->inputs);
      donors.complete();
    }
    call->leaves.clear();
    for (std::size_t i = 0; i < compiled->weak_outputs.size(); ++i) {
      call->leaves.push_back(wrap(std::move(outputs.at(i)), compiled->weak_outputs[i]));
    }
    return compiled->result.build(call->leaves);
  }

  /// Reads the call's leaves as arrays, and finds or compiles the program for them.
  std::shared_ptr<const Compiled> prepare(Call& call) {
    for (const nb::handle leaf : call.leaves) {
      auto [array, weak] = to_array(leaf);
      call.signature.add_leaf(array, weak);
      call.inputs.push_back(std::move(array));
      call.weak_inputs.push_back(weak);
    }
    std::shared_ptr<const Compiled> compiled = cache.find(call.signature);
    return compiled ? compiled : compile_once(call);
  }

  /// The values of the keyword arguments follow the positional ones in memory.
  void flatten(std::span<PyObject* const> positional, nb::handle names, Call& call) const {
    Structure& structure = call.signature.structure;
    const auto add = [&](nb::handle argument, bool is_static, bool is_donated) {
      std::size_t leaf = call.leaves.size();
      is_static ? structure.add_static(argument) : structure.add_tree(argument, call.leaves);
      while (is_donated && leaf < call.leaves.size()) call.donated.push_back(leaf++);
    };
    const auto count = static_cast<std::int64_t>(positional.size());
    structure.begin_tuple(2);
    structure.begin_tuple(count);
    for (std::int64_t i = 0; i < count; ++i) {
      add(positional[i], statics.has(i, count), donated.has(i, count));
    }
    const Py_ssize_t keyword_count = names ? PyTuple_GET_SIZE(names.ptr()) : 0;
    structure.begin_dict(keyword_count);
    for (Py_ssize_t i = 0; i < keyword_count; ++i) {
      const auto name = nb::borrow<nb::str>(PyTuple_GET_ITEM(names.ptr(), i));
      structure.add_static(name);
      add(positional.data()[count + i], statics.has(name), donated.has(name));
    }
  }

  std::shared_ptr<const Compiled> compile_once(const Call& call) {
    if (std::exchange(process, getpid()) != getpid()) lock = make_lock();
    const nb::object held = lock;
    held.attr("acquire")();
    try {
      std::shared_ptr<const Compiled> compiled = cache.find(call.signature);
      if (!compiled) compiled = compile_and_insert(call);
      held.attr("release")();
      return compiled;
    } catch (...) {
      held.attr("release")();
      throw;
    }
  }

  std::shared_ptr<const Compiled> compile_and_insert(const Call& call) {
    nb::list arrays;
    for (std::size_t i = 0; i < call.inputs.size(); ++i) {
      arrays.append(wrap(call.inputs[i], call.weak_inputs[i]));
    }
    const nb::object answer = compile(Structure(call.signature.structure), arrays, call.donated);
    auto compiled = std::make_shared<Compiled>(
        Compiled{call.signature, nb::cast<Program>(answer[0]), nb::cast<Structure>(answer[1]),
                 nb::cast<std::vector<bool>>(answer[2])});
    for (const nb::handle narrowing : answer[3]) {
      compiled->narrowings.emplace_back(nb::cast<std::size_t>(narrowing[0]),
                                        parse_dtype(nb::cast<std::string_view>(narrowing[1])));
    }
    cache.insert(compiled);
    return compiled;
  }
};

// The Python type around a Dispatcher. It behaves as a function does: it takes attributes, and
// binds as a method.

struct Function {
  PyObject header;
  vectorcallfunc vectorcall;
  PyObject* attributes;
  PyObject* weak_references;
  Dispatcher* dispatcher;
};

Function& as_function(PyObject* self) { return *reinterpret_cast<Function*>(self); }

Dispatcher& dispatcher_of(PyObject* self) {
  Dispatcher* const dispatcher = as_function(self).dispatcher;
  if (dispatcher == nullptr) throw ArgumentError("the function has been garbage-collected");
  return *dispatcher;
}

PyObject* call_function(PyObject* self, PyObject* const* arguments, std::size_t flagged_count,
                        PyObject* names) noexcept {
  try {
    const auto count = static_cast<std::size_t>(PyVectorcall_NARGS(flagged_count));
    return dispatcher_of(self)({arguments, count}, names).release().ptr();
  } catch (...) {
    raise_current_exception();
    return nullptr;
  }
}

int traverse_function(PyObject* self, visitproc visit, void* arg) noexcept {
  const Function& function = as_function(self);
  Py_VISIT(Py_TYPE(self));
  Py_VISIT(function.attributes);
  if (function.dispatcher == nullptr) return 0;
  Py_VISIT(function.dispatcher->compile.ptr());
  Py_VISIT(function.dispatcher->stage.ptr());
  return function.dispatcher->cache.traverse(visit, arg);
}

int clear_function(PyObject* self) noexcept {
  Py_CLEAR(as_function(self).attributes);
  delete std::exchange(as_function(self).dispatcher, nullptr);
  return 0;
}

void destroy_function(PyObject* self) noexcept {
  PyTypeObject* const type = Py_TYPE(self);
  PyObject_GC_UnTrack(self);
  PyObject_ClearWeakRefs(self);
  clear_function(self);
  type->tp_free(self);
  Py_DECREF(type);
}

PyObject* bind_as_method(PyObject* self, PyObject* instance, PyObject* /*owner*/) noexcept {
  return instance == nullptr ? Py_NewRef(self) : PyMethod_New(self, instance);
}

PyObject* clear_cache(PyObject* self, PyObject* /*arguments*/) noexcept {
  if (Dispatcher* const dispatcher = as_function(self).dispatcher) dispatcher->cache.clear();
  Py_RETURN_NONE;
}

nb::object explain(const Program& program, const Call& /*call*/) {
  return nb::cast(program.explain());
}

nb::object profile(const Program& program, const Call& call) {
  NamedArrays inputs;
  for (std::size_t i = 0; i < call.inputs.size(); ++i) {
    inputs[program.inputs()[i].name] = call.inputs[i];
  }
  Profile measured;
  {
    const Unlocked unlocked;
    measured = program.profile(inputs);
  }
  return nb::module_::import_("adjoin._session").attr("Profile")(std::move(measured));
}

nb::object program_itself(const Program& program, const Call& call) {
  nb::list donated;
  for (const std::size_t input : call.donated) donated.append(program.inputs()[input].name);
  return nb::module_::import_("adjoin._session").attr("Program")(Program(program), donated);
}

/// A method that takes the function's own arguments, and reports on the program for them.
template <auto Report>
PyObject* inspect(PyObject* self, PyObject* const* arguments, Py_ssize_t count,
                  PyObject* names) noexcept {
  try {
    const auto call = Call::begin();
    dispatcher_of(self).flatten({arguments, static_cast<std::size_t>(count)}, names, *call);
    const std::shared_ptr<const Compiled> compiled = dispatcher_of(self).prepare(*call);
    return Report(compiled->program, *call).release().ptr();
  } catch (...) {
    raise_current_exception();
    return nullptr;
  }
}

template <auto Report>
PyMethodDef inspection(const char* name, const char* help) {
  const auto erased = reinterpret_cast<void (*)()>(inspect<Report>);
  return {name, reinterpret_cast<PyCFunction>(erased), METH_FASTCALL | METH_KEYWORDS, help};
}

nb::object make_function_type() {
  static std::array<PyMemberDef, 4> members = {{
      {"__vectorcalloffset__", T_PYSSIZET, offsetof(Function, vectorcall), READONLY},
      {"__dictoffset__", T_PYSSIZET, offsetof(Function, attributes), READONLY},
      {"__weaklistoffset__", T_PYSSIZET, offsetof(Function, weak_references), READONLY},
  }};
  static std::array<PyGetSetDef, 2> properties = {{
      {"__dict__", PyObject_GenericGetDict, PyObject_GenericSetDict},
  }};
  static std::array<PyMethodDef, 5> methods = {{
      inspection<program_itself>("program", "The program for these arguments."),
      inspection<explain>("explain", "Describes the program for these arguments."),
      inspection<profile>("profile", "Times each step of the program for these arguments."),
      {"clear_cache", clear_cache, METH_NOARGS, "Drops every compiled program."},
  }};
  std::array<PyType_Slot, 9> slots = {{
      {Py_tp_call, reinterpret_cast<void*>(PyVectorcall_Call)},
      {Py_tp_traverse, reinterpret_cast<void*>(traverse_function)},
      {Py_tp_clear, reinterpret_cast<void*>(clear_function)},
      {Py_tp_dealloc, reinterpret_cast<void*>(destroy_function)},
      {Py_tp_descr_get, reinterpret_cast<void*>(bind_as_method)},
      {Py_tp_members, members.data()},
      {Py_tp_getset, properties.data()},
      {Py_tp_methods, methods.data()},
  }};
  PyType_Spec spec{"adjoin._core.Function", sizeof(Function), 0,
                   Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_HAVE_VECTORCALL |
                       Py_TPFLAGS_IMMUTABLETYPE | Py_TPFLAGS_DISALLOW_INSTANTIATION,
                   slots.data()};
  return checked(PyType_FromSpec(&spec));
}

}  // namespace

void bind_dispatcher(nb::module_& module) {
  bind_tree(module);
  current_trace = checked(PyContextVar_New("adjoin_trace", Py_None)).release();
  module.attr("current_trace") = current_trace;
  module.def("set_value_type", [](nb::type_object type) { value_type = type.release(); });

  const nb::handle function_type = make_function_type().release();
  module.attr("Function") = function_type;
  module.def("make_function",
             [function_type](nb::callable compile, nb::callable stage, const nb::tuple& statics,
                             const nb::tuple& donated, std::size_t capacity) {
               auto* const type = reinterpret_cast<PyTypeObject*>(function_type.ptr());
               nb::object self = checked(type->tp_alloc(type, 0));
               as_function(self.ptr()).vectorcall = call_function;
               as_function(self.ptr()).dispatcher = new Dispatcher{
                   std::move(compile), std::move(stage), Selection(statics),
                   Selection(donated), make_lock(),      Cache(std::max<std::size_t>(capacity, 1))};
               return self;
             });
}

}  // namespace adjoin::python
