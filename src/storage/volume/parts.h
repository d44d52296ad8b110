// A file's parts: reading them around whatever is wrong, writing them, and removing them.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "storage/volume/calls.h"

namespace stoker::volume {

/// The same blocks of each of a stripe's chunks, which is all it takes to compute one from the others.
struct Row {
  std::shared_ptr<const Striping> file;
  std::uint64_t stripe = 0;
  std::uint32_t first_block = 0;
  std::uint32_t end_block = 0;
  Mask wanted = 0;  ///< Of parts.
  std::size_t tag = 0;

  // What reading adds.
  /// By part: the blocks, each followed by its checksum. They are right for all wanted parts if `is_whole`.
  std::vector<std::shared_ptr<std::byte>> frames;
  bool is_whole = false;
  Volume::Failures failures;  ///< By node.

  /// Of one part, with checksums.
  std::size_t framed_bytes() const;
};

enum class Reading {
  kQuickly,     ///< From whichever nodes make the wanted parts soonest.
  kEverything,  ///< Waits for each wanted part's own node, to learn what it holds.
};

/// Reads the rows that `next` gives until it gives none, many at once, and hands them to `use` in any order.
/// Nodes that have a failure in `absent` are not asked.
void read_rows(const Volume& volume, Reading reading, const Volume::Failures& absent,
               const std::function<std::optional<Row>()>& next, const std::function<void(Row&)>& use);

/// Fills `reads`, which lie within the file. Returns the failures if that cannot be done.
std::optional<Volume::Failures> read_file(const Volume& volume, const std::shared_ptr<const Striping>& file,
                                          std::span<const ByteSource::Read> reads);

/// Sends chunks to nodes in the background. A node that fails once is left out from then on.
class ChunkWriter {
 public:
  explicit ChunkWriter(const Volume& volume);

  /// Encodes a stripe of `file`, which is all or the rest of it. `bytes` are free again on return.
  void write_stripe(const Striping& file, std::uint64_t stripe, std::span<const std::byte> bytes);
  /// Writes one part of a whole row again.
  void rewrite(const Row& row, int part);
  /// Waits for all that was written.
  void drain();
  /// After drain(), begins to make a part durable.
  void sync(const Striping& file, int node);

  const Volume::Failures& failures() const { return failures_; }
  Mask sound_nodes() const { return present(failures_); }

 private:
  Budget::Lease wait_for_room(int node, std::size_t bytes);
  void send(const Striping& file, std::uint64_t stripe, int part, std::shared_ptr<std::byte> frames,
            Budget::Lease lease);
  void collect();

  const Volume& volume_;
  Calls calls_;
  Volume::Failures failures_;
  std::optional<Coder> coder_;
};

/// As far as `nodes` allow. What stays is garbage.
void remove_parts(const Volume& volume, const Striping& file, Mask nodes);

}  // namespace stoker::volume
