// include/adjoin/adjoin.h, over the public C++ interface.
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <new>
#include <optional>

#include "adjoin/adjoin.h"
#include "adjoin/error.hpp"
#include "adjoin/onnx.hpp"
#include "adjoin/saved_program.hpp"
#include "adjoin/version.hpp"

// NOLINTNEXTLINE(readability-identifier-naming): the name is C's.
struct adjoin_program {
  adjoin::Program program;
  std::vector<adjoin::Port> outputs;
};

namespace adjoin {
namespace {

// Errors

/// Plain bytes, so that recording an error cannot fail, and a thread leaves nothing to destroy.
thread_local std::array<char, 2048> last_error = {};

adjoin_status record(adjoin_status status, std::string_view message) noexcept {
  std::size_t length = std::min(message.size(), last_error.size() - 1);
  // A message that is cut short ends with a whole UTF-8 character.
  while (length > 0 && length < message.size() && (message[length] & 0xC0) == 0x80) --length;
  last_error[message.copy(last_error.data(), length)] = '\0';
  return status;
}

template <class Kind>
bool is(const std::exception& error) {
  return dynamic_cast<const Kind*>(&error) != nullptr;
}

adjoin_status status_of(const std::exception& error) {
  if (is<ArgumentError>(error)) return ADJOIN_ERROR_ARGUMENT;
  if (is<ShapeError>(error)) return ADJOIN_ERROR_SHAPE;
  if (is<DTypeError>(error)) return ADJOIN_ERROR_DTYPE;
  if (is<BindingError>(error)) return ADJOIN_ERROR_BINDING;
  if (is<GraphError>(error)) return ADJOIN_ERROR_GRAPH;
  if (is<IndexError>(error)) return ADJOIN_ERROR_INDEX;
  if (is<FloatingPointError>(error)) return ADJOIN_ERROR_FLOATING_POINT;
  if (is<DeviceError>(error)) return ADJOIN_ERROR_DEVICE;
  if (is<MemoryError>(error) || is<std::bad_alloc>(error)) return ADJOIN_ERROR_MEMORY;
  if (is<FileError>(error)) return ADJOIN_ERROR_FILE;
  if (is<FormatError>(error)) return ADJOIN_ERROR_FORMAT;
  if (is<UnsupportedError>(error)) return ADJOIN_ERROR_UNSUPPORTED;
  return ADJOIN_ERROR_INTERNAL;
}

template <class Action>
adjoin_status guarded(const Action& action) noexcept {
  try {
    action();
    return ADJOIN_OK;
  } catch (const std::exception& error) {
    return record(status_of(error), error.what());
  } catch (...) {
    return record(ADJOIN_ERROR_INTERNAL, "an exception of an unknown type");
  }
}

template <class T>
T* required(T* pointer, std::string_view what) {
  if (pointer == nullptr) throw ArgumentError(fmt::format("expected {}, got null", what));
  return pointer;
}

// The caller's structs

/// No struct will ever be longer, so a greater `struct_size` was never set.
constexpr std::size_t kLongestStruct = 4096;

template <class Struct>
std::size_t size_of(const Struct* given, std::string_view what) {
  const std::size_t size = required(given, what)->struct_size;
  if (size >= sizeof(Struct) && size <= kLongestStruct && size % alignof(Struct) == 0) return size;
  throw ArgumentError(fmt::format("expected the struct_size of {} to be its sizeof, {}, got {}",
                                  what, sizeof(Struct), size));
}

/// A caller that was built for a later release may leave that one's members at their defaults.
template <class Struct>
const Struct& checked(const Struct* given, std::string_view what) {
  const std::span bytes(reinterpret_cast<const char*>(given), size_of(given, what));
  if (std::ranges::any_of(bytes.subspan(sizeof(Struct)), [](char byte) { return byte != 0; })) {
    throw UnsupportedError(fmt::format("{} sets a member that this release does not know", what));
  }
  return *given;
}

/// Item `index` of a list, whose items are as long as its first says.
const adjoin_tensor& tensor_at(const adjoin_tensor* list, std::size_t index) {
  const std::size_t stride = size_of(list, "a tensor");
  const auto* const tensor = reinterpret_cast<const adjoin_tensor*>(
      reinterpret_cast<const char*>(list) + (index * stride));
  if (tensor->struct_size != stride) {
    throw ArgumentError(fmt::format("expected the struct_size of tensor {} to be {}, got {}", index,
                                    stride, tensor->struct_size));
  }
  return checked(tensor, "a tensor");
}

/// By `adjoin_dtype`, from 1.
constexpr std::array kDTypes = {DType::Bool, DType::I8,   DType::I16,  DType::I32,  DType::I64,
                                DType::U8,   DType::U16,  DType::U32,  DType::U64,  DType::F16,
                                DType::BF16, DType::F32,  DType::F64,  DType::C64,  DType::C128,
                                DType::Q8_0, DType::Q4_0, DType::Q4_1, DType::Q5_0, DType::Q5_1,
                                DType::Q2_K, DType::Q3_K, DType::Q4_K, DType::Q5_K, DType::Q6_K};
static_assert(kDTypes.size() == ADJOIN_Q6_K && kDTypes[ADJOIN_F32 - 1] == DType::F32);

Shape shape_of(const adjoin_tensor& tensor) {
  constexpr int kMostAxes = 64;
  if (tensor.rank < 0 || tensor.rank > kMostAxes) {
    throw ShapeError(fmt::format("expected a rank from 0 to {}, got {}", kMostAxes, tensor.rank));
  }
  if (tensor.rank == 0) return {};
  return {required(tensor.shape, "a tensor's shape"), tensor.shape + tensor.rank};
}

Array view_of(const adjoin_tensor& tensor) {
  if (tensor.dtype < 1 || tensor.dtype > std::ssize(kDTypes)) {
    throw DTypeError(fmt::format("expected an adjoin_dtype, got {}", tensor.dtype));
  }
  TensorType type{shape_of(tensor), kDTypes[tensor.dtype - 1]};
  if (tensor.size_bytes != static_cast<std::size_t>(size_bytes(type))) {
    throw ShapeError(fmt::format("expected a size_bytes of {} for {}, got {}", size_bytes(type),
                                 to_string(type), tensor.size_bytes));
  }
  return Array::borrow(std::move(type), tensor.data);
}

/// Which of `ports` the tensor at `index` in its list is.
template <class Ports>
std::size_t position_of(const adjoin_tensor& tensor, std::size_t index, const Ports& ports,
                        std::string_view noun) {
  const std::string_view name = tensor.name != nullptr ? tensor.name : "";
  if (index < ports.size() && (name.empty() || name == ports[index].name)) return index;
  for (std::size_t position = 0; position < ports.size() && !name.empty(); ++position) {
    if (ports[position].name == name) return position;
  }
  throw BindingError(name.empty() ? fmt::format("the program has no {} {}", noun, index)
                                  : fmt::format("the program has no {} named {:?}", noun, name));
}

/// Gives `take` each tensor of a list, and its position among `ports`.
template <class Ports, class Take>
void match(const adjoin_tensor* tensors, std::size_t count, const Ports& ports,
           std::string_view noun, const Take& take) {
  if (count > ports.size()) {
    throw BindingError(fmt::format("expected at most {} {}s, got {}", ports.size(), noun, count));
  }
  std::vector<bool> is_given(ports.size());
  for (std::size_t index = 0; index < count; ++index) {
    const adjoin_tensor& tensor = tensor_at(tensors, index);
    const std::size_t position = position_of(tensor, index, ports, noun);
    if (is_given[position]) {
      throw BindingError(fmt::format("{} {:?} is given twice", noun, ports[position].name));
    }
    is_given[position] = true;
    take(position, tensor);
  }
}

/// An array for each of `ports`, in their order.
std::vector<Array> views_of(const adjoin_tensor* tensors, std::size_t count,
                            const std::vector<Port>& ports, std::string_view noun) {
  if (count != ports.size()) {
    throw BindingError(fmt::format("expected {} {}{}, got {}", ports.size(), noun,
                                   ports.size() == 1 ? "" : "s", count));
  }
  std::vector<Array> arrays(count);
  match(tensors, count, ports, noun, [&](std::size_t position, const adjoin_tensor& tensor) {
    arrays[position] = view_of(tensor);
  });
  return arrays;
}

void describe(const std::vector<Port>& ports, std::size_t index, adjoin_tensor* tensor) {
  const std::size_t size = size_of(tensor, "a tensor");
  if (index >= ports.size()) {
    throw ArgumentError(fmt::format("expected an index below {}, got {}", ports.size(), index));
  }
  const auto& [name, type] = ports[index];
  std::memset(tensor, 0, size);
  *tensor = {.struct_size = size,
             .name = name.c_str(),
             .dtype = static_cast<adjoin_dtype>(std::ranges::find(kDTypes, type.dtype) -
                                                kDTypes.begin() + 1),
             .rank = static_cast<std::int32_t>(type.shape.size()),
             .shape = type.shape.data(),
             .data = nullptr,
             .size_bytes = static_cast<std::size_t>(size_bytes(type))};
}

// Loading

Session open_session(const adjoin_options& options) {
  // Session refuses what is out of its range, and so whatever is out of an int's.
  SessionOptions wanted{
      .threads = static_cast<int>(std::clamp<std::int64_t>(options.threads, INT32_MIN, INT32_MAX))};
  if (options.memory_limit != 0) wanted.memory_limit = options.memory_limit;
  return Session(options.device != nullptr ? Device::parse(options.device) : Device::cpu(), wanted);
}

SavedProgram for_shapes(const Model& model, const adjoin_options& options) {
  NamedShapes shapes;
  match(options.input_shapes, options.input_shape_count, model.inputs(), "input",
        [&](std::size_t position, const adjoin_tensor& tensor) {
          shapes[model.inputs()[position].name] = shape_of(tensor);
        });
  for (const auto& [name, axes] : model.dynamic_axes()) {
    if (shapes.contains(name)) continue;
    throw BindingError(
        fmt::format("input {:?} has open dimensions; give its shape in input_shapes", name));
  }
  return program_for(model, shapes);
}

void require_shapes(const Graph& graph, const adjoin_options& options) {
  std::vector<Port> inputs;
  for (const Value& input : graph.inputs()) {
    inputs.push_back({std::string(input.name()), input.type()});
  }
  match(options.input_shapes, options.input_shape_count, inputs, "input",
        [&](std::size_t position, const adjoin_tensor& tensor) {
          const auto& [name, type] = inputs[position];
          if (shape_of(tensor) == type.shape) return;
          throw ShapeError(fmt::format("input {:?} was saved as {}, and cannot have the shape {}",
                                       name, to_string(type), to_string(shape_of(tensor))));
        });
}

/// `source` is a path or bytes.
template <class Source>
adjoin_program* load(const Source& source, const adjoin_options* given) {
  const adjoin_options options = given != nullptr ? checked(given, "options") : adjoin_options{};
  const Session session = open_session(options);
  const bool is_saved = is_saved_program(source);
  SavedProgram saved = is_saved ? read_program(source) : for_shapes(load_onnx(source), options);
  if (is_saved) require_shapes(saved.graph, options);
  if (options.precision != nullptr) saved.options.precision = parse_precision(options.precision);

  adjoin_program loaded{load_program(saved, session), {}};
  saved.output_names.resize(loaded.program.outputs().size());
  for (const TensorType& type : loaded.program.outputs()) {
    loaded.outputs.push_back({saved.output_names[loaded.outputs.size()], type});
  }
  return new adjoin_program(std::move(loaded));
}

}  // namespace
}  // namespace adjoin

