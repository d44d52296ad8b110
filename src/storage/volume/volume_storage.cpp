// volume:// URLs: the path of a volume file, and then a name within the volume.
#include <fmt/core.h>
#include <sys/stat.h>

#include <bit>
#include <cstring>
#include <map>

#include "base/meter.h"
#include "stoker/interrupt.h"
#include "storage/backends.h"
#include "storage/catalog.h"
#include "storage/local_file.h"
#include "storage/volume/names.h"
#include "storage/volume/parts.h"

namespace stoker {
namespace volume {
namespace {

constexpr std::size_t kNamesPerListing = 256;
constexpr std::size_t kFoldersPerListing = 32;
constexpr double kCleanUpSeconds = 2;

struct Place {
  std::shared_ptr<const Volume> volume;
  std::string name;  // Empty for the top.
  bool names_folder = false;

  std::string folder() const { return name.empty() ? name : name + "/"; }
  Volume::Failures none_absent() const { return Volume::Failures(volume->spec().width()); }
};

// It holds no descriptor and no connection, only where the bytes lie.
class VolumeSource final : public ByteSource {
 public:
  VolumeSource(Place place, std::string url, State state)
      : place_(std::move(place)), url_(std::move(url)), state_(std::move(state)) {
    if (state_.has_parts()) file_ = std::make_shared<Striping>(place_.volume->spec(), place_.name, state_);
  }

  const std::string& name() const override { return url_; }
  std::uint64_t size() const override { return state_.size; }
  bool has_latency() const override { return true; }

  Identity identity() const override {
    return {fmt::format("volume://{}/{}", place_.volume->spec().id, place_.name), state_.id.text()};
  }

  std::size_t read_at(std::uint64_t offset, std::span<std::byte> out) const override {
    const Read read{offset, within(size(), offset, out)};
    read_many({&read, 1});
    return read.out.size();
  }

  void read_many(std::span<const Read> reads) const override {
    const std::vector<Read> inside = within(size(), reads);
    if (!file_) {
      for (const auto& [offset, out] : inside) std::memcpy(out.data(), &state_.content[offset], out.size());
      return;
    }
    const ActivityScope scope(Activity::kStorage);
    const Volume& volume = *place_.volume;
    const std::optional<Volume::Failures> failures = read_file(volume, file_, inside);
    if (!failures) return;
    const Lookup now = look_up(volume, {&place_.name, 1}, Asking::kEnough, place_.none_absent())[0];
    if (now.latest().generation > state_.generation && now.latest().id != state_.id) fail_as_changed(url_);
    volume.fail(place_.name, "read", volume.spec().data(), *failures);
  }

 private:
  Place place_;
  std::string url_;
  State state_;
  std::shared_ptr<const Striping> file_;
};

// The parts go out a stripe at a time, under a name that nothing refers to until the commit.
class VolumeSink final : public ByteSink {
 public:
  VolumeSink(Place place, WriteOptions options)
      : place_(std::move(place)),
        volume_(*place_.volume),
        options_(std::move(options)),
        stripe_bytes_(std::size_t{volume_.spec().chunk_bytes} * volume_.spec().data()),
        writer_(std::make_unique<ChunkWriter>(volume_)) {
    state_.exists = true;
    state_.id = WriteId::fresh();
    state_.change = state_.id.random;
  }
  ~VolumeSink() override {
    if (witness_.forked()) {
      std::ignore = writer_.release();  // Its locks may be held by threads that are gone.
    } else if (state_.has_parts() && !may_be_in_use_) {
      take_back();
    }
  }
  VolumeSink(const VolumeSink&) = delete;
  VolumeSink& operator=(const VolumeSink&) = delete;

