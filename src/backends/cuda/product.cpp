#include "backends/cuda/product.hpp"

#include <array>
#include <limits>
#include <map>
#include <mutex>
#include <numeric>
#include <optional>
#include <vector>

#include "adjoin/ops.hpp"
#include "backends/gpu/product_large.hpp"
#include "backends/gpu/product_thin.hpp"
#include "backends/gpu/staging.hpp"
#include "base/cuda_libraries.hpp"
#include "base/fail.hpp"
#include "compiler/passes/inspect.hpp"
#include "ir/rewrite.hpp"
#include "ops/primitives.hpp"

namespace adjoin::cuda {
namespace {

using compiler::Fusion;
using compiler::StridedView;
using compiler::Term;
using gpu::as_matrices;
using kernel::Matrices;

// From cublasLt.h, cublas_api.h and library_types.h.
constexpr Status kAllocationFailed = 3;
constexpr int kReal32 = 0;
constexpr int kReal64 = 1;
constexpr int kReal16 = 2;
constexpr int kRealBrain16 = 14;
constexpr int kCompute32 = 68;
constexpr int kCompute64 = 70;
constexpr int kLayoutBatchCount = 5;
constexpr int kLayoutBatchStride = 6;
constexpr int kOperationTransposeA = 3;
constexpr int kOperationTransposeB = 4;
constexpr int kPreferenceWorkspace = 1;
constexpr int kPreferenceReductions = 3;
/// Those of B, C and D follow it.
constexpr int kPreferenceAlignmentA = 5;
/// Partial sums go to the workspace and are added in order, in the type of the sums and without
/// atomics.
constexpr std::uint32_t kReduceInWorkspace = 2;

constexpr std::uint64_t kMostWorkspaceBytes = 32 << 20;
constexpr int64_t kLargestExtent = std::numeric_limits<std::int32_t>::max();
/// Some of the library's kernels put the batch on an axis of the grid that is this long.
constexpr int64_t kLargestBatch = 65535;
constexpr int64_t kWorkspaceAlignment = 256;

/// Above this depth the library is quicker than a block product, unless it needs a second kernel.
constexpr int64_t kDeepestWithoutEpilogue = 512;

/// cublasLtMatmulHeuristicResult_t
struct Choice {
  std::array<std::uint64_t, 8> algorithm;
  std::size_t workspace_bytes;
  Status state;
  float waves;
  std::array<int, 4> reserved;
};

/// The library's handle and its three kinds of descriptor are all opaque pointers.
struct Api {
  using Setter = Status (*)(void* descriptor, int attribute, const void* value, std::size_t);
  using Destroyer = Status (*)(void* descriptor);

  explicit Api(const Library& library) {
    library.bind(error_text, "cublasLtGetStatusString");
    library.bind(create_handle, "cublasLtCreate");
    library.bind(create_layout, "cublasLtMatrixLayoutCreate");
    library.bind(set_layout, "cublasLtMatrixLayoutSetAttribute");
    library.bind(destroy_layout, "cublasLtMatrixLayoutDestroy");
    library.bind(create_operation, "cublasLtMatmulDescCreate");
    library.bind(set_operation, "cublasLtMatmulDescSetAttribute");
    library.bind(destroy_operation, "cublasLtMatmulDescDestroy");
    library.bind(create_preference, "cublasLtMatmulPreferenceCreate");
    library.bind(set_preference, "cublasLtMatmulPreferenceSetAttribute");
    library.bind(destroy_preference, "cublasLtMatmulPreferenceDestroy");
    library.bind(choose, "cublasLtMatmulAlgoGetHeuristic");
    library.bind(multiply, "cublasLtMatmul");
  }

