#include "pack/member.h"

#include <algorithm>
#include <utility>

#include "base/text.h"
#include "dataset/media_names.h"
#include "dataset/media_path.h"
#include "media/audio.h"
#include "media/diagnosis.h"
#include "media/ffmpeg.h"
#include "media/frame_reader.h"
#include "media/packet_reader.h"
#include "media/tensor.h"
#include "stoker/interrupt.h"
#include "storage/backends.h"

namespace stoker {
namespace {

// An original's bytes, once they are in a spool.
class SpooledCopy final : public ByteSource {
 public:
  SpooledCopy(const Original& original, std::shared_ptr<const Spool> spool, std::string annex)
      : original_(original), spool_(std::move(spool)), annex_(std::move(annex)) {}

  const std::string& name() const override { return original_.name(); }
  std::uint64_t size() const override { return original_.size(); }
  Identity identity() const override { return original_.file() ? original_.file()->identity() : Identity{}; }
  bool has_annex() const override { return !annex_.empty(); }
  std::string annex() const override { return annex_; }

  std::size_t read_at(std::uint64_t offset, std::span<std::byte> out) const override {
    out = within(size(), offset, out);
    if (!out.empty()) spool_->read(offset, out);
    return out.size();
  }

 private:
  const Original& original_;
  std::shared_ptr<const Spool> spool_;
  std::string annex_;
};

std::shared_ptr<const Footage> footage_of(const std::shared_ptr<ByteSource>& source, const Storage& storage,
                                          const std::string& pattern = "") {
  Fetcher fetcher(storage);
  const Media media{source->name(), [source](const Storage&) { return source; }};
  return Footage::open(media, fetcher, Fetcher::Share::kPart, {.pattern = pattern},
                       [](const std::string&, const char*) {});
}

// Throws DataError for the first frame that cannot be decoded.
void check_pictures(const Footage& footage, const Storage& storage) {
  for (std::int64_t frame = 0; frame < footage.info().frames; ++frame)
    read_pictures(footage, storage, frame, frame + 1, [](std::int64_t, const Picture&, Orientation) {});
}

void check_tensors(const ByteSource& source) {
  try {
    find_tensor(source, std::nullopt);
  } catch (const SeveralArrays&) {
    return;
  }
}

bool passes(const auto& check) {
  try {
    check();
    return true;
  } catch (const DataError&) {
    return false;
  }
}

void check_packets(const ByteSource& source, const VideoIndex& index) {
  if (std::ranges::none_of(index.packets, [](const Packet& packet) { return packet.is(Packet::kDamaged); }))
    return;
  for (std::int64_t frame = 0; frame < index.frame_count(); ++frame) {
    poll_interrupt();
    if (const auto damage = index.damage_before(index.frames[frame].packet))
      fail_as_damaged(source, index, frame, *damage);
  }
}

class MemberMaker {
 public:
  MemberMaker(const Original& original, const Storage& storage, const MemberRecipe& recipe)
      : original_(original),
        storage_(storage),
        recipe_(recipe),
        settings_(recipe.settings),
        annex_(original.annex()) {
    made_.provenance = {
        {original.key()}, original.origin(), original.size(), original.inherited().has_value()};
    const std::shared_ptr<ByteSource>& file = original.file();
    // A large local file would only be copied to be thrown away.
    constexpr std::uint64_t kSmallBytes = 1 << 20;
    if (file && !file->has_latency() && file->size() > kSmallBytes && settings_.as != PackAs::kCopy &&
        !recipe.is_ready) {
      made_.provenance.original.content = original.read();
      source_ = file;
    } else {
      spool_original();
    }
  }

  NewMember make() && {
    try {
      if (!recipe_.is_ready) recipe_.on_core([&] { examine(); });
    } catch (const DataError& error) {
      if (!recipe_.keeps_bad) throw;
      is_encoded_ = false;
      annex_ = original_.annex();
      const Provenance& from = made_.provenance;
      made_.provenance = {from.original, from.origin, from.size, from.is_second_hand};
      made_.provenance.failure = error.reason();
    }
    if (!is_encoded_) {
      if (!copy_) spool_original();
      made_.spool = copy_;
      made_.pieces = {{0, original_.size()}};
    }
    made_.annex = annex_.encoded();
    return std::move(made_);
  }

 private:
  void spool_original() {
    copy_ = std::make_shared<Spool>();
    made_.provenance.original.content =
        original_.read([&](std::span<const std::byte> bytes) { copy_->append(bytes); });
    source_ = std::make_shared<SpooledCopy>(original_, copy_, annex_.encoded());
  }

  void examine() {
    if (annex_.is_folder()) return take_folder();
    const MediaKind named = media_kind_of(path_of(original_.name()));
    if (named == MediaKind::kNone && recipe_.expected == FileContent::kAnything) return;
    if (named == MediaKind::kTensor ||
        (named == MediaKind::kNone && recipe_.expected == FileContent::kTensors))
      return check_tensors(*source_);
    std::shared_ptr<const Footage> footage;
    try {
      footage = footage_of(source_, storage_);
    } catch (const DataError& error) {
      const bool may_be_sound = recipe_.expected == FileContent::kSound || named != MediaKind::kVideo;
      if (named != MediaKind::kAudio && !(may_be_sound && is_audio_only(error))) throw;
      const std::shared_ptr<const AudioIndex> audio = audio_index_of(source_);
      annex_.audio = stored_form(*audio);
      made_.provenance.is_truncated = audio->truncated;
      return;
    }
    if (footage->is_still()) return take_still(*footage);
    made_.provenance.is_truncated = footage->index()->packets.back().is(Packet::kBreaksOff);
    if (settings_.as != PackAs::kCopy) return encode(*footage);
    check_packets(*source_, *footage->index());
    annex_.video = stored_form(*footage->index());
    if (const auto audio = audio_index()) annex_.audio = stored_form(*audio);
  }

