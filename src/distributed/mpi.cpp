// MPI before version 5 fixes no binary interface. Open MPI's handles point to its own globals, and
// MPICH's are numbers, which Intel MPI, MVAPICH and Cray's MPI share. The functions are otherwise
// the same.
#include "distributed/mpi.hpp"

#include <dlfcn.h>

#include <array>
#include <cstdint>
#include <utility>

#include "base/fail.hpp"

namespace adjoin::distributed {
namespace {

// Both interfaces agree on these.
constexpr int kSuccess = 0;
constexpr int kThreadSerialized = 2;
constexpr int kThreadMultiple = 3;

/// Room for either MPI_Status, and for either's longest message.
using Status = std::array<std::int64_t, 4>;
using Message = std::array<char, 512>;

template <class Handle>
struct Constants {
  Handle world;
  Handle self;
  Handle byte;
  Handle errors_return;
  Handle no_info;
  int split_by_machine;
};

constexpr Constants<int> kMpichConstants{.world = 0x44000000,
                                         .self = 0x44000001,
                                         .byte = 0x4c00010d,
                                         .errors_return = 0x54000001,
                                         .no_info = 0x1c000000,
                                         .split_by_machine = 1};

Constants<void*> open_mpi_constants(const Library& library) {
  const auto global = [&](const char* symbol) {
    // An executable that names a global has its own copy, which the library then uses too.
    void* address = dlsym(RTLD_DEFAULT, symbol);
    if (address == nullptr) library.bind(address, symbol);
    return address;
  };
  return {.world = global("ompi_mpi_comm_world"),
          .self = global("ompi_mpi_comm_self"),
          .byte = global("ompi_mpi_byte"),
          .errors_return = global("ompi_mpi_errors_return"),
          .no_info = global("ompi_mpi_info_null"),
          .split_by_machine = 0};
}

/// A function of MPI's, which throws where that returns an error.
template <class... Parameters>
class Call {
 public:
  Call(const Library& library, const char* name) : name_(name) {
    library.bind(function_, name);
    library.bind(describe_, "MPI_Error_string");
  }

  void operator()(Parameters... arguments) const {
    const int error = function_(arguments...);
    if (error == kSuccess) return;
    Message message{};
    int length = 0;
    describe_(error, message.data(), &length);
    fail<DeviceError>("distributed: {} failed: {}", name_, message.data());
  }

 private:
  const char* name_;
  int (*function_)(Parameters...) = nullptr;
  int (*describe_)(int, char*, int*) = nullptr;
};

int ask(const Library& library, const char* question) {
  int answer = 0;
  Call<int*>{library, question}(&answer);
  return answer;
}

template <class Handle>
class MpiWith final : public Mpi {
 public:
  MpiWith(Library library, const Constants<Handle>& constants)
      : library_(std::move(library)), constants_(constants) {
    if (ask(library_, "MPI_Finalized") != 0) {
      fail<DeviceError>("distributed: the program has finalised MPI, which cannot start again");
    }
    if (is_ours_) {
      // The host program may come to use MPI too, from threads that our lock does not hold back.
      call("MPI_Init_thread", static_cast<int*>(nullptr), static_cast<char***>(nullptr),
           kThreadMultiple, &thread_level_);
    } else {
      thread_level_ = ask(library_, "MPI_Query_thread");
    }
    require_usable_here();
    call("MPI_Comm_dup", constants_.world, &ranks_);
    call("MPI_Comm_set_errhandler", ranks_, constants_.errors_return);
    call("MPI_Comm_rank", ranks_, &place_.rank);
    call("MPI_Comm_size", ranks_, &place_.size);
    Handle machine{};
    call("MPI_Comm_split_type", ranks_, constants_.split_by_machine, place_.rank,
         constants_.no_info, &machine);
    call("MPI_Comm_rank", machine, &place_.local_rank);
    call("MPI_Comm_free", &machine);
  }

  Place place() const override { return place_; }

  void require_usable_here() const override {
    if (thread_level_ >= kThreadSerialized || ask(library_, "MPI_Is_thread_main") != 0) return;
    fail<DeviceError>(
        "distributed: at its thread level, MPI may be called only by the thread that initialised "
        "it; use that thread, or initialise MPI with MPI_THREAD_SERIALIZED or above");
  }

  // MPI_Finalize begins by deleting the attributes of MPI_COMM_SELF.
  void before_finalizing(std::function<void()> action) override {
    last_action_ = std::move(action);
    const auto on_copy = [](Handle, int, void*, void*, void*, int* is_copied) {
      *is_copied = 0;
      return kSuccess;
    };
    const auto on_delete = [](Handle, int, void* self, void*) {
      static_cast<MpiWith*>(self)->last_action_();
      return kSuccess;
    };
    int key = 0;
    call("MPI_Comm_create_keyval", +on_copy, +on_delete, &key, static_cast<void*>(nullptr));
    call("MPI_Comm_set_attr", constants_.self, key, static_cast<void*>(this));
  }

  void finalize() override {
    if (is_ours_ && ask(library_, "MPI_Finalized") == 0) call("MPI_Finalize");
  }

  void all_gather(const void* in, void* out, int part_bytes) override {
    all_gather_(in, part_bytes, constants_.byte, out, part_bytes, constants_.byte, ranks_);
  }

  void all_to_all(const void* in, void* out, int part_bytes) override {
    all_to_all_(in, part_bytes, constants_.byte, out, part_bytes, constants_.byte, ranks_);
  }

  void broadcast(void* data, int bytes, int root) override {
    broadcast_(data, bytes, constants_.byte, root, ranks_);
  }

  void send_and_receive(const void* in, int receiver, void* out, int sender, int bytes) override {
    constexpr int kTag = 0;
    Status status{};
    send_and_receive_(in, bytes, constants_.byte, receiver, kTag, out, bytes, constants_.byte,
                      sender, kTag, ranks_, &status);
  }

 private:
  using Collective = Call<const void*, int, Handle, void*, int, Handle, Handle>;

  /// For a function that is called once. The arguments must have its parameters' very types.
  template <class... Arguments>
  void call(const char* name, Arguments... arguments) const {
    Call<Arguments...>{library_, name}(arguments...);
  }

  Library library_;
  Constants<Handle> constants_;
  Collective all_gather_{library_, "MPI_Allgather"};
  Collective all_to_all_{library_, "MPI_Alltoall"};
  Call<void*, int, Handle, int, Handle> broadcast_{library_, "MPI_Bcast"};
  Call<const void*, int, Handle, int, int, void*, int, Handle, int, int, Handle, Status*>
      send_and_receive_{library_, "MPI_Sendrecv"};

  bool is_ours_ = !was_started(library_);
  int thread_level_ = 0;
  Handle ranks_{};
  Place place_;
  std::function<void()> last_action_;
};

}  // namespace

bool Mpi::was_started(const Library& library) { return ask(library, "MPI_Initialized") != 0; }

std::unique_ptr<Mpi> Mpi::join(const Library& library) {
  if (library.find("ompi_mpi_comm_world") != nullptr) {
    return std::make_unique<MpiWith<void*>>(library, open_mpi_constants(library));
  }
  if (library.find("MPIR_Dup_fn") != nullptr) {
    return std::make_unique<MpiWith<int>>(library, kMpichConstants);
  }
  fail<DeviceError>("distributed: {} has the interface of neither Open MPI nor MPICH",
                    library.file());
}

}  // namespace adjoin::distributed
