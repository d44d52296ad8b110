#include "dataset/media_names.h"

#include <initializer_list>
#include <string>
#include <unordered_map>

#include "base/text.h"
#include "storage/location.h"

namespace stoker {
namespace {

using Kinds = std::unordered_map<std::string_view, MediaKind>;

const Kinds* make_kinds() {
  auto* kinds = new Kinds;
  const auto add = [&](MediaKind kind, std::initializer_list<std::string_view> extensions) {
    for (const std::string_view extension : extensions) kinds->emplace(extension, kind);
  };
  add(MediaKind::kVideo,
      {"264", "265", "3g2",  "3gp", "asf", "avi",   "divx", "dv",  "f4v", "flv",  "h264", "h265", "hevc",
       "ivf", "m2t", "m2ts", "m2v", "m4v", "mjpeg", "mjpg", "mkv", "mov", "mp4",  "mpeg", "mpg",  "mts",
       "mxf", "nut", "obu",  "ogv", "qt",  "rm",    "rmvb", "ts",  "vob", "webm", "wmv",  "y4m"});
  add(MediaKind::kGif, {"gif"});
  add(MediaKind::kImage, {"avif", "bmp", "jfif", "jpeg", "jpg", "pgm", "png", "ppm", "tif", "tiff", "webp"});
  add(MediaKind::kAudio, {"aac", "aiff", "flac", "m4a", "mp3", "ogg", "opus", "wav", "wma"});
  add(MediaKind::kTensor, {"npy", "npz", "safetensors"});
  return kinds;
}

}  // namespace

std::string_view extension_of(std::string_view path) {
  const auto mark = std::find_if(path.rbegin(), path.rend(), [](char c) { return c == '.' || c == '/'; });
  return mark == path.rend() || *mark == '/' ? std::string_view() : path.substr(path.rend() - mark);
}

MediaKind media_kind_of(std::string_view path) {
  // Never destroyed, since a daemon thread may be here while the process exits.
  static const Kinds& kinds = *make_kinds();
  const std::string_view extension = extension_of(path);
  if (extension.empty() || extension.size() + 1 == path.size()) return MediaKind::kNone;
  // "29.264" is a number.
  if (is_digit(extension.back()) && path.find_first_not_of("0123456789.,+-") == std::string_view::npos) {
    return MediaKind::kNone;
  }
  const auto found = kinds.find(ascii_lower(extension));
  return found == kinds.end() ? MediaKind::kNone : found->second;
}

std::string_view shard_format_of(std::string_view path) {
  const std::string_view extension = extension_of(path);
  if (is_one_of(extension, {"gz", "bz2", "xz", "zst"}))
    return is_one_of(extension_of(path.substr(0, path.rfind('.'))), {"tar"}) ? "tar" : "";
  if (is_one_of(extension, {"tar", "tgz"})) return "tar";
  if (is_one_of(extension, {"parquet", "parq", "pq"})) return "parquet";
  return is_one_of(extension, {"arrow", "arrows", "feather"}) ? "arrow" : "";
}

bool is_hidden(std::string_view name) {
  return name.starts_with('.') || is_one_of(name, {"__macosx", "@eadir", "#recycle", "$recycle.bin",
                                                   "lost+found", "system volume information"});
}

bool names_split(std::string_view name) {
  return is_one_of(name,
                   {"train", "training", "val", "valid", "validation", "dev", "eval", "test", "testing"});
}

}  // namespace stoker
