#include "stoker/scan.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <sys/stat.h>
#include <xxhash.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <cmath>
#include <cstring>
#include <mutex>
#include <numeric>
#include <stdexcept>
#include <unordered_map>
#include <utility>

#include "base/parallel.h"
#include "base/random.h"
#include "base/threads.h"
#include "dataset/media_names.h"
#include "dataset/media_path.h"
#include "dataset/remote_media.h"
#include "dataset/rows.h"
#include "media/audio.h"
#include "media/audio_index.h"
#include "media/diagnosis.h"
#include "media/tensor.h"
#include "sample/picture_watch.h"
#include "storage/location.h"

namespace stoker {
namespace {

using Kind = ScannedFile::Kind;
using Problem = ScannedFile::Problem;
using Decoded = ScannedFile::Decoded;
using Frames = std::vector<std::int64_t>;

constexpr double kBadShare = 0.9;  // Of the frames, for a black or frozen video.
constexpr std::int64_t kFewestFrozenFrames = 8;
constexpr std::int64_t kSampledImages = 2000;
constexpr float kLoudestSilence = 1e-4F;  // -80 dB.

void report_nothing(const std::string&, const char*) {}

std::uint64_t mixed(std::uint64_t hash, std::uint64_t value) { return Key(hash).with(value).bits(); }

std::uint64_t hash_range(const ByteSource& source, ByteRange range, std::uint64_t hash) {
  constexpr std::uint64_t kPieceBytes = 4 << 20;
  std::vector<std::byte> piece(std::min(range.size, kPieceBytes));
  for (std::uint64_t offset = range.offset; offset < range.end(); offset += piece.size()) {
    poll_interrupt();
    hash = XXH3_64bits_withSeed(piece.data(), source.read_at(offset, piece), hash);
  }
  return hash;
}

// A key near the middle costs one packet, and is less often a title than the first.
Frames first_glance(const Footage& footage) {
  constexpr std::int64_t kFramesApart = 4;
  const std::int64_t last = footage.info().frames - 1;
  std::int64_t first = last / 2;
  if (const auto& index = footage.index()) {
    while (first > 0 && !index->packets[index->frames[first].packet].is(Packet::kKey)) --first;
  }
  return first == last ? Frames{first} : Frames{first, std::min(first + kFramesApart, last)};
}

Frames spread(std::int64_t count, std::int64_t among) {
  Frames frames(std::min(count, among));
  for (std::int64_t i = 0; i < std::ssize(frames); ++i)
    frames[i] = (2 * i + 1) * among / (2 * std::ssize(frames));
  return frames;
}

const char* name_of(DType dtype) {
  constexpr std::array kNames{"uint8",  "float32", "float16", "bfloat16",  "bool",
                              "int64",  "float64", "int8",    "int16",     "int32",
                              "uint16", "uint32",  "uint64",  "complex64", "complex128"};
  static_assert(kNames.size() == static_cast<std::size_t>(DType::kComplex128) + 1);
  return kNames.at(static_cast<std::size_t>(dtype));
}

template <typename Bits>
bool has_nan(std::span<const std::byte> bytes, Bits infinity) {
  bool found = false;
  for (std::size_t at = 0; at < bytes.size(); at += sizeof(Bits)) {
    Bits bits = 0;
    std::memcpy(&bits, &bytes[at], sizeof bits);
    found |= (bits & std::numeric_limits<Bits>::max() >> 1) > infinity;
  }
  return found;
}

bool has_nan(std::span<const std::byte> bytes, DType dtype) {
  switch (dtype) {
    case DType::kFloat16:
      return has_nan<std::uint16_t>(bytes, 0x7c00);
    case DType::kBFloat16:
      return has_nan<std::uint16_t>(bytes, 0x7f80);
    case DType::kFloat32:
    case DType::kComplex64:
      return has_nan<std::uint32_t>(bytes, 0x7f800000);
    case DType::kFloat64:
    case DType::kComplex128:
      return has_nan<std::uint64_t>(bytes, 0x7ff0000000000000);
    default:
      return false;
  }
}

// The look at one file.
struct Inspection {
  const Storage& storage;
  bool deep = false;
  std::uint64_t image_interval = 1;

  ScannedFile file;
  MotionSignature signature{};
  std::string codec, format, reason;