using adjoin::guarded;
using adjoin::required;

// The view is of a literal, and so ends in a null.
// NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage)
const char* adjoin_version() { return adjoin::version().data(); }

const char* adjoin_last_error() { return adjoin::last_error.data(); }

adjoin_status adjoin_load(const char* path, const adjoin_options* options,
                          adjoin_program** program) {
  return guarded([&] {
    *required(program, "a place for the program") = nullptr;
    *program = adjoin::load(std::string(required(path, "a path")), options);
  });
}

adjoin_status adjoin_load_from_memory(const void* bytes, size_t size, const adjoin_options* options,
                                      adjoin_program** program) {
  return guarded([&] {
    *required(program, "a place for the program") = nullptr;
    if (size > PTRDIFF_MAX)
      throw adjoin::ArgumentError(fmt::format("expected a size, got {}", size));
    const std::span contents(static_cast<const std::byte*>(required(bytes, "bytes")), size);
    *program = adjoin::load(contents, options);
  });
}

void adjoin_free(adjoin_program* program) { delete program; }

adjoin_status adjoin_save(const adjoin_program* program, const char* path) {
  return guarded([&] { required(program, "a program")->program.save(required(path, "a path")); });
}

size_t adjoin_input_count(const adjoin_program* program) {
  return program != nullptr ? program->program.inputs().size() : 0;
}

