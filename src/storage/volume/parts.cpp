#include "storage/volume/parts.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <map>
#include <tuple>

#include "base/buffer.h"
#include "base/meter.h"
#include "stoker/interrupt.h"

namespace stoker::volume {
namespace {

// Of the whole process. What reading around a node takes is apart, so that it never waits for new reads.
constexpr std::size_t kReadBytesInFlight = 28 << 20;
constexpr std::size_t kDetourBytesInFlight = 16 << 20;
constexpr std::size_t kMaxRowsInFlight = 64;
constexpr std::size_t kMinPooledBytes = 128 << 10;
constexpr std::size_t kSpareBuffers = 16;
constexpr std::uint32_t kMaxGapBlocks = 2;
constexpr std::size_t kMaxRemovalsInFlight = 256;

struct Memory {
  Budget reads;
  Budget detours;
  std::shared_ptr<BufferPool> pool = BufferPool::create(kSpareBuffers);
};

std::shared_ptr<std::byte> take_buffer(std::size_t bytes) {
  return bytes < kMinPooledBytes ? allocate_bytes(bytes) : process_wide<Memory>().pool->take(bytes);
}

std::size_t block_bytes(std::uint32_t chunk_bytes, std::uint32_t block) {
  return std::min(kBlockBytes, chunk_bytes - block * kBlockBytes);
}

void seal(const Striping& file, std::uint64_t stripe, int part, std::uint32_t block,
          std::span<std::byte> bytes) {
  const std::uint32_t checksum = file.checksum(stripe, part, block, bytes);
  std::memcpy(bytes.data() + bytes.size(), &checksum, kChecksumBytes);
}

// What one node gave for a row.
struct Answer {
  std::shared_ptr<std::byte> frames;
  std::size_t received = 0;
  std::vector<bool> sound;  // By block.
};

// A row that is being read.
class Flight {
 public:
  Flight(Row row, std::size_t number, Budget::Lease lease, const Volume::Failures& absent)
      : row_(std::move(row)),
        number_(number),
        lease_(std::move(lease)),
        parts_(file().width()),
        sound_(row_.end_block - row_.first_block) {
    row_.frames.resize(file().width());
    row_.failures = absent;
    for (int part = 0; part < file().width(); ++part) {
      if (absent[node_of(part)].empty()) unasked_ |= bit(part);
    }
  }

  Row& row() { return row_; }

  void begin(Calls& calls, Reading reading, const Calls::Health& health) {
    Mask first = row_.wanted & unasked_;
    if (const Mask good = unasked_ & ~parts_on(health.avoided);
        reading == Reading::kQuickly && std::popcount(good) >= file().data()) {
      first &= good;
    }
    for (int part = 0; part < file().width(); ++part) {
      if (has(first, part)) ask(calls, part, health.now);
    }
  }

  void take(const Calls::Done& done, bool from_bucket) {
    int part = 0;
    while (node_of(part) != done.node) ++part;
    awaited_ &= ~bit(part);
    const std::shared_ptr<Answer> answer = std::move(parts_[part].answer);
    row_.failures[done.node] = done.failure;
    if (!done.failure.empty()) return;
    if (from_bucket) count_bytes(Count::kNetworkBytes, answer->received);
    row_.frames[part] = std::move(answer->frames);
    for (std::size_t i = 0; i < sound_.size(); ++i) {
      if (answer->sound[i]) {
        sound_[i] |= bit(part);
      } else {
        row_.failures[done.node] = answer->received < row_.framed_bytes() ? "its part is missing or cut short"
                                                                          : "its part fails its checksum";
      }
    }
  }

  // Asks for more parts where that may help. True once there is nothing left to wait for.
  bool advance(Calls& calls, Reading reading, const Calls::Health& health) {
    if (reading == Reading::kEverything && awaited_ != 0) return false;
    const Mask avoided = parts_on(health.avoided);
    if (shortfall(0) == 0) return row_.is_whole = true;
    if (awaited_ == 0 && unasked_ == 0) return true;
    Mask timely = awaited_ & ~avoided;
    for (int part = 0; part < file().width(); ++part) {
      if (health.now - parts_[part].asked_at > health.patience) timely &= ~bit(part);
    }
    int needed = shortfall(timely);
    if (needed == 0 || unasked_ == 0) return false;
    if (!detour_) {
      const std::size_t bytes = row_.framed_bytes() * (file().width() - std::popcount(row_.wanted));
      detour_ = process_wide<Memory>().detours.take(bytes, kDetourBytesInFlight);
      if (!detour_) return false;
    }
    for (const Mask choice : {~avoided, avoided}) {
      for (int part = 0; part < file().width() && needed > 0; ++part) {
        if (!has(unasked_ & choice, part)) continue;
        ask(calls, part, health.now);
        count(Count::kRetries);
        if (!has(avoided, part)) --needed;
      }
    }
    return false;
  }

