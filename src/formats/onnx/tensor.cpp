#include "formats/onnx/tensor.hpp"

#include <algorithm>
#include <array>
#include <climits>
#include <cstring>
#include <optional>

#include "base/fail.hpp"
#include "base/integers.hpp"
#include "formats/onnx/narrow.hpp"

namespace adjoin::onnx {
namespace {

using formats::Extent;

enum class TensorField : std::uint32_t {
  Dims = 1,
  DataType = 2,
  Segment = 3,
  FloatData = 4,
  Int32Data = 5,
  Int64Data = 7,
  Name = 8,
  RawData = 9,
  DoubleData = 10,
  Uint64Data = 11,
  ExternalData = 13,
  DataLocation = 14,
};
enum class SegmentField : std::uint32_t { Begin = 1, End = 2 };
enum class SparseField : std::uint32_t { Values = 1, Indices = 2, Dims = 3 };

/// The dense forms of sparse tensors are the only allocations that the file's size does not bound.
constexpr int64_t kMostDenseBytes = int64_t{1} << 30;

struct ElementType {
  std::string_view name;
  std::optional<DType> dtype = std::nullopt;
  /// The field that holds such elements when they are not raw bytes.
  TensorField field = TensorField::Int32Data;
};

/// In the order of `TensorProto.DataType`.
constexpr auto kElementTypes = std::to_array<ElementType>({
    {"undefined"},
    {"float", DType::F32, TensorField::FloatData},
    {"uint8", DType::U8},
    {"int8", DType::I8},
    {"uint16", DType::U16},
    {"int16", DType::I16},
    {"int32", DType::I32},
    {"int64", DType::I64, TensorField::Int64Data},
    {"string"},
    {"bool", DType::Bool},
    {"float16", DType::F16},
    {"double", DType::F64, TensorField::DoubleData},
    {"uint32", DType::U32, TensorField::Uint64Data},
    {"uint64", DType::U64, TensorField::Uint64Data},
    {"complex64", DType::C64, TensorField::FloatData},
    {"complex128", DType::C128, TensorField::DoubleData},
    {"bfloat16", DType::BF16},
});

/// A run of a tensor's elements.
struct Segment {
  int64_t begin = 0;
  int64_t end = 0;
};

/// What a tensor's message says of it, other than its elements.
struct Header {
  std::string name;
  Shape shape;
  int64_t type_code = 0;
  std::optional<Segment> segment;
  std::optional<Extent> raw_data;
  bool is_external = false;
  ExternalData::Place place;
};

Segment read_segment(Message message) {
  Segment segment;
  while (message.next()) {
    switch (message.field<SegmentField>()) {
      case SegmentField::Begin: segment.begin = message.integer(); break;
      case SegmentField::End: segment.end = message.integer(); break;
    }
  }
  return segment;
}

/// Refuses a shape that no tensor can have.
int64_t count_elements(const Message& message, const Shape& shape) {
  if (std::ssize(shape) > kMostAxes)
    message.fail(fmt::format("a tensor has {} axes; expected at most {}", shape.size(), kMostAxes));
  return formats::stored_bytes(message.source(), message.offset(), {shape, DType::U8});
}

Header read_header(Message message) {
  Header header;
  while (message.next()) {
    switch (message.field<TensorField>()) {
      case TensorField::Dims: message.append_to(header.shape); break;
      case TensorField::DataType: header.type_code = message.integer(); break;
      case TensorField::Name: header.name = message.text(); break;
      case TensorField::RawData: header.raw_data = message.bytes(); break;
      case TensorField::Segment: header.segment = read_segment(message.message()); break;
      case TensorField::ExternalData: header.place.read_entry(message.message()); break;
      case TensorField::DataLocation: header.is_external = message.integer() != 0; break;
      default: break;
    }
  }
  if (header.type_code == 0) message.fail(fmt::format("tensor '{}' has no type", header.name));
  return header;
}

/// Reads a tensor's elements. Nothing is allocated for a shape until the file is seen to fill it.
class ElementReader {
 public:
  ElementReader(const Message& message, const std::string& name, TensorType type)
      : message_(message),
        name_(name),
        type_(std::move(type)),
        width_(size_bytes(type_.dtype)),
        bytes_(formats::stored_bytes(message.source(), message.offset(), type_)) {}