  void write(std::span<const std::byte> bytes) override {
    while (!bytes.empty()) {
      const auto taken = bytes.first(std::min(bytes.size(), stripe_bytes_ - held_.size()));
      bytes = bytes.subspan(taken.size());
      if (taken.size() == stripe_bytes_) {
        send(taken);
        continue;
      }
      if (const std::size_t size = held_.size() + taken.size(); size > held_.capacity())
        held_.reserve(std::min<std::uint64_t>(stripe_bytes_, std::max(2 * size, options_.size_hint)));
      held_.insert(held_.end(), taken.begin(), taken.end());
      if (held_.size() < stripe_bytes_) continue;
      send(held_);
      held_.clear();
    }
  }

  std::string commit() override {
    if (!state_.has_parts() && held_.size() <= kMaxInlineBytes) {
      state_.size = held_.size();
      for (const std::byte byte : held_) state_.content += static_cast<char>(byte);
    } else {
      if (!held_.empty()) send(std::exchange(held_, {}));
      writer_->drain();
      for (int node = 0; node < volume_.spec().width(); ++node) writer_->sync(striping(), node);
      writer_->drain();
    }
    publish();
    return state_.id.text();
  }

 private:
  Striping striping() const { return {volume_.spec(), place_.name, state_}; }

  void send(std::span<const std::byte> bytes) {
    const std::uint64_t stripe = state_.size / stripe_bytes_;
    state_.chunk_bytes = volume_.spec().chunk_bytes;
    state_.size += bytes.size();
    writer_->write_stripe(striping(), stripe, bytes);
    if (const int quorum = volume_.spec().write_quorum(); std::popcount(writer_->sound_nodes()) < quorum)
      volume_.fail(place_.name, "written", quorum, writer_->failures());
  }

  void publish() {
    const std::string url = volume_.url_of(place_.name);
    const auto is_fenced = [&](const State& latest) { return state_.id.began <= latest.fence; };
    bool was_fenced = false;
    Change change(volume_, place_.name, writer_->failures());
    Change::Outcome outcome{};
    try {
      outcome = change.make("written", [&](const State& latest, bool) -> std::optional<State> {
        was_fenced = state_.has_parts() && is_fenced(latest);
        const std::string version = latest.exists ? latest.id.text() : "";
        if (was_fenced || options_.if_version.value_or(version) != version) return std::nullopt;
        return state_;
      });
    } catch (const StorageError& error) {
      may_be_in_use_ = change.is_in_doubt();
      if (!may_be_in_use_) throw;
      throw StorageError(fmt::format("{}. The file may still appear, whole", error.what()));
    } catch (...) {
      may_be_in_use_ = change.is_in_doubt();
      throw;
    }
    may_be_in_use_ = change.published().id == state_.id;
    if (outcome == Change::Outcome::kOvertaken && options_.if_version && !may_be_in_use_)
      throw StorageError(url + ": has changed so often since, that it is not known whether it was written");
    if (outcome != Change::Outcome::kDeclined) return;
    if (!was_fenced) fail_as_conflict(url, options_);
    throw StorageError(
        url +
        ": was not written, because `stoker volume gc` took the write for abandoned and removed its "
        "parts; give gc a longer --older-than");
  }

  // This is tried even after an interrupt, but not for long. What stays is garbage.
  void take_back() noexcept {
    try {
      double end = steady_seconds() + kCleanUpSeconds;
      const InterruptScope briefly([&] {
        if (steady_seconds() > end) throw TimeoutError("out of time");
      });
      try {
        writer_->drain();  // A chunk that came later would stay.
      } catch (const TimeoutError&) {
        end += kCleanUpSeconds;
      }
      writer_.reset();
      remove_parts(volume_, striping(), volume_.spec().all());
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
    }
  }