  const char* (*error_text)(Status);
  Status (*create_handle)(void**);
  Status (*create_layout)(void**, int type, std::uint64_t rows, std::uint64_t columns,
                          int64_t pitch);
  Setter set_layout;
  Destroyer destroy_layout;
  Status (*create_operation)(void**, int compute_type, int scale_type);
  Setter set_operation;
  Destroyer destroy_operation;
  Status (*create_preference)(void**);
  Setter set_preference;
  Destroyer destroy_preference;
  Status (*choose)(void* handle, void* operation, void* a, void* b, void* c, void* d,
                   void* preference, int wanted, Choice*, int* found);
  Status (*multiply)(void* handle, void* operation, const void* alpha, const void* a,
                     void* a_layout, const void* b, void* b_layout, const void* beta, const void* c,
                     void* c_layout, void* d, void* d_layout, const void* algorithm,
                     void* workspace, std::size_t workspace_bytes, StreamHandle);
};

using Descriptor = std::unique_ptr<void, Api::Destroyer>;

const Api& api() {
  static const Api opened(open_cuda_library("cublasLt", driver().major_version));
  return opened;
}

void check_library(Status status) {
  if (status == kSuccess) return;
  const std::string message = fmt::format("cuda: cuBLASLt failed: {}", api().error_text(status));
  if (status == kAllocationFailed) throw MemoryError(message);
  throw DeviceError(message);
}

template <class Value>
void set(Api::Setter setter, const Descriptor& descriptor, int attribute, Value value) {
  check_library(setter(descriptor.get(), attribute, &value, sizeof(value)));
}

/// One for each GPU, shared by all threads, for the life of the process. `context` is current.
void* handle_for(ContextHandle context) {
  static std::mutex mutex;
  static auto& handles = *new std::map<ContextHandle, void*>();
  const std::scoped_lock lock(mutex);
  void*& handle = handles[context];
  if (handle == nullptr) check_library(api().create_handle(&handle));
  return handle;
}

int library_type(DType dtype) {
  switch (dtype) {
    case DType::F16: return kReal16;
    case DType::BF16: return kRealBrain16;
    case DType::F32: return kReal32;
    default: return kReal64;
  }
}

/// An operand or the result.
class Matrix {
 public:
  explicit Matrix(const StridedView& view)
      : buffer_(view.buffer), offset_bytes_(view.offset * size_bytes(view.type.dtype)) {
    const std::optional<Matrices> matrices = as_matrices(view);
    ensure(matrices.has_value(), "cuBLASLt can read a product's operands");
    is_transposed_ = matrices->is_transposed;
    const int64_t steps = std::gcd(matrices->pitch, matrices->batch_stride);
    alignment_ =
        std::gcd(std::gcd(offset_bytes_, steps * size_bytes(view.type.dtype)), kArgumentAlignment);

    void* layout = nullptr;
    check_library(api().create_layout(&layout, library_type(view.type.dtype), matrices->line_length,
                                      matrices->lines, matrices->pitch));
    layout_.reset(layout);
    set(api().set_layout, layout_, kLayoutBatchCount, static_cast<std::int32_t>(matrices->batch));
    set(api().set_layout, layout_, kLayoutBatchStride, matrices->batch_stride);
  }

  void* layout() const { return layout_.get(); }
  /// A cublasOperation_t.
  std::int32_t transposition() const { return is_transposed_ ? 1 : 0; }
  std::uint32_t alignment() const { return static_cast<std::uint32_t>(alignment_); }
  void* address(std::span<void* const> buffers) const {
    return static_cast<std::byte*>(buffers[buffer_]) + offset_bytes_;
  }