  Array from_bytes(std::span<const Extent> pieces) const {
    int64_t total = 0;
    for (const Extent& piece : pieces) total += piece.bytes;
    Array array = allocate(total);
    auto* next = static_cast<std::byte*>(array.data());
    for (const Extent& piece : pieces) {
      message_.source().copy(piece, next);
      next += piece.bytes;
    }
    formats::normalize_bools(array);
    return array;
  }

  Array from_floats(TensorField field) const {
    const int64_t width = field == TensorField::FloatData ? sizeof(float) : sizeof(double);
    std::vector<Extent> pieces;
    for (Message fields = message_; fields.next();) {
      if (fields.field<TensorField>() == field) pieces.push_back(fields.fixed_numbers(width));
    }
    return from_bytes(pieces);
  }

  /// An element is the low bytes of an integer, for the 16-bit floats too.
  Array from_integers(TensorField field) const {
    std::vector<int64_t> integers;
    for (Message fields = message_; fields.next();) {
      if (fields.field<TensorField>() == field) fields.append_to(integers);
    }
    Array array = allocate(std::ssize(integers) * width_);
    auto* next = static_cast<std::byte*>(array.data());
    for (int64_t integer : integers) {
      if (type_.dtype == DType::Bool) integer = integer != 0 ? 1 : 0;
      std::memcpy(next, &integer, width_);
      next += width_;
    }
    return array;
  }

 private:
  Array allocate(int64_t stored_bytes) const {
    if (stored_bytes != bytes_) {
      message_.fail(fmt::format("tensor '{}' is {}, which needs {} bytes, but it has {}", name_,
                                to_string(type_), bytes_, stored_bytes));
    }
    return Array::empty(type_.shape, type_.dtype);
  }