  Place place_;
  const Volume& volume_;
  WriteOptions options_;
  std::size_t stripe_bytes_;
  ForkWitness witness_;
  std::unique_ptr<ChunkWriter> writer_;
  State state_;
  std::vector<std::byte> held_;
  bool may_be_in_use_ = false;
};

FileFacts facts_of(const State& state) {
  return {state.size, state.id.text(), static_cast<std::int64_t>(state.id.began / 1'000'000)};
}

// The files among `names`, named from below `folder`.
std::vector<FolderPage::File> files_among(const Place& place, const std::string& folder,
                                          std::span<const std::string> names) {
  const Volume& volume = *place.volume;
  const std::vector<Lookup> lookups = look_up(volume, names, Asking::kEnough, place.none_absent());
  std::vector<FolderPage::File> files;
  for (std::size_t i = 0; i < names.size(); ++i) {
    if (!lookups[i].is_certain(volume.spec()))
      volume.fail(names[i], "listed", volume.spec().read_quorum(), lookups[i].failures);
    if (const State& state = lookups[i].latest(); state.exists)
      files.push_back({names[i].substr(folder.size()), facts_of(state)});
  }
  return files;
}

// As in a bucket, a folder is there for as long as a file is in it.
bool holds_a_file(const Place& place, const std::string& folder) {
  bool found = false;
  walk_records(*place.volume, folder, Asking::kEnough, place.none_absent(),
               [&](std::span<const std::string> names) {
                 found = !files_among(place, folder, names).empty();
                 return !found;
               });
  return found;
}

// The records from number `first` on, of which the folders' come last.
FolderPage page_of(const Place& place, const std::shared_ptr<const Listing>& listing, std::size_t first) {
  const std::string folder = place.folder();
  const auto& [names, folders] = *listing;
  FolderPage page;
  std::size_t end = first;
  if (first < names.size()) {
    end = std::min(first + kNamesPerListing, names.size());
    page.files = files_among(place, folder, std::span(names).subspan(first, end - first));
  }
  for (; end >= names.size() && end < std::min(first + kFoldersPerListing, names.size() + folders.size());
       ++end) {
    if (const std::string& below = folders[end - names.size()]; holds_a_file(place, below))
      page.folders.push_back(below.substr(folder.size(), below.size() - folder.size() - 1));
  }
  if (end < names.size() + folders.size()) page.next = [=] { return page_of(place, listing, end); };
  return page;
}

class VolumeStorage final : public Storage, public Catalog {
 public:
  explicit VolumeStorage(StorageOptions options) : options_(std::move(options)) {}

  std::shared_ptr<ByteSource> open(const std::string& location) const override {
    Place place = find(location);
    if (place.names_folder) throw DataError(location, "is a folder, not a file");
    State state = state_of(*place.volume, place.name);
    if (!state.exists) throw DataError(location, "no such file");
    return std::make_shared<VolumeSource>(std::move(place), location, std::move(state));
  }

  std::optional<std::vector<Entry>> list(const std::string& location) const override {
    std::vector<Entry> entries;
    for (FolderPage page = first_page(location);; page = page.next()) {
      for (FolderPage::File& file : page.files) entries.push_back({std::move(file.name)});
      for (std::string& name : page.folders) entries.push_back({std::move(name), true});
      if (!page.next) break;
    }
    return entries.empty() && !find(location).name.empty() ? std::nullopt : std::optional(std::move(entries));
  }

  FolderPage first_page(const std::string& location) const override {
    const Place place = find(location);
    const std::string folder = place.folder();
    return page_of(place,
                   std::make_shared<Listing>(
                       list_records(*place.volume, {&folder, 1}, Asking::kEnough, place.none_absent())),
                   0);
  }

  std::optional<FileFacts> find_file(const std::string& location) const override {
    const Place place = find_any(location);
    if (place.names_folder || !flaw_of_name(place.name).empty()) return std::nullopt;
    const State state = state_of(*place.volume, place.name);
    return state.exists ? std::optional(facts_of(state)) : std::nullopt;
  }

  bool has_folder(const std::string& location) const override {
    const Place place = find_any(location);
    return place.name.empty() || (flaw_of_name(place.name).empty() && holds_a_file(place, place.folder()));
  }

