// NVML, which comes with NVIDIA's driver and so is loaded at run time.
#pragma once

#include <memory>
#include <optional>
#include <string>

namespace stoker {

class Nvml {
 public:
  static constexpr int kSuccess = 0;

  Nvml();
  bool loaded() const { return library_ != nullptr; }

  template <typename... Arguments>
  int call(const char* name, Arguments... arguments) const {
    constexpr int kFunctionNotFound = 13;
    const auto function = reinterpret_cast<int (*)(Arguments...)>(find(name));
    return function == nullptr ? kFunctionNotFound : function(arguments...);
  }
  std::string message(int code) const;

 private:
  void* find(const char* name) const;

  void* library_;
};

/// Asks NVML how busy a GPU is, on a thread of its own, since an answer can take long or never come.
class UtilizationWatch {
 public:
  explicit UtilizationWatch(std::string pci_address);
  ~UtilizationWatch();
  UtilizationWatch(const UtilizationWatch&) = delete;
  UtilizationWatch& operator=(const UtilizationWatch&) = delete;

  /// The mean of the shares that it has seen since the last look, if it has seen any. Each look keeps it
  /// watching for some seconds more.
  std::optional<double> look();

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace stoker