size_t adjoin_param_count(const adjoin_program* program) {
  return program != nullptr ? program->program.params().size() : 0;
}

size_t adjoin_output_count(const adjoin_program* program) {
  return program != nullptr ? program->outputs.size() : 0;
}

adjoin_status adjoin_describe_input(const adjoin_program* program, size_t index,
                                    adjoin_tensor* tensor) {
  return guarded(
      [&] { adjoin::describe(required(program, "a program")->program.inputs(), index, tensor); });
}

adjoin_status adjoin_describe_param(const adjoin_program* program, size_t index,
                                    adjoin_tensor* tensor) {
  return guarded(
      [&] { adjoin::describe(required(program, "a program")->program.params(), index, tensor); });
}

adjoin_status adjoin_describe_output(const adjoin_program* program, size_t index,
                                     adjoin_tensor* tensor) {
  return guarded([&] { adjoin::describe(required(program, "a program")->outputs, index, tensor); });
}

adjoin_status adjoin_set_params(adjoin_program* program, const adjoin_tensor* params,
                                size_t count) {
  return guarded([&] {
    const std::vector<adjoin::Port>& ports = required(program, "a program")->program.params();
    adjoin::NamedArrays values;
    adjoin::match(params, count, ports, "parameter",
                  [&](size_t position, const adjoin_tensor& tensor) {
                    values.emplace(ports[position].name, adjoin::view_of(tensor));
                  });
    program->program.set_params(values);
  });
}

adjoin_status adjoin_run(const adjoin_program* program, const adjoin_tensor* inputs,
                         size_t input_count, const adjoin_tensor* outputs, size_t output_count) {
  return guarded([&] {
    const adjoin::Program& compiled = required(program, "a program")->program;
    const auto given = adjoin::views_of(inputs, input_count, compiled.inputs(), "input");
    compiled.run_positional_into(
        given, adjoin::views_of(outputs, output_count, program->outputs, "output"));
  });
}