  bool walk(const std::string& location, const Visit& visit) const override {
    const Place place = find(location);
    bool found = place.name.empty();
    walk_records(*place.volume, place.folder(), Asking::kEnough, place.none_absent(),
                 [&](std::span<const std::string> names) {
                   std::vector<Object> files;
                   for (auto& [name, facts] : files_among(place, place.folder(), names))
                     files.push_back({std::move(name), facts->size, std::move(facts->version)});
                   if (!files.empty()) visit(files);
                   found = found || !files.empty();
                   return true;
                 });
    return found;
  }

  std::unique_ptr<ByteSink> create(const std::string& location, const WriteOptions& options) const override {
    return std::make_unique<VolumeSink>(file_to_change(location), options);
  }

  void remove(const std::string& location) const override {
    const Place place = file_to_change(location);
    Change(*place.volume, place.name, place.none_absent())
        .make("removed", [change = random_word()](const State& latest, bool is_unsettled) {
          return latest.exists || is_unsettled ? std::optional(State{.change = change}) : std::nullopt;
        });
  }

 private:
  struct Known {
    std::mutex mutex;
    // By path, with the version of the file that was read.
    std::map<std::string, std::pair<std::string, std::shared_ptr<const Volume>>> volumes;
  };

  Place file_to_change(const std::string& location) const {
    try {
      Place place = find(location);
      if (place.names_folder) throw StorageError(fmt::format("'{}' is no name for a file", location));
      return place;
    } catch (const DataError& error) {
      throw StorageError(error.what());
    }
  }

  Place find(const std::string& location) const {
    Place place = find_any(location);
    if (const std::string flaw = place.name.empty() ? "" : flaw_of_name(place.name); !flaw.empty())
      throw DataError(location, flaw);
    return place;
  }

  // Even if no file can have the name.
  Place find_any(const std::string& location) const {
    const std::string path = location.substr(location.find("://") + 3);
    if (const std::size_t nul = location.find('\0'); nul != location.npos)
      throw DataError(location.substr(0, nul), "the name holds a NUL byte");
    if (!path.starts_with('/')) {
      throw DataError(location,
                      "needs the whole path of the volume file, as in volume:///data/volume.json/NAME");
    }
    for (std::size_t end = 0; end < path.size();) {
      end = std::min(path.find('/', end + 1), path.size());
      const std::string file = path.substr(0, end);
      struct stat status {};
      if (::stat(file.c_str(), &status) != 0) {
        throw DataError(location, fmt::format("names no volume file: {}: {}", file,
                                              std::generic_category().message(errno)));
      }
      if (S_ISDIR(status.st_mode)) continue;
      Place place{volume_at(file, version_of(status))};
      while (end < path.size()) {
        const std::string part = path.substr(end + 1, path.find('/', end + 1) - end - 1);
        end += part.size() + 1;
        if (!part.empty() && part != ".") place.name = place.folder() + part;
      }
      place.names_folder = place.name.empty() || path.ends_with('/') || path.ends_with("/.");
      return place;
    }
    throw DataError(location, "names a folder, and no volume file in it");
  }

  // The file is read again when it has changed, as it does when a node is replaced.
  std::shared_ptr<const Volume> volume_at(const std::string& path, const std::string& version) const {
    Known& known = known_.get();
    std::unique_lock lock(known.mutex);
    if (const auto found = known.volumes.find(path);
        found != known.volumes.end() && found->second.first == version) {
      return found->second.second;
    }
    lock.unlock();
    std::pair entry(version, Volume::open(path, options_));
    std::shared_ptr<const Volume> volume = entry.second;
    lock.lock();
    known.volumes[path].swap(entry);
    lock.unlock();
    return volume;
  }

  StorageOptions options_;
  PerProcess<Known> known_;
};

}  // namespace
}  // namespace volume

std::shared_ptr<const Storage> volume_storage(StorageOptions options) {
  return std::make_shared<volume::VolumeStorage>(std::move(options));
}

}  // namespace stoker