  // Computes the wanted blocks that did not come.
  void complete(std::optional<Coder>& coder) {
    std::vector<std::byte*> blocks(file().width());
    for (std::uint32_t i = 0; i < sound_.size(); ++i) {
      const Mask targets = row_.wanted & ~sound_[i];
      if (targets == 0) continue;
      Mask sources = sound_[i];
      while (std::popcount(sources) > file().data()) sources ^= std::bit_floor(sources);
      if (!coder || !coder->is_for(sources, targets))
        coder.emplace(file().data(), file().width(), sources, targets);
      for (int part = 0; part < file().width(); ++part) {
        if (!has(sources | targets, part)) continue;
        if (!row_.frames[part]) row_.frames[part] = take_buffer(row_.framed_bytes());
        blocks[part] = row_.frames[part].get() + i * kFrameBytes;
      }
      const std::uint32_t block = row_.first_block + i;
      const std::size_t bytes = block_bytes(file().chunk_bytes(row_.stripe), block);
      coder->apply(blocks, bytes);
      for (int part = 0; part < file().width(); ++part) {
        if (has(targets, part)) seal(file(), row_.stripe, part, block, {blocks[part], bytes});
      }
    }
  }

 private:
  struct Part {
    std::shared_ptr<Answer> answer;
    double asked_at = 0;
  };

  const Striping& file() const { return *row_.file; }
  int node_of(int part) const { return file().node_of(row_.stripe, part); }

  Mask parts_on(Mask nodes) const {
    Mask parts = 0;
    for (int part = 0; nodes != 0 && part < file().width(); ++part) {
      if (has(nodes, node_of(part))) parts |= bit(part);
    }
    return parts;
  }

  // How many more parts it takes, if the `expected` ones all come.
  int shortfall(Mask expected) const {
    int most = 0;
    for (const Mask sound : sound_) {
      if ((row_.wanted & ~(sound | expected)) != 0)
        most = std::max(most, file().data() - std::popcount(sound | expected));
    }
    return most;
  }

  void ask(Calls& calls, int part, double now) {
    const std::size_t size = row_.framed_bytes();
    const auto answer = std::make_shared<Answer>(Answer{take_buffer(size)});
    parts_[part] = {answer, now};
    unasked_ &= ~bit(part);
    awaited_ |= bit(part);
    calls.start(node_of(part), Calls::Kind::kRead, number_,
                [answer, part, size, file = row_.file, stripe = row_.stripe, first = row_.first_block,
                 end = row_.end_block](const Node& node) {
                  answer->received =
                      node.store().read_chunk({file->key(), stripe, file->offset_of(stripe)},
                                              first * kFrameBytes, {answer->frames.get(), size});
                  if (answer->received == 0) node.store_checked_now();
                  for (std::uint32_t block = first; block < end; ++block) {
                    const std::size_t start = (block - first) * kFrameBytes;
                    const std::span bytes(answer->frames.get() + start,
                                          block_bytes(file->chunk_bytes(stripe), block));
                    const bool came = start + bytes.size() + kChecksumBytes <= answer->received;
                    const std::uint32_t checksum = came ? file->checksum(stripe, part, block, bytes) : 0;
                    answer->sound.push_back(
                        came && std::memcmp(&checksum, bytes.data() + bytes.size(), kChecksumBytes) == 0);
                  }
                });
  }

  Row row_;
  std::size_t number_;
  Budget::Lease lease_;
  Budget::Lease detour_;
  std::vector<Part> parts_;
  std::vector<Mask> sound_;  // By block, the parts that have it right.
  Mask unasked_ = 0;
  Mask awaited_ = 0;
};

// The share of a read that lies in one chunk.
struct Piece {
  std::uint64_t stripe = 0;
  int part = 0;
  std::uint32_t offset = 0;
  std::span<std::byte> out;
  // What is fetched for it and its neighbours.
  std::uint32_t first_block = 0;
  std::uint32_t end_block = 0;

