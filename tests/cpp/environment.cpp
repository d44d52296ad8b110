#include <gtest/gtest.h>

#include <cstdlib>
#include <optional>

#include "temp_folder.h"

namespace stoker {
namespace {

// Keeps the tests out of the user's cache, and the user's cache out of the tests.
class OwnCache final : public testing::Environment {
  void SetUp() override { setenv("STOKER_CACHE_DIR", folder_.emplace().path().c_str(), 1); }
  void TearDown() override { folder_.reset(); }

  std::optional<TempFolder> folder_;
};

[[maybe_unused]] const auto* const kOwnCache = testing::AddGlobalTestEnvironment(new OwnCache);

}  // namespace
}  // namespace stoker
