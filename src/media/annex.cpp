#include "media/annex.h"

#include <algorithm>
#include <type_traits>

#include "base/record.h"
#include "media/index_format.h"

namespace stoker {
namespace {

void transfer_annex(auto& io, MaybeConst<Annex> auto& annex) {
  io.number(annex.is_file);
  texts(io, annex.video.build, annex.video.bytes, annex.audio.build, annex.audio.bytes, annex.without_audio);
  numbers(io, annex.original_size.height, annex.original_size.width);
  list(io, annex.files, [&](auto& file) {
    io.text(file.name);
    io.number(file.size);
  });
}

[[noreturn]] void fail_as_unreadable(const ByteSource& source) {
  throw DataError(source.name(),
                  "its index in the pack is damaged, or names a format that this FFmpeg lacks");
}

// A reader makes room for a packet before it reads it.
bool lies_within(const PacketTable& table, std::uint64_t size) {
  return !table.marks.empty() ||
         std::all_of(table.packets.begin(), table.packets.end(), [&](const Packet& packet) {
           return static_cast<std::uint64_t>(packet.offset + packet.size) <= size;
         });
}

}  // namespace

std::string Annex::encoded() const {
  std::string bytes;
  RecordWriter out(bytes);
  if (!is_file || !video.bytes.empty() || !audio.bytes.empty() || original_size != Size{})
    transfer_annex(out, *this);
  return bytes;
}

Annex annex_of(const ByteSource& source) {
  Annex annex;
  if (!source.has_annex()) return annex;
  const std::string bytes = source.annex();
  RecordReader in(bytes);
  transfer_annex(in, annex);
  if (!in.sound()) fail_as_unreadable(source);
  return annex;
}

// Checksums of pictures depend on the decoder, and marks on the demuxer.
Annex::StoredIndex stored_form(const VideoIndex& index) {
  const bool portable = index.trust == Trust::kContainer && index.marks.empty();
  return {portable ? "" : index_build(), write_index(index)};
}

Annex::StoredIndex stored_form(const AudioIndex& index) {
  return {index.marks.empty() ? "" : index_build(), write_index(index)};
}

template <typename Index>
std::optional<Index> stored_index_of(const ByteSource& source) {
  constexpr bool kIsAudio = std::is_same_v<Index, AudioIndex>;
  const Annex annex = annex_of(source);
  const Annex::StoredIndex& stored = kIsAudio ? annex.audio : annex.video;
  if (stored.build.empty() || stored.build == index_build()) {
    std::optional<Index> index = read_index<Index>(stored.bytes);
    if (index && lies_within(*index, source.size())) return index;
  }
  if (annex.is_file || annex.is_folder()) return std::nullopt;
  if (kIsAudio && !annex.without_audio.empty()) throw DataError(source.name(), annex.without_audio);
  fail_as_unreadable(source);
}

template std::optional<VideoIndex> stored_index_of(const ByteSource& source);
template std::optional<AudioIndex> stored_index_of(const ByteSource& source);

}  // namespace stoker