  void run(const Media& media) {
    if (struct stat status{}; !media.opener && ::stat(media.location.c_str(), &status) == 0)
      file.modified = status.st_mtime;
    const MediaKind named = media_kind_of(path_of(media.location));
    if (named == MediaKind::kTensor) return inspect_tensor(*open(media));
    if (named == MediaKind::kAudio) return inspect_audio(open(media));

    Fetcher fetcher(storage);
    std::shared_ptr<const Footage> footage;
    try {
      footage = Footage::open(media, fetcher, Fetcher::Share::kPart, FolderOptions{}, report_nothing);
    } catch (const DataError& error) {
      // A file that is named like a video is a bad one without pictures.
      if (named != MediaKind::kNone) throw;
      if (is_audio_only(error)) return inspect_audio(open(media));
      if (!holds_tensors(media)) throw;
      return inspect_tensor(*open(media));
    }
    inspect_footage(*footage);
  }

  // The first problem stands: truncation, say, explains the failed read that follows.
  void note(Problem problem, std::string why) {
    if (file.problem != Problem::kNone) return;
    file.problem = problem;
    reason = std::move(why);
  }

  void note(const DataError& error) {
    const std::string& why = error.reason();
    const bool truncated =
        why.starts_with("is truncated") || why.starts_with("is a truncated") || why.ends_with("cut short");
    note(truncated                     ? Problem::kTruncated
         : file.kind == Kind::kUnknown ? Problem::kUnreadable
                                       : Problem::kDamaged,
         why);
  }

  std::shared_ptr<ByteSource> open(const Media& media) {
    std::shared_ptr<ByteSource> source = ReadAhead::if_needed(media.open(storage));
    sketch(*source);
    return source;
  }

  void sketch(const ByteSource& source) {
    constexpr std::uint64_t kBytes = 4096;
    file.bytes = static_cast<std::int64_t>(source.size());
    file.sketch =
        hash_range(source, {source.size() / 2, kBytes}, hash_range(source, {0, kBytes}, source.size()));
  }

  bool holds_tensors(const Media& media) const {
    try {
      std::vector<std::string> keys;
      find_tensor(*media.open(storage), std::nullopt, &keys);
      return true;
    } catch (const ForeignArray&) {
      return true;
    } catch (const DataError&) {
      return false;
    }
  }

  void inspect_footage(const Footage& footage) {
    const VideoInfo& info = footage.info();
    file.kind = footage.is_still() ? Kind::kImage : Kind::kVideo;
    file.frames = static_cast<std::int32_t>(info.frames);
    file.height = info.size.height;
    file.width = info.size.width;
    codec = info.codec;
    format = info.pixel_format;
    if (footage.is_still() || footage.index()) sketch(*footage.file().reopen(storage));
    if (footage.index()) inspect_index(*footage.index(), info);
    // By content, so that of two copies both are in the sample, or neither.
    if (file.problem != Problem::kNone || (footage.is_still() && file.sketch % image_interval != 0)) return;

    // A black or frozen video shows it in nearly any frames, so only those that do are decoded further.
    const auto clears_it = [&](const Frames& frames) {
      const PictureWatch seen = watch(footage, frames);
      const std::int64_t suspect = std::max(seen.black_pictures(), seen.still_pictures());
      return std::ssize(frames) < info.frames &&
             suspect < std::max<std::int64_t>(std::ssize(frames) * 3 / 4, 2);
    };
    if (!deep && !footage.is_still() &&
        (clears_it(first_glance(footage)) || clears_it(spread(8, info.frames))))
      return;

    const PictureWatch seen = watch(footage, spread(info.frames, info.frames));
    file.decoded = Decoded::kAll;
    signature = seen.signature();
    const double bad = kBadShare * static_cast<double>(info.frames);
    if (static_cast<double>(seen.black_pictures()) >= bad) {
      note(Problem::kBlack, footage.is_still() ? "is black"
                                               : fmt::format("is black in {} of its {} frames",
                                                             seen.black_pictures(), info.frames));
    } else if (static_cast<double>(seen.still_pictures()) >= bad &&
               2 * seen.repeated_pictures() >= info.frames && info.frames >= kFewestFrozenFrames) {
      note(Problem::kFrozen,
           fmt::format("shows one picture for {} of its {} frames", seen.still_pictures(), info.frames));
    }
  }

