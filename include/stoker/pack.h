// Packs: a dataset in large shards, with its videos in a form that is cheap to train on. See docs/packs.md.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "stoker/dataset.h"

namespace stoker {

enum class PackAs {
  kVideo,   ///< Encoded again, for cheap random access.
  kFrames,  ///< A JPEG for each frame.
  kCopy,    ///< The original bytes.
};

/// How a pack stores pictures. All its versions have the same.
struct PackSettings {
  PackAs as = PackAs::kVideo;
  /// Pictures whose shorter side is longer are scaled down to this.
  std::optional<int> short_side;
  /// With kVideo, every `stride`-th frame forms a stream of its own.
  int stride = 1;
  /// The least mean PSNR of each video against its scaled original, in dB. No frame is over 2 dB below it.
  double quality = 39;
  bool operator==(const PackSettings&) const = default;
};

/// What encoding has lost: PSNR over all the Y, U and V samples of a frame, in dB, and at most 100.
struct Fidelity {
  std::int64_t frames = 0;  ///< That were encoded. The rest means nothing without any.
  double mean_psnr = 0;
  double worst_frame_psnr = 0;
};

/// What becomes of files that cannot be read.
enum class OnBadFile {
  kRaise,  ///< The others are packed, but no version appears.
  kSkip,   ///< Their rows are left out.
  kKeep,   ///< They are stored as they are, so that a loader meets the same errors as in the source.
};

/// What an append does with a row that names the same files as a packed one, but has other cells. It may be a
/// correction, which a pack cannot take, or a row of its own, such as another window.
enum class OnChangedRow { kRaise, kAdd, kSkip };

struct PackProgress {
  std::int64_t files = 0;
  double files_done = 0;  ///< A long video counts in parts.
  std::int64_t files_failed = 0;
};

/// How one process writes shards.
struct ShardOptions {
  std::shared_ptr<const Storage> storage;  ///< The destination's. By default, the source's.
  std::optional<int> threads;              ///< By default, one for each core.
  std::uint64_t shard_bytes = std::uint64_t{512} << 20;
  /// Also ends shards by the clock, so that a kill loses little: at first after seconds, later after minutes.
  bool saves_early = true;
  /// Called on the calling thread, some ten times a second. What it throws stops the work.
  std::function<void(const PackProgress&)> progress;
};

struct PackOptions {
  /// As in PackSettings. With `append`, what is left out is the pack's.
  std::optional<PackAs> as;
  std::optional<int> short_side;
  std::optional<int> stride;
  std::optional<double> quality;

  /// Adds the source's new rows to a pack that is there.
  bool append = false;
  /// The columns of text that name files to pack. By default they are detected.
  std::optional<std::vector<std::string>> media;
  OnBadFile on_error = OnBadFile::kRaise;
  OnChangedRow on_changed = OnChangedRow::kRaise;
  /// No version appears if more than this share of the files, and more than ten, are bad.
  double max_errors = 0.05;
  ShardOptions shards;
};

struct PackResult {
  std::int64_t version = 0;
  std::int64_t rows = 0;             ///< In that version.
  std::int64_t rows_added = 0;       ///< These three are the source's rows.
  std::int64_t rows_known = 0;       ///< The pack had them already.
  std::int64_t rows_skipped = 0;     ///< They name bad files.
  std::int64_t rows_changed = 0;     ///< See OnChangedRow. They also count as added or known.
  std::int64_t rows_relabelled = 0;  ///< Their `label` became the one that their class has in the pack.
  std::int64_t files_renamed = 0;    ///< The pack has another file of the same name.
  std::int64_t files_repeated = 0;   ///< Added, though the pack has the same bytes by another name.
  std::int64_t files_gone = 0;  ///< No longer in the source, and taken to be the packed files of those names.

  // The rest is of all the source's files that are in the pack, whenever they were packed.
  std::int64_t files = 0;
  std::int64_t files_scaled = 0;
  std::int64_t images_unscaled = 0;  ///< Larger than `short_side`, but no JPEGs.
  std::int64_t files_truncated = 0;  ///< Videos and sounds that break off, and are packed as far as they go.
  std::uint64_t source_bytes = 0;
  std::uint64_t packed_bytes = 0;
  Fidelity fidelity;
  double worst_file_psnr = 0;  ///< The least of their means.
};

/// One file to pack: item `item` of a cell of the source.
struct PackTask {
  std::int64_t number = 0;
  std::int64_t column = 0;  ///< Among the source's.
  std::int64_t row = 0;
  std::int64_t item = 0;
  std::int64_t expected = 0;  ///< What its column was found to hold.
};

/// Packing in steps, so that other machines can do the work between them. For one thread at a time.
class Packing {
 public:
  /// Finds out what is to be done, and writes nothing. Throws std::invalid_argument for wrong options, and
  /// Error if `dest` is not to be written to.
  Packing(Dataset source, const std::string& dest, PackOptions options);
  Packing(Packing&&) noexcept;
  Packing& operator=(Packing&&) noexcept;
  ~Packing();

  /// As an absolute path or a URL.
  const std::string& dest() const;
  const PackSettings& settings() const;
  /// What will encode, for people. Empty if nothing will.
  const std::string& encoder() const;
  const std::vector<std::string>& media_columns() const;
  /// The files that are in no shard yet, in the order of their rows.
  std::span<const PackTask> tasks() const;
  /// About how large those are, from a sample.
  std::uint64_t estimate_bytes() const;

  /// Marks `dest` as a pack with these settings. It comes before any of what follows.
  void begin();
  /// Does all the tasks here.
  void write_shards();
  /// Takes note of what stoker::write_shards() returned, wherever it ran. Throws Error if a file that opens
  /// here did not open there, since that is no fault of the file's.
  void record(std::string_view receipt);
  /// Makes a version of the new rows, if there are any. Throws DataError if the bad files forbid it.
  PackResult commit();

  /// The bad files, each with its first row.
  std::vector<DataError> errors() const;
  /// Whether they are more than `max_errors` allows, so that further work is in vain.
  bool has_too_many_errors() const;

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

/// Packs some of a Packing's tasks, and returns a receipt. `source` may be a part of the Packing's, if the
/// tasks' rows and columns are changed to fit. The same call may run again, or twice at once: it takes over
/// the shards that the other has finished.
std::string write_shards(const Dataset& source, std::span<const PackTask> tasks, const std::string& dest,
                         OnBadFile on_error, const ShardOptions& options = {});

/// The number of a pack's newest version, or 0. It reads no rows.
std::int64_t latest_pack_version(const std::string& pack, const Storage& storage);

/// All the steps, here.
PackResult pack(Dataset source, const std::string& dest, PackOptions options = {});

}  // namespace stoker
