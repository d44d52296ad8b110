// Note: the grid. AAC and AC-3 fill some bands with noise from a generator that runs through the whole track,
// and Opus has filters that fade but never end. No lead-in makes such a decoder repeat a decode from the
// start. So these tracks are cut into cells at fixed positions, and each cell is always decoded by a fresh
// decoder from the same packet, also when the whole track is read. How a sample was reached then never
// changes it.
#include "media/audio_track.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "media/audio_headers.h"
#include "media/limits.h"
#include "stoker/errors.h"
#include "stoker/interrupt.h"

extern "C" {
#include <libavutil/intreadwrite.h>
}

namespace stoker {
namespace {

constexpr int kTrimSideDataBytes = 10;
constexpr std::size_t kMaxFramesPerPacket = 4096;

// The first cell is long, so that the clips of most datasets have the very noise that FFmpeg gives them.
constexpr int kFirstCellSeconds = 12;
constexpr int kCellSeconds = 3;

const AVCodec& find_audio_codec(AVCodecID id, const std::string& name) {
  // The usual decoders of these two carry their rounding errors forward for ever.
  const AVCodec* codec = id == AV_CODEC_ID_MP2   ? avcodec_find_decoder_by_name("mp2float")
                         : id == AV_CODEC_ID_MP1 ? avcodec_find_decoder_by_name("mp1float")
                                                 : nullptr;
  if (codec == nullptr) codec = avcodec_find_decoder(id);
  if (codec != nullptr) return *codec;
  throw DataError(name, id == AV_CODEC_ID_NONE
                            ? "its audio codec is unknown to FFmpeg"
                            : fmt::format("this build of FFmpeg has no decoder for its audio codec, {}",
                                          avcodec_get_name(id)));
}

int packet_at(const AudioIndex& index, std::int64_t position) {
  const auto& positions = index.positions;
  return static_cast<int>(std::upper_bound(positions.begin(), positions.end(), position) -
                          positions.begin()) -
         1;
}

int lead_in_for(const AudioIndex& index, int packet) {
  if (index.restart == Restart::kNever || index.positions[packet] < index.lead_in) return 0;
  if (index.lead_in > 0) packet = packet_at(index, index.positions[packet] - index.lead_in);
  if (index.codec.codec_id != AV_CODEC_ID_MP3) return packet;
  // The bit reservoir: a frame's data may start in the frames before it, not counting their headers.
  constexpr int kReservoirBytes = 511, kMaxHeaderBytes = 38;
  for (int bytes = 0; bytes < kReservoirBytes && packet > 0;)
    bytes += std::max(index.packets[--packet].size - kMaxHeaderBytes, 1);
  return packet;
}

// From where a decoder must have been running to give this position, and how far it may then go.
std::pair<std::int64_t, std::int64_t> cell_around(const AudioIndex& index, std::int64_t position) {
  if (index.restart != Restart::kOnGrid)
    return {index.restart == Restart::kAnywhere ? position : 0, INT64_MAX};
  const std::int64_t first_size = std::int64_t{kFirstCellSeconds} * index.rate;
  const std::int64_t size = std::int64_t{kCellSeconds} * index.rate;
  if (position < first_size) return {0, first_size};
  const std::int64_t start = position - (position - first_size) % size;
  return {start, start + size};
}

}  // namespace

Trim Trim::parse(ByteView side_data) {
  if (side_data.size() < kTrimSideDataBytes) return {};
  const auto count = [&](int offset) -> std::uint32_t {
    return std::max<std::int32_t>(AV_RL32(&side_data[offset]), 0);
  };
  return {count(0), count(4)};
}

AudioDecoder::AudioDecoder(const AudioCodecSetup& setup, const std::string& name) {
  const LogCapture log;
  const AVCodec& codec = find_audio_codec(static_cast<AVCodecID>(setup.codec_id), name);
  context_.reset(allocated(avcodec_alloc_context3(&codec)));
  AVCodecContext& context = *context_;
  context.codec_tag = setup.codec_tag;
  context.sample_rate = setup.rate;
  context.ch_layout.nb_channels = setup.channels;
  if (setup.channel_mask != 0) av_channel_layout_from_mask(&context.ch_layout, setup.channel_mask);
  context.block_align = setup.block_align;
  context.bits_per_coded_sample = setup.bits_per_coded_sample;
  context.bit_rate = setup.bit_rate;
  set_extradata(context, setup.extradata);
  context.thread_count = 1;
  context.flags2 |= AV_CODEC_FLAG2_SKIP_MANUAL;
  // Others would conceal what fails their checksums. MPEG audio is left alone: sound files have wrong ones.
  for (const AVCodecID checked :
       {AV_CODEC_ID_FLAC, AV_CODEC_ID_AC3, AV_CODEC_ID_EAC3, AV_CODEC_ID_WAVPACK, AV_CODEC_ID_TTA}) {
    if (codec.id == checked) context.err_recognition = AV_EF_CRCCHECK | AV_EF_EXPLODE;
  }
  if (const int status = avcodec_open2(&context, &codec, nullptr); status < 0) {
    throw DataError(name,
                    fmt::format("the {} decoder refuses its header ({})", codec.name, log.cause_of(status)));
  }
}

bool AudioDecoder::decode(ByteView bytes, std::span<const SideData* const> side_data, Trim trim) {
  frame_count_ = 0;
  if (bytes.empty()) return true;  // It would be taken for the end of the stream.
  const LogCapture log;
  av_packet_unref(packet_.get());
  for (const SideData* data : side_data) {
    const auto type = static_cast<AVPacketSideDataType>(data->type);
    std::copy(data->bytes.begin(), data->bytes.end(),
              allocated(av_packet_new_side_data(packet_.get(), type, data->bytes.size())));
  }
  if (trim.any()) {
    std::uint8_t* data =
        allocated(av_packet_new_side_data(packet_.get(), AV_PKT_DATA_SKIP_SAMPLES, kTrimSideDataBytes));
    AV_WL32(data, trim.front);
    AV_WL32(data + 4, trim.back);
  }
  // FFmpeg makes a padded copy of a packet that owns no buffer.
  packet_->data = const_cast<std::uint8_t*>(bytes.data());
  packet_->size = static_cast<int>(bytes.size());
  const int sent = avcodec_send_packet(context_.get(), packet_.get());
  const int status = std::min(sent, collect_frames());
  if (status == AVERROR(ENOMEM) && log.first_error().empty()) throw std::bad_alloc();
  if (status < 0) complaint_ = log.cause_of(status);
  return status >= 0;
}

void AudioDecoder::drain() {
  const LogCapture quiet;
  avcodec_send_packet(context_.get(), nullptr);
  collect_frames();
}

int AudioDecoder::collect_frames() {
  int worst = 0;
  for (std::size_t turn = 0; turn < kMaxFramesPerPacket; ++turn) {
    if (frame_count_ == frames_.size()) frames_.push_back(make_frame());
    AVFrame& frame = *frames_[frame_count_];
    const int status = avcodec_receive_frame(context_.get(), &frame);
    if (status == AVERROR(EAGAIN) || status == AVERROR_EOF) return worst;
    // MPEG audio labels the first frame at a new rate with the old one.
    if (status >= 0 && is_mpeg_audio(context_->codec_id)) frame.sample_rate = context_->sample_rate;
    const int channels = frame.ch_layout.nb_channels;
    const bool sound = status >= 0 && frame.decode_error_flags == 0 && frame.sample_rate > 0 &&
                       frame.sample_rate <= kMaxSampleRate && channels > 0 && channels <= kMaxChannels;
    if (sound) ++frame_count_;
    if (!sound) worst = status < 0 ? status : AVERROR_INVALIDDATA;
  }
  return AVERROR_INVALIDDATA;
}

std::int64_t AudioDecoder::sample_count() const {
  std::int64_t count = 0;
  for (const OwnedFrame& frame : frames()) count += frame->nb_samples;
  return count;
}

Trim AudioDecoder::trim() const {
  if (frames().empty()) return {};
  const AVFrameSideData* data = av_frame_get_side_data(frames_[0].get(), AV_FRAME_DATA_SKIP_SAMPLES);
  return data == nullptr ? Trim{} : Trim::parse({data->data, data->size});
}

void plan_restarts(AudioIndex& index) {
  const auto plan = [&](Restart restart, int lead_in) {
    index.restart = restart;
    index.lead_in = lead_in;
  };
  const auto id = static_cast<AVCodecID>(index.codec.codec_id);
  switch (id) {
    case AV_CODEC_ID_FLAC:
    case AV_CODEC_ID_ALAC:
    case AV_CODEC_ID_WAVPACK:
    case AV_CODEC_ID_PCM_BLURAY:
    case AV_CODEC_ID_ADPCM_MS:
    case AV_CODEC_ID_ADPCM_IMA_WAV:
      return plan(Restart::kAnywhere, 0);
    case AV_CODEC_ID_VORBIS:  // A block overlaps the one before.
      return plan(Restart::kAnywhere, 1);
    case AV_CODEC_ID_MP1:
    case AV_CODEC_ID_MP2:
    case AV_CODEC_ID_MP3:  // The filter bank holds one granule, which overlaps another.
      return plan(Restart::kAnywhere, 1152);
    case AV_CODEC_ID_AC3:
    case AV_CODEC_ID_EAC3:
      return plan(Restart::kOnGrid, 1536);
    case AV_CODEC_ID_AAC: {
      // Longer frames are HE-AAC's, which repeats the header of its high bands only about twice a second.
      const int first = static_cast<int>(std::upper_bound(index.positions.begin(), index.positions.end(), 0) -
                                         index.positions.begin());
      return plan(Restart::kOnGrid, index.positions[first] > 1024 ? index.rate : 2048);
    }
    case AV_CODEC_ID_DTS:
    case AV_CODEC_ID_OPUS:  // Opus's prediction halves an error every 20 ms, and floats have 24 bits.
      return plan(Restart::kOnGrid, index.rate / 2);
    default:
      return plan(is_pcm(id) ? Restart::kAnywhere : Restart::kNever, 0);
  }
}

AudioTrack::AudioTrack(const std::shared_ptr<ByteSource>& source, const AudioIndex& index)
    : name_(source->name()), index_(index), packets_(make_packet_reader(source, index)) {}

void AudioTrack::read(const AudioRun& run, std::int64_t from, std::int64_t to, const Sink& sink) {
  from += run.position;
  to += run.position;
  const int last_wanted = packet_at(index_, to - 1);
  while (from < to) {
    const auto [cell_start, cell_end] = cell_around(index_, from);
    const std::int64_t end = std::min(to, cell_end);
    const int first = packet_at(index_, cell_start);
    const int start = cell_start == 0 ? 0 : lead_in_for(index_, first);
    // A decoder that is part of the way through this cell goes on.
    if (!decoder_ || start != started_at_ || position_ > from) restart_at(start);

    while (from < end) {
      const int packet = next_packet_;
      if (packet == index_.packet_count()) fail_at(run, packet - 1);
      const bool usable = decode_next(last_wanted, /*warming_up=*/packet < first);
      if (position_ <= from) continue;
      if (last_bad_packet_ >= lead_in_for(index_, packet)) fail_at(run, last_bad_packet_);
      if (!usable) fail_at(run, packet);
      std::int64_t frame_start = position_ - decoder_->sample_count();
      for (const OwnedFrame& frame : decoder_->frames()) {
        const std::int64_t count = std::min(end, frame_start + frame->nb_samples) - from;
        if (count > 0) {
          if (frame->sample_rate != run.rate || from < frame_start) fail_at(run, packet);
          sink(*frame, static_cast<int>(from - frame_start), static_cast<int>(count));
          from += count;
        }
        frame_start += frame->nb_samples;
      }
    }
  }
}

void add_run_ranges(const AudioIndex& index, const AudioRun& run, std::int64_t from, std::int64_t to,
                    std::vector<ByteRange>& ranges) {
  if (from >= to) return;
  const std::int64_t cell_start = cell_around(index, run.position + from).first;
  add_packet_ranges(index, cell_start == 0 ? 0 : lead_in_for(index, packet_at(index, cell_start)),
                    packet_at(index, run.position + to - 1) + 1, ranges);
}

void AudioTrack::restart_at(int packet) {
  decoder_ = std::make_unique<AudioDecoder>(index_.codec, name_);
  started_at_ = next_packet_ = packet;
  position_ = index_.positions[packet];
  last_bad_packet_ = -1;
}

// False if the decoder's frames are not what the index expects of the packet.
bool AudioTrack::decode_next(int last_wanted, bool warming_up) {
  poll_interrupt();
  const int packet = next_packet_++;
  const std::int64_t end = index_.positions[packet + 1];
  const bool has_samples = end > index_.positions[packet];
  const bool accepted = decoder_->decode(packets_->read(packet, last_wanted).bytes,
                                         side_data_for(index_, packet == started_at_ ? 0 : packet, packet));
  if (next_packet_ == index_.packet_count()) decoder_->drain();
  position_ += decoder_->sample_count();
  // In its speech mode, Opus keeps a few samples back for the next packet.
  const int slack = index_.codec.codec_id == AV_CODEC_ID_OPUS ? 119 : 0;
  const bool in_step = position_ <= end && position_ >= end - slack;
  if (index_.packets[packet].is(Packet::kDamaged) ||
      (has_samples && (!accepted || (!in_step && !warming_up)))) {
    last_bad_packet_ = packet;
    complaint_ = accepted ? "" : decoder_->complaint();
  }
  if (in_step && accepted) return true;
  position_ = end;
  if (slack > 0) decoder_ = std::make_unique<AudioDecoder>(index_.codec, name_);
  return false;
}

void AudioTrack::fail_at(const AudioRun& run, int packet) const {
  const double seconds = static_cast<double>(run.start) / index_.rate +
                         static_cast<double>(index_.positions[packet] - run.position) / run.rate;
  throw DataError(name_, fmt::format("its audio is damaged at or before {:.2f} s{}", std::max(seconds, 0.0),
                                     complaint_.empty() ? "" : " (" + complaint_ + ")"));
}

}  // namespace stoker
