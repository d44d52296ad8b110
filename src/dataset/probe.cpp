#include <algorithm>
#include <limits>
#include <stdexcept>
#include <unordered_map>

#include "base/parallel.h"
#include "base/threads.h"
#include "dataset/manifests/text_cells.h"
#include "dataset/media_names.h"
#include "dataset/media_path.h"
#include "dataset/remote_media.h"
#include "dataset/rows.h"
#include "media/audio.h"
#include "media/diagnosis.h"
#include "sample/footage.h"
#include "stoker/dataset.h"
#include "stoker/errors.h"

namespace stoker {
namespace {

struct Finding {
  std::int64_t frames = 0;
  double fps = std::numeric_limits<double>::quiet_NaN();
  double duration = std::numeric_limits<double>::quiet_NaN();
  std::int64_t height = 0;
  std::int64_t width = 0;
  std::string error;
};

struct Place {
  std::int64_t row = 0;
  std::int64_t item = 0;  // Within the row's list.
};

Finding probe_footage(const Media& media, const Storage& storage) {
  Fetcher fetcher(storage);
  const auto footage = Footage::open(media, fetcher, Fetcher::Share::kPart, FolderOptions{},
                                     [](const std::string&, const char*) {});
  const VideoInfo& info = footage->info();
  // Pictures have no rate of their own.
  if (!footage->is_timed())
    return {.frames = info.frames, .height = info.size.height, .width = info.size.width};
  return {info.frames, info.fps, info.duration, info.size.height, info.size.width};
}

Finding probe_media(const Media& media, const Storage& storage) {
  try {
    return probe_footage(media, storage);
  } catch (const DataError& error) {
    // A file that is named like a video is a bad one without pictures.
    const bool names_video = media_kind_of(path_of(media.location)) == MediaKind::kVideo;
    if (names_video || !is_audio_only(error)) throw;
  }
  return {.duration = describe(*audio_index_of(media.open(storage))).duration};
}

std::vector<Finding> survey(const Dataset& data, const Column& cells, std::vector<Place> places,
                            int threads) {
  const auto findings = std::make_shared<std::vector<Finding>>(places.size());
  for_each_in_parallel(
      findings->size(), threads, [data, cells, places = std::move(places), findings](std::size_t i) {
        try {
          (*findings)[i] = probe_media(data.media(cells, places[i].row, places[i].item), *data.storage());
        } catch (const DataError& error) {
          (*findings)[i].error = error.reason();
        }
      });
  return std::move(*findings);
}

}  // namespace

Dataset Dataset::probe(std::string_view column, std::optional<int> threads) const {
  if (threads && *threads < 1) throw std::invalid_argument("threads must be at least 1");
  const Column& cells = this->column(column);
  const Column& items = cells.items();

  // Millions of rows may be windows of a few files.
  std::vector<Place> first_places;
  std::vector<std::int64_t> file_of_item(items.size());
  std::vector<std::unordered_map<std::string_view, std::int64_t>> files(roots().size());
  std::unordered_map<std::int64_t, std::int64_t> blobs;
  for (std::int64_t row = 0; row < size(); ++row) {
    poll_at(row);
    const auto [first, end] = cells.items_of(row);
    for (std::int64_t item = first; item < end; ++item) {
      const std::int64_t next = std::ssize(first_places);
      std::int64_t& file = file_of_item[item] = next;
      if (items.type() == ColumnType::kText) {
        file = files[source_of(row)].try_emplace(items.text_at(item), next).first->second;
      } else if (items.type() == ColumnType::kBytes) {
        file = blobs.try_emplace(items.blob_indices()[item], next).first->second;
      }
      if (file == next) first_places.push_back({row, item - first});
    }
  }
  files.clear();

  const int usual_threads = std::max(usable_cores(), has_remote_media(*this, cells) ? kRemoteThreads : 1);
  const std::vector<Finding> findings =
      survey(*this, cells, std::move(first_places), threads.value_or(usual_threads));
  const auto gather = [&]<typename T>(T Finding::*member) {
    std::vector<T> values;
    values.reserve(file_of_item.size());
    for (const std::int64_t file : file_of_item) values.push_back(findings[file].*member);
    return values;
  };
  TextCells errors;
  for (std::int64_t row = 0; row < size(); ++row) {
    std::string_view error;
    for (auto [item, end] = cells.items_of(row); item < end && error.empty(); ++item)
      error = findings[file_of_item[item]].error;
    errors.add(error);
  }
  return with_columns({{"frames", cells.with_items(Column::of_ints(gather(&Finding::frames)))},
                       {"fps", cells.with_items(Column::of_floats(gather(&Finding::fps)))},
                       {"duration", cells.with_items(Column::of_floats(gather(&Finding::duration)))},
                       {"height", cells.with_items(Column::of_ints(gather(&Finding::height)))},
                       {"width", cells.with_items(Column::of_ints(gather(&Finding::width)))},
                       {"error", std::move(errors).finish()}});
}

}  // namespace stoker
