#include "stoker/video_reader.h"

#include <fmt/core.h>

#include <atomic>
#include <mutex>
#include <stdexcept>
#include <utility>

#include "base/fork.h"
#include "base/turns.h"
#include "media/frame_reader.h"
#include "media/index_cache.h"
#include "sample/clip_maker.h"

namespace stoker {

struct VideoReader::State {
  // What a thread may have been in the middle of when another forked. A child leaves it alone.
  struct Decoding {
    ForkWitness witness;
    Turns turns;
    std::shared_ptr<ReadAhead> fetched;  // If the source has latency.
    std::unique_ptr<FrameReader> frames;
  };

  explicit State(std::shared_ptr<ByteSource> bytes)
      : source(std::move(bytes)),
        index(index_of(source)),
        footage(std::make_shared<Footage>(KnownFile{{source->name()}}, index)),
        info(footage->info()) {}
  ~State() {
    if (!decoding.load()->witness.forked()) delete decoding.load();
  }

  Decoding& own_decoding() {
    Decoding* current = decoding.load();
    if (current->witness.forked()) {
      auto fresh = std::make_unique<Decoding>();
      if (decoding.compare_exchange_strong(current, fresh.get())) current = fresh.release();
    }
    return *current;
  }

  const std::shared_ptr<ByteSource> source;
  const std::shared_ptr<const VideoIndex> index;
  const std::shared_ptr<const Footage> footage;
  const VideoInfo& info;
  std::atomic<Decoding*> decoding = new Decoding;
};

VideoReader::VideoReader(const std::string& location) : VideoReader(default_storage()->open(location)) {}
VideoReader::VideoReader(std::shared_ptr<ByteSource> source)
    : state_(std::make_unique<State>(std::move(source))) {}
VideoReader::VideoReader(VideoReader&&) noexcept = default;
VideoReader& VideoReader::operator=(VideoReader&&) noexcept = default;
VideoReader::~VideoReader() = default;

const VideoInfo& VideoReader::info() const { return state_->info; }

std::vector<double> VideoReader::timestamps() const {
  std::vector<double> times;
  times.reserve(state_->index->frames.size());
  for (const Frame& frame : state_->index->frames) times.push_back(state_->index->seconds(frame.ticks));
  return times;
}

std::vector<std::int64_t> VideoReader::keyframes() const {
  const VideoIndex& index = *state_->index;
  std::vector<std::int64_t> keys;
  for (std::int64_t frame = 0; frame < index.frame_count(); ++frame) {
    if (index.packets[index.frames[frame].packet].is(Packet::kKey)) keys.push_back(frame);
  }
  return keys;
}

std::int64_t VideoReader::frame_at(double seconds) const {
  if (!(seconds >= -kTimeTolerance && seconds < state_->info.duration)) {
    throw std::out_of_range(fmt::format("{}: there is no frame at {} s; the video lasts {} s",
                                        state_->source->name(), seconds, state_->info.duration));
  }
  return state_->index->frame_at(seconds);
}

Array VideoReader::read(std::span<const std::int64_t> frames, std::span<const Op> ops,
                        const OutputFormat& output, std::uint64_t seed, std::span<const Variable> variables) {
  const Video video{"", Uniform{1}, {ops.begin(), ops.end()}, output, {variables.begin(), variables.end()}};
  validate(video);
  check_variables(video);
  const std::int64_t count = state_->info.frames;
  std::vector<ChosenFrame> chosen;
  for (const std::int64_t frame : frames) {
    if (frame < -count || frame >= count) {
      throw std::out_of_range(
          fmt::format("{}: there is no frame {}; the video has {}", state_->source->name(), frame, count));
    }
    chosen.push_back({frame < 0 ? frame + count : frame});
  }
  const auto no_row = [](const std::string&) -> std::vector<double> {
    throw std::invalid_argument("Col needs a row to read from, so it works only in a Loader");
  };
  ClipPlan plan = plan_frames(video, state_->footage, {variables, {}, no_row}, std::move(chosen), Key(seed));
  Array clip;
  const ClipTarget target{&plan, &clip};
  ClipMaker maker({&target, 1});
  {
    State::Decoding& decoding = state_->own_decoding();
    const std::lock_guard turn(decoding.turns);
    if (!decoding.frames) {
      if (state_->source->has_latency()) decoding.fetched = std::make_shared<ReadAhead>(state_->source);
      decoding.frames =
          FrameReader::create(decoding.fetched ? decoding.fetched : state_->source, state_->index);
    }
    if (decoding.fetched)
      decoding.fetched->hold(byte_ranges(*state_->index, maker.frames()), /*reading_on=*/true);
    decoding.frames->read(maker.frames(), [&](std::int64_t frame, const Picture& picture) {
      maker.take(frame, picture, state_->index->orientation);
    });
  }
  maker.finish([](const std::string&, const char*) {});
  return clip;
}

}  // namespace stoker