  const Message& message_;
  const std::string& name_;
  TensorType type_;
  int64_t width_;
  int64_t bytes_;
};

/// The array of `type` that a tensor's message holds, or points to.
Array read_stored(const Message& message, const Header& header, const TensorType& type,
                  TensorField field, ExternalData& external) {
  if (header.is_external) return external.read(message, header.name, type, header.place);
  const ElementReader reader(message, header.name, type);
  if (header.raw_data) return reader.from_bytes({&*header.raw_data, 1});
  const bool has_floats = field == TensorField::FloatData || field == TensorField::DoubleData;
  return has_floats ? reader.from_floats(field) : reader.from_integers(field);
}

Tensor read_elements(const Message& message, const Header& header, const Shape& shape,
                     ExternalData& external) {
  const NarrowType* const narrow = find_narrow_type(header.type_code);
  if (narrow == nullptr) {
    const TensorType type{shape, dtype_from_code(header.type_code)};
    return {read_stored(message, header, type, kElementTypes[header.type_code].field, external)};
  }
  // In the typed field, an integer is a byte of whole elements.
  const bool is_typed = !header.is_external && !header.raw_data;
  const int stride = is_typed && CHAR_BIT % narrow->bits != 0 ? CHAR_BIT : narrow->bits;
  const TensorType bytes{{divide_up(element_count(shape) * stride, CHAR_BIT)}, DType::U8};
  const Array packed = read_stored(message, header, bytes, TensorField::Int32Data, external);
  return {widen(packed, stride, *narrow, shape), narrow};
}

/// Where each of a sparse tensor's `count` values goes. The file gives either these positions, or
/// a row of coordinates for each value.
std::vector<int64_t> flat_positions(const Message& message, const Array& indices, int64_t count,
                                    const Shape& shape) {
  const bool is_flat = indices.shape() == Shape{count};
  const Shape extents = is_flat ? Shape{element_count(shape)} : shape;
  if (indices.dtype() != DType::I64 ||
      (!is_flat && indices.shape() != Shape{count, std::ssize(shape)})) {
    message.fail(fmt::format("{} cannot be the indices of {} values in a sparse tensor of shape {}",
                             to_string(indices.type()), count, to_string(shape)));
  }
  std::vector<int64_t> positions(count, 0);
  const int64_t* next = indices.span<int64_t>().data();
  for (int64_t& position : positions) {
    for (const int64_t extent : extents) {
      const int64_t index = *next++;
      if (index < 0 || index >= extent) {
        message.fail(fmt::format("a sparse index is {}, outside [0, {})", index, extent));
      }
      position = (position * extent) + index;
    }
  }
  return positions;
}

}  // namespace

DType dtype_from_code(int64_t code) {
  if (const NarrowType* const narrow = find_narrow_type(code))
    fail<UnsupportedError>("element type {} in an input or an output", narrow->name);
  if (code < 0 || code >= std::ssize(kElementTypes)) {
    fail<UnsupportedError>("element type number {}", code);
  }
  const ElementType& type = kElementTypes[code];
  if (!type.dtype) fail<UnsupportedError>("element type {}", type.name);
  return *type.dtype;
}

TensorPart TensorReader::read(const Message& message) {
  const Header header = read_header(message);
  const int64_t count = count_elements(message, header.shape);
  if (!header.segment)
    return {header.name, header.shape, read_elements(message, header, header.shape, external_)};
  const auto [begin, end] = *header.segment;
  if (begin < 0 || begin > end || end > count) {
    message.fail(fmt::format("tensor '{}' has {} elements, but a segment from {} to {}",
                             header.name, count, begin, end));
  }
  return {header.name, header.shape, read_elements(message, header, {end - begin}, external_),
          begin, true};
}

TensorPart TensorReader::read_sparse(Message message) {
  std::optional<TensorPart> part;
  Array indices = Array::empty({0}, DType::I64);
  Shape shape;
  while (message.next()) {
    switch (message.field<SparseField>()) {
      case SparseField::Values: part = read(message.message()); break;
      case SparseField::Indices: indices = join(message, {read(message.message())}).array; break;
      case SparseField::Dims: message.append_to(shape); break;
    }
  }
  if (!part) message.fail("a sparse tensor has no values");
  const auto [values, narrow] = join(message, {*part});
  const int64_t width = size_bytes(values.dtype());
  if (count_elements(message, shape) > (kMostDenseBytes - dense_bytes_) / width) {
    message.fail(fmt::format("with one of shape {}, the sparse tensors would take over {} bytes",
                             to_string(shape), kMostDenseBytes));
  }
  const std::vector<int64_t> positions = flat_positions(message, indices, values.size(), shape);

  const Array dense = Array::full(shape, 0, values.dtype());
  dense_bytes_ += dense.size_bytes();
  const auto* next = static_cast<const std::byte*>(values.data());
  for (const int64_t position : positions) {
    std::memcpy(static_cast<std::byte*>(dense.data()) + (position * width), next, width);
    next += width;
  }
  return {std::move(part->name), shape, {dense, narrow}};
}

Tensor join(const Message& message, std::vector<TensorPart> parts) {
  if (parts.size() == 1 && !parts.front().is_segment) return parts.front().elements;
  std::ranges::sort(parts, {}, [](const TensorPart& part) {
    return std::pair(part.begin, part.elements.array.size());
  });
  const TensorPart& first = parts.front();
  const DType dtype = first.elements.array.dtype();
  int64_t covered = 0;
  for (const TensorPart& part : parts) {
    if (!part.is_segment || part.shape != first.shape || part.elements.array.dtype() != dtype ||
        part.elements.narrow != first.elements.narrow) {
      message.fail(fmt::format("'{}' is defined twice", first.name));
    }
    if (part.begin < covered)
      message.fail(fmt::format("segments of '{}' overlap at element {}", first.name, part.begin));
    if (part.begin > covered) break;
    covered += part.elements.array.size();
  }
  if (covered < element_count(first.shape))
    message.fail(fmt::format("no segment of '{}' has element {}", first.name, covered));

  const Array whole = Array::empty(first.shape, dtype);
  for (const TensorPart& part : parts) {
    const Array& elements = part.elements.array;
    std::copy_n(static_cast<const std::byte*>(elements.data()), elements.size_bytes(),
                static_cast<std::byte*>(whole.data()) + (part.begin * size_bytes(dtype)));
  }
  return {whole, first.elements.narrow};
}

}  // namespace adjoin::onnx
