// One GPU, in the primary context that PyTorch also uses, and the queues of work on it.
//
// Note: waiting. Nothing here synchronises the device or blocks inside the driver. A thread that must wait
// asks an event again and again, so that a deadline or Ctrl-C can end the wait whatever the GPU does.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "base/fork.h"
#include "device/driver.h"
#include "stoker/array.h"

namespace stoker {

class GpuMemory;

/// Any thread may use it, and it lives as long as the process. All that is here throws DeviceError.
class Gpu {
 public:
  /// `number` is CUDA's.
  static Gpu& get(int number);
  /// That of this thread's context, or else 0.
  static int current_number();

  int number() const { return number_; }
  const std::string& name() const { return name_; }
  const std::string& pci_address() const { return pci_address_; }
  cuda::Context context() const { return context_; }
  GpuMemory& memory() const { return *memory_; }
  /// In a child of fork(), nothing of the parent's may be touched.
  bool inherited() const { return witness_.forked(); }

  /// A kernel of `ptx`, which is compiled the first time and must last for ever.
  cuda::Function kernel(const char* ptx, const char* name);

  /// Makes the context current. The calls within it do not disturb a graph that another thread is capturing.
  class Scope {
   public:
    explicit Scope(const Gpu& gpu);
    ~Scope();
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;

   private:
    int capture_mode_ = cuda::kRelaxedCapture;
  };

 private:
  friend class Stream;
  explicit Gpu(int number);
  cuda::Stream take_stream();

  const int number_;
  const ForkWitness witness_;
  std::string name_;
  std::string pci_address_;
  cuda::Context context_ = nullptr;
  GpuMemory* memory_ = nullptr;

  std::mutex mutex_;
  std::vector<cuda::Stream> idle_streams_;  // None is ever destroyed, since memory remembers who used it.
  std::map<const char*, cuda::Module> modules_;
  std::map<std::pair<const char*, std::string>, cuda::Function> kernels_;
};

/// A point in a stream's work. Copies name the same one, and an empty one is always done.
class Event {
 public:
  Event() = default;
  /// After what `stream` has been given so far.
  Event(const Gpu& gpu, cuda::Stream stream, bool timed = false);

  bool done() const;
  /// Polls for interrupts.
  void wait() const;
  /// What `stream` is given from now on comes after it.
  void precede(cuda::Stream stream) const;
  /// Both are timed and done.
  double seconds_since(const Event& start) const;

 private:
  const Gpu* gpu_ = nullptr;
  std::shared_ptr<cuda::OpaqueEvent> handle_;
};

/// Sleeps until `holds`, at first briefly. Polls for interrupts.
void poll_until(const std::function<bool()>& holds);

/// A stream of Stoker's own, which neither waits for the default stream nor holds it up. For one thread at a
/// time. Memory from GpuMemory that is named in a call lasts until the stream is done with it.
class Stream {
 public:
  explicit Stream(Gpu& gpu);
  ~Stream();
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;

  Gpu& gpu() const { return gpu_; }
  cuda::Stream handle() const { return handle_; }

  /// For memory that a kernel is about to be given.
  void use(const void* memory);
  /// Each side is device memory or pinned memory.
  void copy(void* to, const void* from, std::size_t size);
  void fill_with_zeros(void* to, std::size_t size);
  /// From any host memory. Unless that is pinned, it may change as soon as this returns.
  void upload(void* to, const void* from, std::size_t size);
  Array upload(const Array& array);
  /// Into any host memory. It waits.
  void download(void* to, const void* from, std::size_t size);
  Array download(const Array& array);
  /// `job` is the kernel's one argument. The kernel strides over its `items`, however many threads it gets.
  void launch(cuda::Function kernel, std::uint64_t items, const void* job);

  Event mark(bool timed = false) const { return {gpu_, handle_, timed}; }
  void wait() const { mark().wait(); }

 private:
  Gpu& gpu_;
  cuda::Stream handle_;
};

}  // namespace stoker
