#include "parsers.hpp"

#include <adjoin/adjoin.hpp>
#include <algorithm>
#include <array>
#include <cstdlib>
#include <filesystem>
#include <fstream>

#include "formats/saved/file.hpp"
#include "generation/checkpoint.hpp"
#include "ir/search.hpp"
#include "ops/evaluator.hpp"

namespace adjoin::test {
namespace {

std::span<const std::byte> span_of(std::string_view text) { return std::as_bytes(std::span(text)); }

/// Removes from `text` all up to its first zero byte, and returns that part.
std::string_view take_part(std::string_view& text) {
  const std::string_view part = text.substr(0, text.find('\0'));
  text.remove_prefix(std::min(part.size() + 1, text.size()));
  return part;
}

/// For the readers that take only paths.
class Folder {
 public:
  Folder() {
    if (mkdtemp(path_.data()) == nullptr) std::abort();
  }
  Folder(const Folder&) = delete;
  Folder& operator=(const Folder&) = delete;
  ~Folder() { std::filesystem::remove_all(path_); }

  const std::string& path() const { return path_; }

  std::string add(const std::string& name, std::string_view contents) const {
    std::ofstream(path_ + "/" + name, std::ios::binary) << contents;
    return path_ + "/" + name;
  }

 private:
  std::string path_ = std::filesystem::temp_directory_path() / "adjoin-XXXXXX";
};

/// Reads every byte, so that an array which overruns its memory is found.
void use(const Array& array) {
  const std::string copy(static_cast<const char*>(array.data()), array.size_bytes());
  if (is_quantized(array.dtype())) dequantize(array);
}

void use(const NamedArrays& arrays) {
  for (const auto& [name, array] : arrays) use(array);
}

bool is_costly(const ir::Node& node) {
  constexpr std::int64_t kMostElements = 1 << 12;
  const auto is_large = [](const TensorType& type) {
    return element_count(type.shape) > kMostElements;
  };
  const auto is_body = [](const ir::Attributes::Entry& entry) {
    return std::holds_alternative<Graph>(entry.second);
  };
  return std::ranges::any_of(node.results, is_large) ||
         std::ranges::any_of(node.attributes.entries(), is_body);
}

/// A graph that was accepted must be sound. Bodies are not run, since they need not end.
void use(const Graph& graph) {
  verify(graph);
  if (ir::has_node(graph, is_costly)) return;
  std::vector<Array> arguments;
  for (const Value& leaf : ir::leaves_of(graph)) {
    const std::vector<std::byte> zeros(size_bytes(leaf.type()));
    arguments.push_back(Array::copy(leaf.type(), zeros));
  }
  ops::evaluate(graph, arguments);
}

void read_weights(std::string_view bytes) {
  load_metadata(span_of(bytes));
  use(load_weights(span_of(bytes)));
}

void read_numpy(std::string_view bytes) {
  if (bytes.starts_with("PK")) return read_weights(bytes);
  use(load_npy(span_of(bytes)));
}

void read_gguf(std::string_view bytes) {
  read_weights(bytes);
  use(generation::read_gguf_file(Folder().add("model.gguf", bytes)).weights);
}

/// The settings, the generation's settings and the index of shards, then the one shard.
void read_model_folder(std::string_view bytes) {
  const Folder folder;
  for (const char* name :
       {"config.json", "generation_config.json", "model.safetensors.index.json"}) {
    folder.add(name, take_part(bytes));
  }
  folder.add("shard", bytes);
  use(generation::read_hugging_face_folder(folder.path()).weights);
}

void read_matrix_market(std::string_view bytes) {
  use(sparse::load_matrix_market(span_of(bytes)).values);
}

void read_onnx(std::string_view bytes) {
  const Model model = load_onnx(span_of(bytes));
  use(model.params());
  NamedShapes shapes;
  for (const ModelPort& port : model.inputs()) {
    for (const Dimension& axis : port.dimensions.value_or(std::vector<Dimension>())) {
      shapes[port.name].push_back(axis.extent.value_or(3));
    }
  }
  use(model.graph(shapes));
}

void read_saved_program(std::string_view bytes) {
  formats::Source source(span_of(bytes));
  const SavedProgram program =
      formats::saved::read_file(source, {}, formats::saved::Checksum::Ignore);
  use(program.params);
  use(program.graph);
}

/// The kind of text, then the text. Subscripts are followed by the shapes of their operands,
/// with a digit for each axis.
void read_text(std::string_view bytes) {
  const std::string_view kind = take_part(bytes);
  const std::string_view text = take_part(bytes);
  if (kind == "device") Device::parse(text);
  if (kind == "dtype") parse_dtype(text);
  if (kind == "precision") parse_precision(text);
  if (kind == "routing") parse_matmul_routing(text);
  if (kind != "einsum") return;
  Graph graph("einsum");
  std::vector<Value> operands;
  while (!bytes.empty()) {
    Shape shape;
    for (const unsigned char digit : take_part(bytes)) shape.push_back(digit % 4);
    operands.push_back(graph.input(std::to_string(operands.size()), shape, DType::F32));
  }
  graph.set_outputs({einsum(text, operands)});
  use(graph);
}

constexpr std::array kParsers = {
    Parser{"gguf", read_gguf},
    Parser{"matrix_market", read_matrix_market},
    Parser{"model_folder", read_model_folder},
    Parser{"numpy", read_numpy},
    Parser{"onnx", read_onnx},
    Parser{"safetensors", read_weights},
    Parser{"saved_program", read_saved_program},
    Parser{"text", read_text},
};

}  // namespace

void Parser::try_reading(std::string_view bytes) const {
  try {
    read(bytes);
  } catch (const InternalError&) {
    throw;
  } catch (const Error&) {
    return;
  }
}

std::span<const Parser> parsers() { return kParsers; }

}  // namespace adjoin::test
