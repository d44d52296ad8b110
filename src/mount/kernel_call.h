#pragma once

#include <cerrno>
#include <memory>
#include <utility>
#include <vector>

#include "mount/fuse.h"

namespace stoker {

/// A request of the kernel's, which gets exactly one answer.
class KernelCall : public std::enable_shared_from_this<KernelCall> {
 public:
  KernelCall(fuse_req_t request, std::vector<std::weak_ptr<KernelCall>>& interrupted)
      : request_(request), thread_(fuse_req_ctx(request)->pid), interrupted_(interrupted) {
    fuse_req_interrupt_func(
        request,
        [](fuse_req_t, void* data) {
          auto& self = *static_cast<KernelCall*>(data);
          self.interrupted_.push_back(self.weak_from_this());
        },
        this);
  }
  ~KernelCall() { refuse(EIO); }
  KernelCall(const KernelCall&) = delete;
  KernelCall& operator=(const KernelCall&) = delete;

  pid_t thread() const { return thread_; }
  /// Null once it has been answered.
  fuse_req_t request() const { return request_; }

  /// Whether the kernel took the answer.
  template <typename Reply, typename... Arguments>
  bool answer(Reply reply, Arguments... arguments) {
    return request_ != nullptr && reply(std::exchange(request_, nullptr), arguments...) == 0;
  }
  void refuse(int code) { answer(fuse_reply_err, code); }

 private:
  fuse_req_t request_;
  pid_t thread_;
  std::vector<std::weak_ptr<KernelCall>>& interrupted_;
};
using SharedCall = std::shared_ptr<KernelCall>;

}  // namespace stoker