  void inspect_index(const VideoIndex& index, const VideoInfo& info) {
    const auto count = [&](Packet::Flag flag) {
      return std::count_if(index.packets.begin(), index.packets.end(),
                           [&](const Packet& packet) { return packet.is(flag); });
    };
    if (!index.untimed) {
      file.duration = static_cast<float>(info.duration);
      file.fps = static_cast<float>(info.fps);
    }
    file.gop = static_cast<float>(index.packet_count()) /
               static_cast<float>(std::max<std::int64_t>(count(Packet::kKey), 1));
    if (index.packets.back().is(Packet::kBreaksOff))
      note(Problem::kTruncated, fmt::format("is truncated: it breaks off after {} frames, at {:.2f} s",
                                            info.frames, info.duration));
    if (count(Packet::kDamaged) == 0) return;
    const auto lost = std::find_if(index.frames.begin(), index.frames.end(), [&](const Frame& frame) {
      poll_interrupt();
      return index.damage_before(frame.packet).has_value();
    });
    if (lost != index.frames.end())
      note(Problem::kDamaged, fmt::format("is damaged: frame {} of {} is the first that cannot be decoded",
                                          lost - index.frames.begin(), info.frames));
  }

  PictureWatch watch(const Footage& footage, const Frames& frames) {
    const VideoInfo& info = footage.info();
    PictureWatch seen(info.size, std::ssize(frames));
    footage.read(storage, frames, seen, report_nothing);
    file.decoded = Decoded::kPart;
    file.brightness = static_cast<float>(seen.brightness());
    file.content = mixed(seen.checksum(), info.frames);
    return seen;
  }

  void inspect_audio(const std::shared_ptr<ByteSource>& source) {
    const auto index = audio_index_of(source);
    const AudioInfo info = describe(*index);
    file.kind = Kind::kAudio;
    file.duration = static_cast<float>(info.duration);
    codec = info.codec;
    format = fmt::format("{} Hz, {} ch", info.rate, info.channels);
    if (index->truncated)
      return note(Problem::kTruncated,
                  fmt::format("is truncated: its audio breaks off at {:.2f} s", info.duration));
    if (!deep) return;

    const std::int64_t window = (std::int64_t{8} << 20) / info.channels;
    std::vector<float> samples;
    bool audible = false;
    std::uint64_t content = mixed(info.rate, info.channels);
    for (std::int64_t first = 0; first < info.samples; first += window) {
      const std::int64_t count = std::min(window, info.samples - first);
      samples.resize(count * info.channels);
      read_audio(source, *index, {info.rate, info.channels, first, count}, samples.data());
      audible = audible || std::any_of(samples.begin(), samples.end(),
                                       [](float sample) { return std::abs(sample) > kLoudestSilence; });
      if (has_nan(std::as_bytes(std::span(samples)), DType::kFloat32)) note(Problem::kNan, "holds NaN");
      content = XXH3_64bits_withSeed(samples.data(), samples.size() * sizeof(float), content);
    }
    file.content = content;
    file.decoded = Decoded::kAll;
    if (!audible) note(Problem::kSilent, "is silent from start to end");
  }

  // A field reads one array, so a file serves if any can be read: names and settings often lie beside it.
  void inspect_tensor(const ByteSource& source) {
    std::vector<std::string> keys;
    std::optional<std::string> first_refusal;
    for (std::size_t i = 0; i < std::max<std::size_t>(keys.size(), 1); ++i) {
      poll_interrupt();
      StoredTensor tensor;
      try {
        tensor = i == 0 ? find_tensor(source, std::nullopt, &keys) : find_tensor(source, keys[i]);
      } catch (const ForeignArray& error) {
        if (!first_refusal) first_refusal = error.reason();
        continue;
      }
      if (std::exchange(file.kind, Kind::kTensor) != Kind::kTensor) {
        codec = name_of(tensor.dtype);
        format = fmt::format("[{}]", fmt::join(tensor.shape, ", "));
      }
      if (!deep) return;

      std::vector<std::byte> values(std::accumulate(tensor.shape.begin(), tensor.shape.end(),
                                                    size_of(tensor.dtype), std::multiplies<>()));
      read_tensor(source, tensor, values.data());
      if (has_nan(values, tensor.dtype))
        note(Problem::kNan, keys.empty() ? "holds NaN" : fmt::format("holds NaN in the array '{}'", keys[i]));
    }
    if (first_refusal && file.kind != Kind::kTensor) return note(Problem::kUnreadable, *first_refusal);
    file.decoded = Decoded::kAll;
  }
};

// Threads add to it.
class SharedScan {
 public:
  SharedScan(std::size_t count, bool deep)
      : scan_{std::vector<ScannedFile>(count), std::vector<MotionSignature>(deep ? count : 0), {""}} {}

