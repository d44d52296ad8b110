// The forms that a manifest may take are tested from Python, against its csv and json modules.
#include "dataset/manifests/manifest.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <string>
#include <vector>

#include "dataset/manifests/text_stream.h"
#include "stoker/errors.h"
#include "stoker/interrupt.h"

namespace stoker {
namespace {

using namespace std::string_view_literals;
using testing::ElementsAre;

std::shared_ptr<ByteSource> view_of_bytes(std::string_view bytes) {
  return memory_source(std::as_bytes(std::span(bytes)), nullptr);
}

TEST(Manifest, LinesDoNotDependOnWherePiecesEnd) {
  for (const std::string_view bytes : {
           "\xef\xbb\xbfné\r\n\r€\n😀"sv,
           "n\xe9\r\n\r\x80\r\n😀\r"sv,
           "\xff\xfen\0\xe9\0\r\0\n\0\r\0\xac\x20\n\0\x3d\xd8\x00\xde"sv,
       }) {
    const auto source = view_of_bytes(bytes);
    for (std::size_t piece_bytes = 1; piece_bytes <= bytes.size() + 1; ++piece_bytes) {
      std::vector<std::string> lines;
      LineReader reader(*source, piece_bytes);
      while (const auto line = reader.next()) lines.emplace_back(*line);
      EXPECT_THAT(lines, ElementsAre("né", "", "€", "😀")) << piece_bytes;
    }
  }
}

TEST(Manifest, ACutInTheLastRowGivesTheRowsAboveItOrAnError) {
  for (const std::string_view bytes : {
           "sep=;\npath;text;n\na.mp4;\"x\n\"\"y\";1,5\nb.mp4;z;2\n"sv,
           "a.mp4 1\n\"b c.mp4\" 2\n"sv,
           R"([{"path": "a.mp4", "n": NaN, "t": [1, {"u": "\""}]}, {"path": "b.mp4"}])"sv,
       }) {
    EXPECT_EQ(read_manifest(*view_of_bytes(bytes), {}).at(0).second.size(), 2);
    for (std::size_t size = bytes.size() - 8; size < bytes.size(); ++size) {
      try {
        EXPECT_EQ(read_manifest(*view_of_bytes(bytes.substr(0, size)), {}).at(0).second.text_at(0), "a.mp4")
            << size;
      } catch (const DataError& error) {
        EXPECT_THAT(error.reason(), testing::StartsWith("line "));
      }
    }
  }
}

// Notes where the latest read ended.
class Metered final : public ByteSource {
 public:
  explicit Metered(std::string_view bytes) : inner_(view_of_bytes(bytes)) {}
  const std::string& name() const override { return inner_->name(); }
  std::uint64_t size() const override { return inner_->size(); }
  std::size_t read_at(std::uint64_t offset, std::span<std::byte> out) const override {
    reached = offset + out.size();
    return inner_->read_at(offset, out);
  }

  mutable std::uint64_t reached = 0;

 private:
  std::shared_ptr<ByteSource> inner_;
};

TEST(Manifest, AnInterruptStopsTheReadInMidFile) {
  struct Stop {};
  for (const std::string_view line : {"a.mp4,0\n"sv, "{\"path\": \"a.mp4\"}\n"sv}) {
    std::string bytes;
    while (bytes.size() < 16 * TextStream::kPieceBytes) bytes += line;
    const Metered source(bytes);
    const InterruptScope scope([&] {
      if (source.reached >= 2 * TextStream::kPieceBytes) throw Stop{};
    });
    EXPECT_THROW(read_manifest(source, {}), Stop);
    EXPECT_LE(source.reached, 3 * TextStream::kPieceBytes);
  }
}

}  // namespace
}  // namespace stoker
