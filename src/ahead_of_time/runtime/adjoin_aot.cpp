// The runtime's C functions.
#include "adjoin_aot.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <memory>
#include <new>
#include <span>
#include <utility>

#include "ahead_of_time/runtime/checksum.hpp"
#include "ahead_of_time/runtime/interpreter.hpp"
#include "ahead_of_time/runtime/processor.hpp"
#include "base/descriptor.hpp"
#include "exec/available_threads.hpp"
#include "exec/lending_pool.hpp"

namespace adjoin::aot {
namespace {

constexpr int kMostThreads = 1024;
/// What `malloc` gives, and enough for any element.
constexpr int64_t kLeastWeightsAlignment = 16;

const Image& image_of(const adjoin_aot_model& model) {
  return *static_cast<const Image*>(model.image);
}

/// A caller's buffer.
class Region {
 public:
  Region(const void* data, int64_t bytes)
      : begin_(reinterpret_cast<std::uintptr_t>(data)), end_(begin_ + bytes) {}

  bool is_usable(int64_t alignment) const {
    return begin_ == end_ || (begin_ != 0 && begin_ % alignment == 0);
  }
  bool overlaps(const Region& other) const {
    return std::max(begin_, other.begin_) < std::min(end_, other.end_);
  }

 private:
  std::uintptr_t begin_;
  std::uintptr_t end_;
};

bool are_usable(const adjoin_aot_model& model, const void* const* inputs, void* const* outputs) {
  if ((inputs == nullptr && model.input_count > 0) ||
      (outputs == nullptr && model.output_count > 0)) {
    return false;
  }
  const auto input = [&](int64_t i) { return Region(inputs[i], model.inputs[i].bytes); };
  const auto output = [&](int64_t i) { return Region(outputs[i], model.outputs[i].bytes); };
  for (int64_t i = 0; i < model.input_count; ++i) {
    if (!input(i).is_usable(model.inputs[i].alignment)) return false;
  }
  for (int64_t own = 0; own < model.output_count; ++own) {
    if (!output(own).is_usable(model.outputs[own].alignment)) return false;
    for (int64_t i = 0; i < own; ++i) {
      if (output(own).overlaps(output(i))) return false;
    }
    for (int64_t i = 0; i < model.input_count; ++i) {
      const bool is_donated = image_of(model).donors[own] == i && inputs[i] == outputs[own];
      if (!is_donated && output(own).overlaps(input(i))) return false;
    }
  }
  return true;
}

/// All that can be checked without the weights. Clears `*instance`.
adjoin_aot_status check_opening(const adjoin_aot_model* model, int threads,
                                adjoin_aot_instance** instance) {
  if (instance == nullptr) return ADJOIN_AOT_BAD_ARGUMENT;
  *instance = nullptr;
  if (model == nullptr || threads < 0 || threads > kMostThreads) return ADJOIN_AOT_BAD_ARGUMENT;
  if (model->version != kImageVersion) return ADJOIN_AOT_WRONG_VERSION;
  return processor_has(image_of(*model).level) ? ADJOIN_AOT_OK : ADJOIN_AOT_UNSUPPORTED_CPU;
}

struct Unmap {
  void operator()(void* pages) const { munmap(pages, bytes); }

  std::size_t bytes = 0;
};

/// Null for an empty file.
using Mapping = std::unique_ptr<void, Unmap>;

adjoin_aot_status map_file(int file, Mapping& mapping) {
  struct stat status{};
  if (fstat(file, &status) != 0) return ADJOIN_AOT_FILE_ERROR;
  if (!S_ISREG(status.st_mode)) {
    errno = S_ISDIR(status.st_mode) ? EISDIR : EINVAL;
    return ADJOIN_AOT_FILE_ERROR;
  }
  const auto bytes = static_cast<std::size_t>(status.st_size);
  if (bytes == 0) return ADJOIN_AOT_OK;
  void* const pages = mmap(nullptr, bytes, PROT_READ, MAP_PRIVATE, file, 0);
  if (pages == MAP_FAILED)
    return errno == ENOMEM ? ADJOIN_AOT_OUT_OF_MEMORY : ADJOIN_AOT_FILE_ERROR;
  mapping = Mapping(pages, {bytes});
  return ADJOIN_AOT_OK;
}

class Instance {
 public:
  /// Takes the memory of one run at once, so that a lack of it shows here.
  Instance(const adjoin_aot_model& model, const void* weights, int threads)
      : model_(model), weights_(weights), pool_(exec::ThreadPool::shared(threads)) {
    borrow();
  }

  const adjoin_aot_model& model() const { return model_; }
  void own(Mapping mapping) { mapping_ = std::move(mapping); }

  Fault run(const void* const* inputs, void* const* outputs) {
    return borrow()->run(std::span(inputs, model_.input_count),
                         std::span(outputs, model_.output_count));
  }

 private:
  exec::LendingPool<Interpreter>::Loan borrow() {
    return interpreters_.borrow(
        [&] { return std::make_unique<Interpreter>(image_of(model_), weights_, *pool_); });
  }

