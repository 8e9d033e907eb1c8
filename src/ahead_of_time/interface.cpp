#include "ahead_of_time/interface.hpp"

#include <algorithm>

#include "ahead_of_time/runtime/checksum.hpp"
#include "base/dtype_info.hpp"
#include "base/fail.hpp"

namespace adjoin::aot {
namespace {

constexpr std::size_t kLongestName = 64;

// Those of <cctype> depend on the locale.
bool is_lower(char c) { return c >= 'a' && c <= 'z'; }
bool is_letter(char c) { return is_lower(c) || (c >= 'A' && c <= 'Z'); }
bool is_of_word(char c) { return is_letter(c) || (c >= '0' && c <= '9') || c == '_'; }

std::string in_capitals(std::string text) {
  for (char& c : text) {
    if (is_lower(c)) c = static_cast<char>(c - 'a' + 'A');
  }
  return text;
}

/// Leaves as they are only characters that can neither end it nor start a comment or a trigraph.
std::string string_literal(std::string_view text) {
  std::string literal = "\"";
  for (const char c : text) {
    if (is_of_word(c) || std::string_view(" .:-").find(c) != std::string_view::npos) {
      literal += c;
    } else {
      literal += fmt::format("\\{:03o}", static_cast<unsigned char>(c));
    }
  }
  return literal + '"';
}

/// A half is its bits, a complex number is two reals, and quantised blocks are bytes.
std::string element_type(DType dtype) {
  if (dtype == DType::F32 || dtype == DType::C64) return "float";
  if (dtype == DType::F64 || dtype == DType::C128) return "double";
  if (is_quantized(dtype)) return "uint8_t";
  return fmt::format("{}int{}_t", is_signed_integer(dtype) ? "" : "u", 8 * size_bytes(dtype));
}

/// The pieces of the header that tell of the inputs, or of the outputs.
struct Declarations {
  Declarations(const std::string& name, std::span<const Port> ports, std::string_view noun,
               std::string_view qualifier) {
    const std::string prefix = in_capitals(fmt::format("{}_{}", name, noun));
    macros = fmt::format("#define {}_COUNT {}\n", prefix, ports.size());
    for (std::size_t i = 0; i < ports.size(); ++i) {
      const TensorType& type = ports[i].type;
      macros += fmt::format("\n/* {2} */\n#define {0}_{1}_NAME {3}\n#define {0}_{1}_LENGTH {4}\n",
                            prefix, i, to_string(type), string_literal(ports[i].name),
                            size_bytes(type) / alignment_of(type.dtype));
      parameters += fmt::format(",\n    {}{}* {}_{}", qualifier, element_type(type.dtype), noun, i);
      addresses += fmt::format("{}_{}, ", noun, i);
    }
  }

  std::string macros;
  std::string parameters;
  std::string addresses;
};

constexpr std::string_view kHeader =
    R"(/* Written by `adjoin compile`. Link {name}.o and adjoin_aot.cpp. */
#ifndef ADJOIN_AOT_MODEL_{name}_H
#define ADJOIN_AOT_MODEL_{name}_H

#include "adjoin_aot.h"

#ifdef __cplusplus
extern "C" {{
#endif

/* A LENGTH counts elements of the type that {name}_run takes for that port. */
{inputs}
{outputs}
extern const adjoin_aot_model {symbol};

/* For adjoin_aot_open. */
static inline const adjoin_aot_model* {name}_model(void) {{
  return &{symbol};
}}

/* adjoin_aot_run, with types. */
static inline adjoin_aot_status {name}_run(
    adjoin_aot_instance* instance{parameters}) {{
  const void* const inputs[] = {{{input_addresses}NULL}};
  void* const outputs[] = {{{output_addresses}NULL}};
  if (adjoin_aot_model_of(instance) != {name}_model()) return ADJOIN_AOT_BAD_ARGUMENT;
  return adjoin_aot_run(instance, inputs, outputs);
}}

#ifdef __cplusplus
}}
#endif

#endif
)";

}  // namespace

void check_name(const std::string& name) {
  if (name.empty() || name.size() > kLongestName || !is_letter(name.front()) ||
      !std::ranges::all_of(name, is_of_word)) {
    fail<ArgumentError>(
        "compile: expected a name of up to {} letters, digits and underscores that starts with a "
        "letter, got {:?}",
        kLongestName, name);
  }
  if (in_capitals(name).starts_with("ADJOIN")) {
    fail<ArgumentError>("compile: names that start with \"adjoin\" are the runtime's, got {:?}",
                        name);
  }
}

std::string symbol_of(const Interface& interface) {
  std::string text = fmt::format("{} inputs", interface.inputs.size());
  for (const std::vector<Port>* ports : {&interface.inputs, &interface.outputs}) {
    for (const Port& port : *ports) text += string_literal(port.name) + to_string(port.type);
  }
  Checksum checksum;
  checksum.add(std::as_bytes(std::span(text)));
  return fmt::format("{}_model_{:016x}", interface.name, checksum.value());
}

std::string header_of(const Interface& interface, std::span<const std::int64_t> donors) {
  const Declarations inputs(interface.name, interface.inputs, "input", "const ");
  Declarations outputs(interface.name, interface.outputs, "output", "");
  outputs.macros += "\n/* The input whose buffer an output may be, or -1. */\n";
  for (std::size_t i = 0; i < donors.size(); ++i) {
    outputs.macros +=
        fmt::format("#define {}_OUTPUT_{}_DONOR ({})\n", in_capitals(interface.name), i, donors[i]);
  }
  return fmt::format(kHeader, fmt::arg("name", interface.name),
                     fmt::arg("symbol", symbol_of(interface)), fmt::arg("inputs", inputs.macros),
                     fmt::arg("outputs", outputs.macros),
                     fmt::arg("parameters", inputs.parameters + outputs.parameters),
                     fmt::arg("input_addresses", inputs.addresses),
                     fmt::arg("output_addresses", outputs.addresses));
}

std::int64_t alignment_of(DType dtype) {
  if (is_quantized(dtype)) return 1;
  return is_complex(dtype) ? size_bytes(dtype) / 2 : size_bytes(dtype);
}

}  // namespace adjoin::aot