  // Only JPEGs have lost something already. A PNG may be a mask or a depth map, whose values must stay.
  void take_still(const Footage& still) {
    const bool is_jpeg = still.info().codec == "mjpeg" && still.info().bit_depth == 8;
    const std::optional<ScaledStill> scaled =
        is_jpeg && settings_.short_side ? scale_still(still, storage_, settings_) : std::nullopt;
    if (!scaled) {
      check_pictures(still, storage_);
      return note_if_large(still);
    }
    made_.pieces = {{made_.spool->append(std::as_bytes(std::span(scaled->jpeg))), scaled->jpeg.size()}};
    is_encoded_ = true;
    annex_.original_size = still.info().original_size;
    made_.provenance.scaling = Provenance::Scaling::kScaled;
    made_.provenance.fidelity = scaled->fidelity;
  }

  void take_folder() {
    const auto is_jpeg = [](const Annex::File& file) {
      return is_one_of(extension_of(file.name), {"jpg", "jpeg", "jfif"});
    };
    std::shared_ptr<const Footage> footage;
    const bool is_one_series = passes([&] { footage = footage_of(source_, storage_); });
    if (!is_one_series) footage = footage_of(source_, storage_, "*");
    const bool is_kept =
        settings_.as == PackAs::kCopy || (settings_.as == PackAs::kFrames && !is_large(*footage));
    if (!is_kept && is_one_series && std::ranges::all_of(annex_.files, is_jpeg)) return encode(*footage);
    check_pictures(*footage, storage_);
    note_if_large(*footage);
  }

  bool is_large(const Footage& footage) const {
    const Size size = footage.info().size;
    return settings_.short_side && std::min(size.height, size.width) > *settings_.short_side;
  }

  void note_if_large(const Footage& footage) {
    if (is_large(footage)) made_.provenance.scaling = Provenance::Scaling::kLeftLarge;
  }

  void encode(const Footage& footage) {
    TranscodedVideo video = transcode(footage, storage_, settings_, *made_.spool, recipe_.spread);
    lay_out(video.index);
    annex_ = {.is_file = false, .video = stored_form(video.index), .files = std::move(annex_.files)};
    if (const auto audio = audio_index()) copy_packets(*audio);
    is_encoded_ = true;
    if (is_large(footage)) made_.provenance.scaling = Provenance::Scaling::kScaled;
    made_.provenance.fidelity = video.fidelity;
  }

  std::shared_ptr<const AudioIndex> audio_index() {
    try {
      return audio_index_of(source_);
    } catch (const DataError& error) {
      annex_.without_audio = error.reason();
      return nullptr;
    }
  }

  void copy_packets(AudioIndex audio) {
    const LogCapture quiet;
    std::vector<Packet> spooled = audio.packets;
    const std::unique_ptr<PacketReader> reader = make_packet_reader(source_, audio);
    for (int number = 0; number < audio.packet_count(); ++number) {
      poll_interrupt();
      const ByteView bytes = reader->read(number, audio.packet_count() - 1).bytes;
      spooled[number].offset = static_cast<std::int64_t>(made_.spool->append(std::as_bytes(bytes)));
    }
    audio.packets = std::move(spooled);
    audio.marks.clear();
    lay_out(audio);
    annex_.audio = stored_form(audio);
  }

  // From offsets in the spool to offsets in the member.
  void lay_out(PacketTable& track) {
    std::vector<ByteRange>& pieces = made_.pieces;
    for (Packet& packet : track.packets) {
      const auto offset = static_cast<std::uint64_t>(std::exchange(packet.offset, laid_out_));
      if (pieces.empty() || pieces.back().end() != offset) pieces.push_back({offset, 0});
      pieces.back().size += packet.size;
      laid_out_ += packet.size;
    }
    track.has_raw_track = true;  // Checksums tell of damage here, and zeros do not.
  }

  const Original& original_;
  const Storage& storage_;
  const MemberRecipe& recipe_;
  const PackSettings& settings_;
  Annex annex_;
  std::shared_ptr<Spool> copy_;
  std::shared_ptr<ByteSource> source_;
  NewMember made_;
  bool is_encoded_ = false;
  std::int64_t laid_out_ = 0;
};

}  // namespace

FileContent what_is(const Original& original, const Storage& storage) {
  const std::shared_ptr<ByteSource>& file = original.file();
  if (!file) return FileContent::kPictures;
  if (passes([&] { check_tensors(*file); })) return FileContent::kTensors;
  try {
    footage_of(file, storage);
    return FileContent::kPictures;
  } catch (const DataError& error) {
    return is_audio_only(error) && passes([&] { audio_index_of(file); }) ? FileContent::kSound
                                                                         : FileContent::kAnything;
  }
}

NewMember make_member(const Original& original, const Storage& storage, const MemberRecipe& recipe) {
  return MemberMaker(original, storage, recipe).make();
}

}  // namespace stoker