  const adjoin_aot_model& model_;
  const void* weights_;
  Mapping mapping_;
  std::shared_ptr<exec::ThreadPool> pool_;
  exec::LendingPool<Interpreter> interpreters_;
};

}  // namespace
}  // namespace adjoin::aot

namespace aot = adjoin::aot;

adjoin_aot_status adjoin_aot_open(const adjoin_aot_model* model, const char* weights_path,
                                  int threads, adjoin_aot_instance** instance) {
  adjoin_aot_status status = aot::check_opening(model, threads, instance);
  if (status != ADJOIN_AOT_OK) return status;
  if (weights_path == nullptr) return ADJOIN_AOT_BAD_ARGUMENT;
  // Without O_NONBLOCK, opening a pipe would wait for a writer.
  const adjoin::Descriptor file(open(weights_path, O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  if (file.number() < 0) return ADJOIN_AOT_FILE_ERROR;
  aot::Mapping mapping(nullptr, {});
  status = aot::map_file(file.number(), mapping);
  if (status != ADJOIN_AOT_OK) return status;
  status =
      adjoin_aot_open_memory(model, mapping.get(), mapping.get_deleter().bytes, threads, instance);
  if (status == ADJOIN_AOT_OK) reinterpret_cast<aot::Instance*>(*instance)->own(std::move(mapping));
  return status;
}

adjoin_aot_status adjoin_aot_open_memory(const adjoin_aot_model* model, const void* weights,
                                         size_t bytes, int threads,
                                         adjoin_aot_instance** instance) {
  const adjoin_aot_status status = aot::check_opening(model, threads, instance);
  if (status != ADJOIN_AOT_OK) return status;
  const aot::Image& image = aot::image_of(*model);
  if (std::cmp_not_equal(bytes, image.weights_bytes)) return ADJOIN_AOT_WRONG_WEIGHTS;
  if (!aot::Region(weights, image.weights_bytes).is_usable(aot::kLeastWeightsAlignment)) {
    return ADJOIN_AOT_BAD_ARGUMENT;
  }
  aot::Checksum checksum;
  checksum.add({static_cast<const std::byte*>(weights), bytes});
  if (checksum.value() != image.weights_checksum) return ADJOIN_AOT_WRONG_WEIGHTS;
  try {
    if (threads == 0) threads = std::min(adjoin::exec::available_threads(), aot::kMostThreads);
    *instance = reinterpret_cast<adjoin_aot_instance*>(new aot::Instance(*model, weights, threads));
    return ADJOIN_AOT_OK;
  } catch (const std::bad_alloc&) {
    return ADJOIN_AOT_OUT_OF_MEMORY;
  }
}

adjoin_aot_status adjoin_aot_run(adjoin_aot_instance* instance, const void* const* inputs,
                                 void* const* outputs) {
  auto* const own = reinterpret_cast<aot::Instance*>(instance);
  if (own == nullptr || !aot::are_usable(own->model(), inputs, outputs)) {
    return ADJOIN_AOT_BAD_ARGUMENT;
  }
  try {
    const aot::Fault fault = own->run(inputs, outputs);
    if (fault.occurred == 0) return ADJOIN_AOT_OK;
    return fault.extent >= 0 ? ADJOIN_AOT_INDEX_OUT_OF_RANGE : ADJOIN_AOT_NUMBER_OUT_OF_RANGE;
  } catch (const std::bad_alloc&) {
    return ADJOIN_AOT_OUT_OF_MEMORY;
  }
}

const adjoin_aot_model* adjoin_aot_model_of(const adjoin_aot_instance* instance) {
  return instance == nullptr ? nullptr : &reinterpret_cast<const aot::Instance*>(instance)->model();
}

void adjoin_aot_close(adjoin_aot_instance* instance) {
  delete reinterpret_cast<aot::Instance*>(instance);
}

const char* adjoin_aot_message(adjoin_aot_status status) {
  switch (status) {
    case ADJOIN_AOT_OK: return "no error";
    case ADJOIN_AOT_BAD_ARGUMENT:
      return "an argument is null, misaligned, overlapping, out of range or another model's";
    case ADJOIN_AOT_WRONG_VERSION:
      return "the model was compiled for another version of the runtime";
    case ADJOIN_AOT_UNSUPPORTED_CPU:
      return "the processor lacks instructions that the model was compiled for";
    case ADJOIN_AOT_FILE_ERROR: return "the file of weights cannot be read";
    case ADJOIN_AOT_WRONG_WEIGHTS: return "the weights are damaged, or are not this model's";
    case ADJOIN_AOT_OUT_OF_MEMORY: return "there is not enough memory";
    case ADJOIN_AOT_INDEX_OUT_OF_RANGE: return "an index is out of range";
    case ADJOIN_AOT_NUMBER_OUT_OF_RANGE: return "a number is beyond the range of half precision";
  }
  return "unknown status";
}
