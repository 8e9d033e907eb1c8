#include "distributed/nccl.hpp"

#include <array>
#include <cstddef>
#include <cstdlib>
#include <optional>
#include <string_view>

#include "base/cuda_libraries.hpp"
#include "base/fail.hpp"

namespace adjoin::distributed {
namespace {

using std::int64_t;
using std::size_t;

// From nccl.h, of NCCL 2.
using Result = int;
constexpr Result kSuccess = 0;
constexpr int kBytes = 1;
constexpr int kFloat32 = 7;
constexpr int kFloat64 = 8;
constexpr int kSum = 0;

struct UniqueId {
  std::array<char, 128> bytes;
};

struct Functions {
  explicit Functions(const Library& library) {
    library.bind(describe, "ncclGetErrorString");
    library.bind(last_error, "ncclGetLastError");
    library.bind(make_id, "ncclGetUniqueId");
    library.bind(connect, "ncclCommInitRank");
    library.bind(all_reduce, "ncclAllReduce");
    library.bind(all_gather, "ncclAllGather");
    library.bind(broadcast, "ncclBroadcast");
    library.bind(send, "ncclSend");
    library.bind(receive, "ncclRecv");
    library.bind(start_group, "ncclGroupStart");
    library.bind(end_group, "ncclGroupEnd");
  }

  const char* (*describe)(Result) = nullptr;
  const char* (*last_error)(void* communicator) = nullptr;
  Result (*make_id)(UniqueId*) = nullptr;
  Result (*connect)(void** communicator, int size, UniqueId, int rank) = nullptr;
  // Each of these ends with the communicator and the stream.
  Result (*all_reduce)(const void*, void*, size_t, int type, int reduction, void*, void*) = nullptr;
  Result (*all_gather)(const void*, void*, size_t, int type, void*, void*) = nullptr;
  Result (*broadcast)(const void*, void*, size_t, int type, int root, void*, void*) = nullptr;
  Result (*send)(const void*, size_t, int type, int peer, void*, void*) = nullptr;
  Result (*receive)(void*, size_t, int type, int peer, void*, void*) = nullptr;
  Result (*start_group)() = nullptr;
  Result (*end_group)() = nullptr;
};

const std::optional<Library>& library() {
  static const std::optional<Library> found = []() -> std::optional<Library> {
    const char* const setting = std::getenv("ADJOIN_NCCL");
    if (setting != nullptr && std::string_view(setting) == "0") return std::nullopt;
    return find_cuda_library("nccl", "libnccl.so.2");
  }();
  return found;
}

const Functions& nccl() {
  static const Functions functions(library().value());
  return functions;
}

void check(Result result, std::string_view action, std::string_view advice = "") {
  if (result == kSuccess) return;
  fail<DeviceError>("distributed: NCCL cannot {}: {}: {}{}", action, nccl().describe(result),
                    nccl().last_error(nullptr), advice);
}

/// Makes `count` calls, which NCCL launches together.
template <class Call>
void as_group(std::string_view action, int64_t count, const Call& call) {
  check(nccl().start_group(), action);
  Result result = kSuccess;
  for (int i = 0; i < count && result == kSuccess; ++i) result = call(i);
  // The group must end even after a failure, or it would swallow the thread's later calls.
  const Result ended = nccl().end_group();
  check(result != kSuccess ? result : ended, action);
}

}  // namespace

bool has_nccl() { return library().has_value(); }

NcclTransport::NcclTransport(Mpi& mpi) : size_(mpi.place().size) {
  // A failure travels too, or the other ranks would wait for the id.
  struct {
    UniqueId id{};
    Result result = kSuccess;
  } invitation;
  const int rank = mpi.place().rank;
  if (rank == 0) invitation.result = nccl().make_id(&invitation.id);
  mpi.broadcast(&invitation, sizeof(invitation), 0);
  check(invitation.result, "start on rank 0");
  check(nccl().connect(&communicator_, size_, invitation.id, rank), "connect the ranks",
        "; give each rank a GPU of its own, or set ADJOIN_NCCL=0 to go through the host");
}

void NcclTransport::all_reduce(std::span<const Array> in, std::span<const Array> out) {
  const int type = in.front().dtype() == DType::F32 ? kFloat32 : kFloat64;
  as_group("reduce", std::ssize(in), [&](int64_t i) {
    if (in[i].size() == 0) return kSuccess;
    return nccl().all_reduce(in[i].data(), out[i].data(), in[i].size(), type, kSum, communicator_,
                             stream_);
  });
}

void NcclTransport::all_gather(const void* in, void* out, int64_t part_bytes) {
  check(nccl().all_gather(in, out, part_bytes, kBytes, communicator_, stream_), "gather");
}

void NcclTransport::all_to_all(const void* in, void* out, int64_t part_bytes) {
  as_group("trade parts", size_, [&](int peer) {
    const std::byte* const sent = static_cast<const std::byte*>(in) + (peer * part_bytes);
    std::byte* const received = static_cast<std::byte*>(out) + (peer * part_bytes);
    const Result result = nccl().send(sent, part_bytes, kBytes, peer, communicator_, stream_);
    if (result != kSuccess) return result;
    return nccl().receive(received, part_bytes, kBytes, peer, communicator_, stream_);
  });
}

void NcclTransport::broadcast(const void* in, void* out, int64_t bytes, int root) {
  check(nccl().broadcast(in, out, bytes, kBytes, root, communicator_, stream_), "broadcast");
}

}  // namespace adjoin::distributed
