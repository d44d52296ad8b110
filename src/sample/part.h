// A part is what one file gives to one field of one sample. It is first planned, and later carried out.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "media/tensor.h"
#include "sample/sound.h"

namespace stoker {

class Gpu;
class LongPass;
class Nvdec;
struct Outlook;

/// A field that reads media. An Image is a Video of one frame.
struct MediaField {
  /// Throws std::invalid_argument if a value is wrong. `field` is not a plain column.
  explicit MediaField(const Field& field);

  std::variant<Video, Audio, Tensor> spec;
  bool is_image = false;

  const std::string& column() const;
  std::optional<std::string> like() const;
  std::span<const Variable> variables() const;
  bool uses_nvdec() const;
  /// Throws std::invalid_argument, with the reason, if it cannot be `like` that one.
  void check_leader(const MediaField& leader) const;
};

struct TensorPlan {
  KnownFile file;
  StoredTensor stored;
};

struct Part {
  std::variant<ClipPlan, SoundPlan, TensorPlan> plan;
  /// Planning gives it no memory, and only a likely shape unless `shape_is_known`. Its `gpu` says where the
  /// memory is to be.
  Array values;
  bool shape_is_known = true;
  /// Roughly, microseconds of one core.
  double cost = 0;
  /// Of a video, the packets from the first needed to the last.
  int first_packet = 0;
  int last_packet = -1;
  /// Null unless look-ahead serves it.
  std::shared_ptr<Outlook> outlook;

  const KnownFile& file() const;
  /// Whether decoding them together saves work.
  bool shares_packets_with(const Part& other) const;
};

/// Plans the parts of one sample. Those that name the same cell share one look at the file.
class PartPlanner {
 public:
  PartPlanner(Fetcher& fetcher, const Report& report) : fetcher_(fetcher), report_(report) {}

  /// `field` must outlive the part. `item` is the media's place in its cell. If the values are `bound_for` a
  /// GPU and nobody sees them on the way, they are made there, or in the form that is cheapest to send.
  Part plan(const MediaField& field, const Media& media, std::size_t item, Variables variables, Key key,
            const Part* leader, const Gpu* bound_for);
  /// Says what the latest part will read, and settles its cost. By then it has its outlook, if any.
  void settle(Part& part);

 private:
  struct Opened {
    const Video* video;
    std::size_t item;
    std::shared_ptr<const Footage> footage;
  };
  std::shared_ptr<const Footage> footage_of(const Video& video, bool is_image, const Media& media,
                                            std::size_t item);

  Fetcher& fetcher_;
  const Report& report_;
  std::vector<Opened> opened_;
};

using LongPasses = std::vector<std::unique_ptr<LongPass>>;

/// Fills each part's values, in the memory that they have or else in new. No frame is decoded twice by one
/// decoder. `nvdec` may be null if no field uses it. The passes that go on for later epochs are added to
/// `unfinished`.
void carry_out(std::vector<Part*> parts, const Storage& storage, Nvdec* nvdec, const Report& report,
               LongPasses& unfinished);

}  // namespace stoker