 private:
  int buffer_;
  int64_t offset_bytes_;
  int64_t alignment_ = 0;
  bool is_transposed_ = false;
  Descriptor layout_{nullptr, api().destroy_layout};
};

kernel::Index dense_index(const Shape& shape) {
  return kernel::flatten(kernel::variables_over(shape), shape);
}

bool writes_result_itself(const Fusion& fusion) {
  const compiler::Region& region = fusion.region;
  const compiler::Store& store = region.stores.front();
  const Term& stored = region.terms[store.term];
  const bool is_narrowed =
      stored.op == &ops::kConvert && stored.dtype == fusion.operands[0].type.dtype;
  return region.stores.size() == 1 && (store.index - dense_index(region.extents)).is_constant() &&
         region.terms[is_narrowed ? stored.operands[0] : store.term].kind == Term::Kind::Anchor;
}

/// Where the library writes: to the fusion's result, or to a buffer after the fusion's own.
StridedView result_of(const Fusion& fusion) {
  const Shape& shape = fusion.region.extents;
  if (!writes_result_itself(fusion)) {
    return {static_cast<int>(fusion.buffers.size()),
            {shape, gpu::arithmetic_dtype(fusion.operands[0].type.dtype)},
            0,
            dense_strides(shape)};
  }
  const compiler::Store& store = fusion.region.stores.front();
  return {store.buffer,
          {shape, fusion.buffers[store.buffer].dtype},
          store.index.constant(),
          dense_strides(shape)};
}

/// The library's matrices are column-major, so it sees the transposes of ours, and is asked for
/// resultᵀ = rightᵀ leftᵀ.
class Product final : public Launchable {
 public:
  Product(void* handle, const Fusion& fusion)
      : handle_(handle),
        is_single_(fusion.operands[0].type.dtype != DType::F64),
        a_(fusion.operands[1]),
        b_(fusion.operands[0]),
        result_(result_of(fusion)) {
    void* operation = nullptr;
    check_library(api().create_operation(&operation, is_single_ ? kCompute32 : kCompute64,
                                         is_single_ ? kReal32 : kReal64));
    operation_.reset(operation);
    set(api().set_operation, operation_, kOperationTransposeA, a_.transposition());
    set(api().set_operation, operation_, kOperationTransposeB, b_.transposition());
    if (!choose_algorithm()) {
      fail<DeviceError>("cuda: cuBLASLt has no kernel for {} times {}",
                        to_string(fusion.operands[0].type), to_string(fusion.operands[1].type));
    }
  }

  std::string describe() const override { return "cuBLASLt"; }
  int64_t workspace_bytes() const override { return static_cast<int64_t>(choice_.workspace_bytes); }

  void launch(const Launch& launch) const override {
    is_single_ ? multiply(launch, 1.0F, 0.0F) : multiply(launch, 1.0, 0.0);
  }

 private:
  bool choose_algorithm() {
    void* created = nullptr;
    check_library(api().create_preference(&created));
    const Descriptor preference(created, api().destroy_preference);
    set(api().set_preference, preference, kPreferenceWorkspace, kMostWorkspaceBytes);
    set(api().set_preference, preference, kPreferenceReductions, kReduceInWorkspace);
    int attribute = kPreferenceAlignmentA;
    for (const Matrix* matrix : {&a_, &b_, &result_, &result_}) {
      set(api().set_preference, preference, attribute++, matrix->alignment());
    }
    int found = 0;
    check_library(api().choose(handle_, operation_.get(), a_.layout(), b_.layout(),
                               result_.layout(), result_.layout(), preference.get(), 1, &choice_,
                               &found));
    return found > 0;
  }

  template <class Real>
  void multiply(const Launch& launch, Real alpha, Real beta) const {
    void* result = result_.address(launch.buffers);
    check_library(api().multiply(handle_, operation_.get(), &alpha, a_.address(launch.buffers),
                                 a_.layout(), b_.address(launch.buffers), b_.layout(), &beta,
                                 result, result_.layout(), result, result_.layout(),
                                 choice_.algorithm.data(), launch.workspace,
                                 choice_.workspace_bytes, launch.stream));
  }

  void* handle_;
  bool is_single_;
  Matrix a_;
  Matrix b_;
  Matrix result_;
  Descriptor operation_{nullptr, api().destroy_operation};
  Choice choice_{};
};

/// Hands the product to its epilogue in the workspace, after the part that the library uses.
class ProductAndEpilogue final : public Launchable {
 public:
  ProductAndEpilogue(void* handle, const Fusion& fusion, std::shared_ptr<const Launchable> epilogue)
      : product_(handle, fusion),
        epilogue_(std::move(epilogue)),
        offset_(round_up(product_.workspace_bytes(), kWorkspaceAlignment)),
        bytes_(size_bytes(result_of(fusion).type)) {}

  std::string describe() const override {
    return fmt::format("{}, then {}", product_.describe(), epilogue_->describe());
  }
  int64_t workspace_bytes() const override { return offset_ + bytes_; }

  void launch(const Launch& launch) const override {
    // Kept from run to run, so that a run allocates nothing.
    thread_local std::vector<void*> buffers;
    thread_local std::vector<void*> arguments;
    buffers.assign(launch.buffers.begin(), launch.buffers.end());
    buffers.insert(buffers.end() - 1, static_cast<std::byte*>(launch.workspace) + offset_);
    arguments.clear();
    for (void*& buffer : buffers) arguments.push_back(static_cast<void*>(&buffer));
    Launch extended = launch;
    extended.buffers = buffers;
    extended.arguments = arguments.data();
    product_.launch(extended);
    epilogue_->launch(extended);
  }

