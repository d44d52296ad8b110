#pragma once

#include <unistd.h>

namespace stoker {

/// Tells an object that it has been inherited through fork(), where its threads are gone and its locks may
/// be held for ever.
class ForkWitness {
 public:
  bool forked() const { return ::getpid() != process_; }

 private:
  pid_t process_ = ::getpid();
};

}  // namespace stoker
