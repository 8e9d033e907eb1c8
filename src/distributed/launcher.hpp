// Whether this process is a rank of a job, and which MPI library belongs to that job.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "base/library.hpp"

namespace adjoin::distributed {

/// What a launcher such as `mpirun` has left in the environment.
struct Launcher {
  /// The variable that shows it, with its value.
  std::string evidence;
  /// The job has at least so many ranks.
  int least_size = 1;
  /// The names of the libraries that may work with it, the likeliest first.
  std::span<const std::string_view> files;
};

std::optional<Launcher> find_launcher();

/// The MPI library that the process has loaded already, if there is one.
std::optional<Library> loaded_mpi_library();

/// Throws DeviceError, saying what was tried.
Library open_mpi_library(const Launcher& launcher);

}  // namespace adjoin::distributed