 private:
  Product product_;
  std::shared_ptr<const Launchable> epilogue_;
  int64_t offset_;
  int64_t bytes_;
};

}  // namespace

bool is_library_product(const TensorType& left, const TensorType& right) {
  if (left.dtype != DType::F32 && left.dtype != DType::F64) return false;
  const int64_t rows = left.shape[left.shape.size() - 2];
  const int64_t depth = left.shape.back();
  const int64_t columns = right.shape.back();
  // An outer product is elementwise and an inner one is a reduction: both fuse with neighbours.
  if (depth == 1 || (rows == 1 && columns == 1)) return false;
  return element_count(left.shape) / (rows * depth) <= kLargestBatch &&
         std::max({rows, depth, columns}) <= kLargestExtent;
}

bool is_library_operand(const StridedView& view) { return as_matrices(view).has_value(); }

Graph transpose_after_joining(const Graph& graph) {
  return ir::rewrite(graph, [](const Graph&, ir::NodeId, const ir::Call& call) -> ir::Replacement {
    if (&call.op != &ops::kConcat || call.attributes.integer("axis") != 1) return std::nullopt;
    std::vector<Value> matrices;
    for (const Value& piece : call.operands) {
      if (piece.rank() != 2 || !ir::is(piece, ops::kTranspose) || !compiler::is_weight(piece))
        return std::nullopt;
      matrices.push_back(matrix_transpose(piece));
    }
    return {{matrix_transpose(concat(matrices))}};
  });
}

bool prefers_library(const Fusion& fusion, const gpu::Target& target) {
  if (fusion.anchor != &ops::kDot || gpu::as_thin_product(fusion, target)) return false;
  const StridedView& left = fusion.operands[0];
  const StridedView& right = fusion.operands[1];
  const DType wide = gpu::arithmetic_dtype(left.type.dtype);
  if (left.type.dtype != right.type.dtype || !is_library_operand(left) ||
      !is_library_operand(right) ||
      !is_library_product({left.type.shape, wide}, {right.type.shape, wide})) {
    return false;
  }
  if (left.type.dtype == wide) return true;
  // Before compute capability 8.0, only the library reaches the tensor cores, and only in f16.
  if (!target.tile(left.type.dtype).exists()) return left.type.dtype == DType::F16;

  const int64_t depth = left.type.shape.back();
  if (gpu::as_block_product(fusion, target)) {
    return depth > kDeepestWithoutEpilogue && writes_result_itself(fusion);
  }
  return depth > gpu::kDeepestUnsplit || gpu::is_large_product(fusion, target);
}

std::optional<Fusion> separate_epilogue(const Fusion& fusion) {
  if (writes_result_itself(fusion)) return std::nullopt;
  const StridedView product = result_of(fusion);
  Fusion epilogue{fusion.buffers, fusion.region};
  epilogue.buffers.push_back(
      {kernel::Buffer::Space::Input, product.type.dtype, element_count(product.type.shape)});
  for (Term& term : epilogue.region.terms) {
    if (term.kind != Term::Kind::Anchor) continue;
    term = {.kind = Term::Kind::Load,
            .dtype = term.dtype,
            .index = dense_index(product.type.shape),
            .number = product.buffer};
  }
  // The rows that the library wrote last are still in the cache, so they go first.
  const Shape& shape = product.type.shape;
  kernel::Position position = kernel::variables_over(shape);
  for (std::size_t axis = 0; axis + 1 < shape.size(); ++axis) {
    position[axis] = kernel::Index(shape[axis] - 1) - position[axis];
  }
  epilogue.region = compiler::reindexed(epilogue.region, shape, position);
  return epilogue;
}

std::shared_ptr<const Launchable> prepare_product(const Runtime& runtime, const Fusion& fusion,
                                                  std::shared_ptr<const Launchable> epilogue) {
  const CurrentContext current(runtime.context());
  void* handle = handle_for(runtime.context());
  if (!epilogue) return std::make_shared<Product>(handle, fusion);
  return std::make_shared<ProductAndEpilogue>(handle, fusion, std::move(epilogue));
}

}  // namespace adjoin::cuda
