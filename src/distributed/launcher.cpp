#include "distributed/launcher.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdint>
#include <cstdlib>
#include <vector>

#include "base/fail.hpp"

namespace adjoin::distributed {
namespace {

constexpr const char* kLibraryVariable = "ADJOIN_MPI_LIBRARY";

/// MPICH's under its several names, and then Open MPI's.
constexpr std::array<std::string_view, 4> kFiles = {"libmpich.so.12", "libmpi.so.12",
                                                    "libmpi_cray.so.12", "libmpi.so.40"};

struct Sign {
  const char* variable;
  /// Whether it holds this rank's number, rather than a count of ranks.
  bool is_rank = false;
  /// A smaller job shows no launcher: Slurm starts a shell as one task.
  int least_size = 1;
  std::span<const std::string_view> files = kFiles;
};

constexpr std::array kSigns = {
    Sign{.variable = "OMPI_COMM_WORLD_SIZE", .files = std::span(kFiles).last(1)},
    Sign{.variable = "PMI_SIZE"}, Sign{.variable = "MPI_LOCALNRANKS"},
    Sign{.variable = "SLURM_STEP_NUM_TASKS", .least_size = 2},
    Sign{.variable = "PMIX_RANK", .is_rank = true}};

std::string_view variable(const char* name) {
  const char* const value = std::getenv(name);
  return value == nullptr ? "" : value;
}

/// The folder above that of the first `mpiexec` on the path. conda, pip and a build from source
/// all put the library there, where the loader does not look.
std::optional<std::string> installation_of_mpiexec() {
  for (std::string_view rest = variable("PATH"); !rest.empty();) {
    const std::string folder(rest.substr(0, rest.find(':')));
    if (folder.starts_with('/') && access((folder + "/mpiexec").c_str(), X_OK) == 0) {
      return folder + "/..";
    }
    rest.remove_prefix(std::min(rest.size(), folder.size() + 1));
  }
  return std::nullopt;
}

/// Best first. A bare name stands for the loader's own search.
std::vector<std::string> candidates(const Launcher& launcher) {
  if (const std::string_view chosen = variable(kLibraryVariable); !chosen.empty()) {
    return {std::string(chosen)};
  }
  std::vector<std::string> paths;
  if (const std::optional<std::string> installation = installation_of_mpiexec()) {
    for (const std::string_view file : launcher.files) {
      const std::vector<std::string> found =
          paths_within(installation->c_str(), fmt::format("lib*/{}", file));
      paths.insert(paths.end(), found.begin(), found.end());
    }
  }
  paths.insert(paths.end(), launcher.files.begin(), launcher.files.end());
  return paths;
}

}  // namespace

std::optional<Launcher> find_launcher() {
  for (const Sign& sign : kSigns) {
    const std::string_view text = variable(sign.variable);
    std::uint32_t number = 0;
    if (std::from_chars(text.data(), text.data() + text.size(), number).ec != std::errc()) continue;
    const int size = static_cast<int>(sign.is_rank ? number + 1 : number);
    if (size >= sign.least_size) {
      return Launcher{fmt::format("{}={}", sign.variable, text), size, sign.files};
    }
  }
  return std::nullopt;
}

std::optional<Library> loaded_mpi_library() {
  if (const std::string_view chosen = variable(kLibraryVariable); !chosen.empty()) {
    return Library::loaded(std::string(chosen));
  }
  for (const std::string_view file : kFiles) {
    if (std::optional<Library> library = Library::loaded(std::string(file))) return library;
  }
  return std::nullopt;
}

Library open_mpi_library(const Launcher& launcher) {
  if (std::optional<Library> library = loaded_mpi_library()) return *library;
  std::string failures;
  for (const std::string& path : candidates(launcher)) {
    std::string failure;
    if (std::optional<Library> library = Library::open(path, &failure)) return *library;
    failures += (failures.empty() ? "" : "; ") + failure;
  }
  fail<DeviceError>(
      "distributed: a launcher started this process ({}), but no MPI library can be opened ({}); "
      "install Open MPI or MPICH, or set {} to the library of that launcher",
      launcher.evidence, failures, kLibraryVariable);
}

}  // namespace adjoin::distributed