  auto row() const { return std::tie(stripe, first_block, end_block); }
};

// In the order of their rows.
std::vector<Piece> plan_pieces(const Striping& file, std::span<const ByteSource::Read> reads) {
  std::vector<Piece> pieces;
  for (auto [offset, out] : reads) {
    while (!out.empty()) {
      const std::uint64_t stripe = offset / file.stripe_bytes();
      const std::uint32_t chunk = file.chunk_bytes(stripe);
      const std::uint64_t within = offset % file.stripe_bytes();
      const auto start = static_cast<std::uint32_t>(within % chunk);
      const auto size = static_cast<std::uint32_t>(std::min<std::size_t>(out.size(), chunk - start));
      pieces.push_back({stripe, static_cast<int>(within / chunk), start, out.first(size), start / kBlockBytes,
                        Striping::blocks_in(start + size)});
      offset += size;
      out = out.subspan(size);
    }
  }
  std::ranges::sort(pieces, {}, [](const Piece& p) { return std::tie(p.stripe, p.part, p.offset); });
  for (auto first = pieces.begin(), last = first; first != pieces.end(); first = last) {
    std::uint32_t end = first->end_block;
    for (; last != pieces.end() && last->stripe == first->stripe && last->part == first->part &&
           last->first_block <= end + kMaxGapBlocks;
         ++last) {
      end = std::max(end, last->end_block);
    }
    for (Piece& piece : std::span(first, last)) {
      piece.first_block = first->first_block;
      piece.end_block = end;
    }
  }
  std::ranges::sort(pieces, {}, &Piece::row);
  return pieces;
}

void copy_out(const Piece& piece, const std::byte* frames) {
  std::size_t offset = piece.offset - piece.first_block * kBlockBytes;
  for (std::span<std::byte> out = piece.out; !out.empty();) {
    const std::size_t size = std::min(out.size(), kBlockBytes - offset % kBlockBytes);
    std::memcpy(out.data(), frames + offset / kBlockBytes * kFrameBytes + offset % kBlockBytes, size);
    offset += size;
    out = out.subspan(size);
  }
}

}  // namespace

std::size_t Row::framed_bytes() const {
  return Striping::framed_bytes(std::min(file->chunk_bytes(stripe), end_block * kBlockBytes) -
                                first_block * kBlockBytes);
}

void read_rows(const Volume& volume, Reading reading, const Volume::Failures& absent,
               const std::function<std::optional<Row>()>& next, const std::function<void(Row&)>& use) {
  Budget& budget = process_wide<Memory>().reads;
  std::map<std::size_t, Flight> flights;
  Calls calls(volume);
  std::optional<Coder> coder;
  const auto advance = [&](std::map<std::size_t, Flight>::iterator place, const Calls::Health& health) {
    Flight& flight = place->second;
    if (!flight.advance(calls, reading, health)) return;
    calls.abandon_tag(place->first);
    if (flight.row().is_whole) flight.complete(coder);
    use(flight.row());
    flights.erase(place);
  };

  std::size_t started = 0;
  double next_tick = 0;
  for (std::optional<Row> row = next(); row || !flights.empty();) {
    while (row && flights.size() < kMaxRowsInFlight) {
      Budget::Lease lease = budget.take(row->framed_bytes() * std::popcount(row->wanted), kReadBytesInFlight,
                                        flights.empty() ? 5 * kTickSeconds : 0);
      if (!lease) break;
      const auto place =
          flights.try_emplace(started, std::move(*row), started, std::move(lease), absent).first;
      ++started;
      const Calls::Health health = calls.health();
      place->second.begin(calls, reading, health);
      advance(place, health);
      row = next();
    }
    const std::optional<Calls::Done> done = calls.next(flights.empty() ? 0 : kTickSeconds);
    const Calls::Health health = calls.health();
    if (done) {
      const auto place = flights.find(done->tag);
      place->second.take(*done, volume.node(done->node).is_bucket());
      advance(place, health);
    }
    if (health.now < next_tick) continue;
    next_tick = health.now + kTickSeconds;
    for (auto place = flights.begin(); place != flights.end();) advance(place++, health);
  }
}

std::optional<Volume::Failures> read_file(const Volume& volume, const std::shared_ptr<const Striping>& file,
                                          std::span<const ByteSource::Read> reads) {
  const std::vector<Piece> pieces = plan_pieces(*file, reads);
  const auto pieces_of_row = [&](std::size_t first) {
    std::size_t last = first;
    while (last < pieces.size() && pieces[last].row() == pieces[first].row()) ++last;
    return std::span(pieces).subspan(first, last - first);
  };
  std::size_t planned = 0;
  std::optional<Volume::Failures> failures;
  const auto next = [&]() -> std::optional<Row> {
    if (planned == pieces.size() || failures) return std::nullopt;
    const Piece& first = pieces[planned];
    Row row{file, first.stripe, first.first_block, first.end_block, 0, planned};
    for (const Piece& piece : pieces_of_row(row.tag)) {
      row.wanted |= bit(piece.part);
      ++planned;
    }
    return row;
  };
  read_rows(volume, Reading::kQuickly, Volume::Failures(file->width()), next, [&](Row& row) {
    if (!row.is_whole) {
      failures = std::move(row.failures);
      return;
    }
    for (const Piece& piece : pieces_of_row(row.tag)) copy_out(piece, row.frames[piece.part].get());
  });
  return failures;
}

ChunkWriter::ChunkWriter(const Volume& volume)
    : volume_(volume), calls_(volume), failures_(volume.spec().width()) {}

void ChunkWriter::write_stripe(const Striping& file, std::uint64_t stripe, std::span<const std::byte> bytes) {
  const std::uint32_t chunk = file.chunk_bytes(stripe);
  const std::size_t framed = Striping::framed_bytes(chunk);
  // All writers wait for the nodes in one order, so none holds what another needs first.
  std::vector<Budget::Lease> leases(file.width());
  for (int node = 0; node < file.width(); ++node) leases[node] = wait_for_room(node, framed);

  const Mask data_parts = volume_.spec().all() >> volume_.spec().parity;
  if (!coder_) coder_.emplace(file.data(), file.width(), data_parts, volume_.spec().all() & ~data_parts);
  std::vector<std::shared_ptr<std::byte>> frames(file.width());
  for (std::shared_ptr<std::byte>& buffer : frames) buffer = take_buffer(framed);
  std::vector<std::byte*> blocks(file.width());
  // A block at a time, so that the code and the checksums find it in the CPU's cache.
  for (std::uint32_t block = 0; block < Striping::blocks_in(chunk); ++block) {
    const std::size_t size = block_bytes(chunk, block);
    for (int part = 0; part < file.width(); ++part) {
      blocks[part] = frames[part].get() + block * kFrameBytes;
      if (part >= file.data()) continue;
      const std::size_t start = std::min(bytes.size(), std::size_t{chunk} * part + block * kBlockBytes);
      const std::size_t present = std::min(size, bytes.size() - start);
      std::memcpy(blocks[part], bytes.data() + start, present);
      std::memset(blocks[part] + present, 0, size - present);
    }
    coder_->apply(blocks, size);
    for (int part = 0; part < file.width(); ++part) seal(file, stripe, part, block, {blocks[part], size});
  }
  for (int part = 0; part < file.width(); ++part)
    send(file, stripe, part, std::move(frames[part]), std::move(leases[file.node_of(stripe, part)]));
}

void ChunkWriter::rewrite(const Row& row, int part) {
  send(*row.file, row.stripe, part, row.frames[part],
       wait_for_room(row.file->node_of(row.stripe, part), row.framed_bytes()));
}

void ChunkWriter::drain() { calls_.finish(failures_); }

void ChunkWriter::sync(const Striping& file, int node) {
  if (!failures_[node].empty() || volume_.node(node).is_bucket()) return;
  calls_.start(node, Calls::Kind::kWrite, 0,
               [key = file.key()](const Node& own) { own.store_checked_now().sync_part(key); });
}

Budget::Lease ChunkWriter::wait_for_room(int node, std::size_t bytes) {
  for (collect(); failures_[node].empty(); collect()) {
    if (Budget::Lease lease = calls_.room_to_write(node, bytes)) return lease;
    failures_[node] = calls_.silence_of(node);
  }
  calls_.abandon_node(node);
  return nullptr;
}

void ChunkWriter::send(const Striping& file, std::uint64_t stripe, int part,
                       std::shared_ptr<std::byte> frames, Budget::Lease lease) {
  const int node = file.node_of(stripe, part);
  if (!failures_[node].empty()) return;
  calls_.start(
      node, Calls::Kind::kWrite, 0,
      [place = ChunkPlace{file.key(), stripe, file.offset_of(stripe)}, frames = std::move(frames),
       size = Striping::framed_bytes(file.chunk_bytes(stripe)), lease = std::move(lease)](const Node& own) {
        own.store_checked_now().write_chunk(place, {frames.get(), size});
      });
}

void ChunkWriter::collect() {
  while (const std::optional<Calls::Done> done = calls_.next(0)) {
    if (done->failure.empty()) continue;
    failures_[done->node] = done->failure;
    calls_.abandon_node(done->node);
  }
}

void remove_parts(const Volume& volume, const Striping& file, Mask nodes) {
  Calls calls(volume);
  const auto wait_until_fewer = [&](std::size_t count) {
    while (calls.pending() >= count) {
      const std::optional<Calls::Done> done = calls.next(1);
      if (!done || done->failure.empty()) continue;
      nodes &= ~bit(done->node);
      calls.abandon_node(done->node);
    }
  };
  for (std::uint64_t stripe = 0; stripe < file.stripes() && nodes != 0; ++stripe) {
    for (int node = 0; node < file.width(); ++node) {
      if (!has(nodes, node)) continue;
      const bool is_bucket = volume.node(node).is_bucket();
      calls.start(node, Calls::Kind::kWrite, 0,
                  [key = is_bucket ? chunk_key(file.key(), stripe) : file.key()](const Node& own) {
                    own.store_checked_now().remove(key);
                  });
      if (!is_bucket) nodes &= ~bit(node);
    }
    wait_until_fewer(kMaxRemovalsInFlight);
  }
  wait_until_fewer(1);
}

}  // namespace stoker::volume
