// The part of cuFile's ABI that Stoker uses. A test holds it against NVIDIA's own header.
#pragma once

#include <sys/types.h>

#include <cstddef>

namespace stoker::cufile {

struct Status {
  int error = 0;
  int cuda_error = 0;
};

struct File {
  int type = 1;  // A descriptor.
  union {
    int descriptor;
    void* unused;
  } handle{};
  const void* operations = nullptr;
};

struct Properties {
  struct {
    unsigned major_version, minor_version;
    std::size_t poll_threshold, max_direct_size;
    unsigned served, controls;
  } kernel_module;
  unsigned features, cache_size, buffer_cache_size, pinned_size, batch_size, batch_timeout;
};

/// The numbers of the bits in `served`.
enum Served { kLustre = 0, kWeka = 1, kNfs = 2, kGpfs = 3, kNvme = 4, kNvmeOf = 5, kScsi = 6, kBeeGfs = 9 };

// Each function's exported name, its result, and then its parameters.
#define STOKER_CUFILE_FUNCTIONS(X)                  \
  X(cuFileDriverOpen, Status, void)                 \
  X(cuFileDriverGetProperties, Status, Properties*) \
  X(cuFileHandleRegister, Status, void**, File*)    \
  X(cuFileHandleDeregister, void, void*)            \
  X(cuFileRead, ssize_t, void*, void*, std::size_t, off_t, off_t)

struct Library {
#define STOKER_MEMBER(name, result, ...) \
  result (*name)(__VA_ARGS__) = nullptr;  // NOLINT(bugprone-macro-parentheses)
  STOKER_CUFILE_FUNCTIONS(STOKER_MEMBER)
#undef STOKER_MEMBER
};

}  // namespace stoker::cufile
