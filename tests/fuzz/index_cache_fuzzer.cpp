// Any cache record that is accepted must be safe to plan with, and must survive being written again.
#include <xxhash.h>

#include <cstdlib>
#include <numeric>
#include <string>

#include "media/frame_reader.h"
#include "media/index_format.h"
#include "media/video_info.h"

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace stoker;
  const std::string body(reinterpret_cast<const char*>(data), size);
  decode_index(body, "");

  // With a right checksum, which no fuzzer would find, the parser is reached.
  std::string record = '\0' + body;
  const std::uint64_t checksum = XXH3_64bits(record.data(), record.size());
  record.append(reinterpret_cast<const char*>(&checksum), sizeof checksum);
  const auto index = decode_index(record, "");
  if (!index) return 0;

  if (decode_index(encode_index(*index, "again"), "again") != index) std::abort();
  std::vector<std::int64_t> frames(index->frames.size());
  std::iota(frames.begin(), frames.end(), 0);
  decode_cost(*index, frames);
  for (const Frame& frame : index->frames) index->damage_before(frame.packet);
  side_data_for(*index, 0, index->packet_count() - 1);
  if (index->frame_at(describe(*index).duration) != index->frame_count() - 1) std::abort();
  return 0;
}