  void add(std::int64_t row, const Inspection& found) {
    const std::lock_guard lock(mutex_);
    ScannedFile& file = scan_.files[row] = found.file;
    file.codec = position_of(found.codec);
    file.format = position_of(found.format);
    file.reason = position_of(found.reason);
    if (!scan_.signatures.empty()) scan_.signatures[row] = found.signature;
  }

  Scan finish() { return std::move(scan_); }

 private:
  std::int32_t position_of(const std::string& text) {
    const auto [entry, is_new] = positions_.try_emplace(text, static_cast<std::int32_t>(scan_.texts.size()));
    if (is_new) scan_.texts.push_back(text);
    return entry->second;
  }

  std::mutex mutex_;
  Scan scan_;
  std::unordered_map<std::string, std::int32_t> positions_{{"", 0}};
};

const Column& column_of_files(const Dataset& data, std::string_view name) {
  const Column& cells = data.column(name);
  if (cells.is_list())
    throw std::invalid_argument(fmt::format("column '{}' must have one file a row, not lists", name));
  return cells;
}

void for_each_file(const Dataset& data, const Column& cells, const ScanOptions& options,
                   std::function<void(std::int64_t)> work) {
  if (options.threads && *options.threads < 1) throw std::invalid_argument("threads must be at least 1");
  // Threads that decode all the time wait less, and each holds a decoder.
  const int waiting = !has_remote_media(data, cells) ? 1 : options.deep ? kRemoteThreads / 4 : kRemoteThreads;
  const auto done = std::make_shared<std::atomic<std::int64_t>>(0);
  const InterruptScope scope([&] {
    if (options.progress) options.progress(*done);
  });
  for_each_in_parallel(cells.size(), options.threads.value_or(std::max(usable_cores(), waiting)),
                       [work = std::move(work), done](std::size_t row) {
                         work(static_cast<std::int64_t>(row));
                         ++*done;
                       });
}

std::uint64_t hash_item(const Column& items, std::int64_t item) {
  switch (items.type()) {
    case ColumnType::kText:
      return XXH3_64bits(items.text_at(item).data(), items.text_at(item).size());
    case ColumnType::kBytes:
      return items.blob_indices()[item];
    case ColumnType::kFloat:
      return std::bit_cast<std::uint64_t>(items.float_at(item));
    default:
      return items.int_at(item);
  }
}

}  // namespace

Scan scan_files(const Dataset& data, std::string_view column, const ScanOptions& options) {
  const Column& cells = column_of_files(data, column);
  const auto scan = std::make_shared<SharedScan>(cells.size(), options.deep);
  const std::uint64_t image_interval =
      options.deep ? 1 : std::max<std::int64_t>(cells.size() / kSampledImages, 1);
  for_each_file(data, cells, options,
                [data, cells, scan, image_interval, deep = options.deep](std::int64_t row) {
                  Inspection inspection{*data.storage(), deep, image_interval};
                  try {
                    inspection.run(data.media(cells, row).front());
                  } catch (const DataError& error) {
                    inspection.note(error);
                  }
                  scan->add(row, inspection);
                });
  return scan->finish();
}

std::vector<std::uint64_t> hash_files(const Dataset& data, std::string_view column,
                                      const ScanOptions& options) {
  const Column& cells = column_of_files(data, column);
  const auto hashes = std::make_shared<std::vector<std::uint64_t>>(cells.size());
  for_each_file(data, cells, options, [data, cells, hashes](std::int64_t row) {
    try {
      const std::shared_ptr<ByteSource> source = data.media(cells, row).front().open(*data.storage());
      (*hashes)[row] = hash_range(*source, {0, source->size()}, source->size());
    } catch (const DataError&) {
      (*hashes)[row] = 0;
    }
  });
  return std::move(*hashes);
}

std::vector<std::uint64_t> hash_cells(const Column& column) {
  std::vector<std::uint64_t> hashes(column.size());
  for (std::int64_t row = 0; row < column.size(); ++row) {
    poll_at(row);
    for (auto [item, end] = column.items_of(row); item < end; ++item)
      hashes[row] = mixed(hashes[row], hash_item(column.items(), item));
  }
  return hashes;
}

}  // namespace stoker
