#include "pack/shard_job.h"

#include <fmt/core.h>
#include <xxhash.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <map>
#include <mutex>
#include <stdexcept>
#include <utility>

#include "base/parallel.h"
#include "base/record.h"
#include "base/turns.h"
#include "dataset/blobs.h"
#include "dataset/pack_version.h"
#include "pack/destination.h"
#include "pack/member.h"
#include "pack/workshop.h"
#include "storage/location.h"

namespace stoker {
namespace {

using Clock = std::chrono::steady_clock;

// Opening a member by its location reads the whole directory.
constexpr std::size_t kMaxMembers = 16'384;
constexpr Clock::duration kShortestShard = std::chrono::seconds(5);
constexpr Clock::duration kLongestShard = std::chrono::minutes(5);

void transfer_outcomes(auto& io, auto& outcomes) {
  list(io, outcomes, [&](auto& outcome) {
    numbers(io, outcome.task, outcome.member, outcome.is_absent, outcome.is_unopened);
    texts(io, outcome.shard, outcome.path, outcome.reason);
  });
}

// Threads that are left behind by an interrupt keep it alive.
class ShardJob : public std::enable_shared_from_this<ShardJob> {
 public:
  ShardJob(Dataset source, std::span<const PackTask> tasks, std::string dest, OnBadFile on_error,
           const ShardOptions& options, std::int64_t max_failures)
      : source_(std::move(source)),
        dest_(std::move(dest)),
        storage_(options.storage ? options.storage : source_.storage()),
        settings_(settings_of_pack(dest_, *storage_)),
        keeps_bad_(on_error == OnBadFile::kKeep),
        cores_(options.threads.value_or(usable_cores())),
        shard_bytes_(options.shard_bytes),
        saves_early_(options.saves_early),
        max_failures_(max_failures) {
    for (const PackTask& task : tasks) {
      const std::array hashed{key_of(source_, task), static_cast<std::uint64_t>(task.number)};
      files_.push_back({task, XXH3_64bits(hashed.data(), sizeof hashed)});
      unsaved_hash_ += files_.back().hash;
      const PackedItems* holder = held_item_of(source_, task).holder;
      if (holder != nullptr && !is_ready_in_.contains(holder))
        is_ready_in_[holder] = settings_of_pack(holder->pack(), *holder->storage()) == settings_;
    }
  }

  std::vector<Outcome> run(const std::function<void(const PackProgress&)>& progress) {
    while (failures_ <= max_failures_) {
      take_over_shards();
      const std::vector<File*> left = undecided();
      if (left.empty()) break;
      try {
        write(left, progress);
      } catch (const WriteConflict&) {
        if (!open_if_there(*storage_, shard_location(dest_, next_name()))) throw;
      }
    }
    std::vector<Outcome> outcomes;
    for (const File& file : files_) {
      if (file.outcome) outcomes.push_back(*file.outcome);
    }
    return outcomes;
  }

 private:
  struct File {
    PackTask task;
    std::uint64_t hash = 0;
    std::optional<Outcome> outcome;
  };

  struct OpenShard {
    ShardWriter writer;
    std::vector<File*> files;
    Clock::time_point deadline;
  };

  // Lost with the round that it belongs to.
  struct Round {
    Round(std::vector<File*> left, int cores, int threads)
        : files(std::move(left)), workshop(cores, threads) {}

    const std::vector<File*> files;
    Workshop workshop;
    std::atomic<std::size_t> next = 0;
    std::atomic<double> done = 0;
    Turns turns;  // For what follows, and for the job's outcomes and name.
    std::unique_ptr<OpenShard> shard;
    bool is_over = false;
  };

  std::vector<File*> undecided() {
    std::vector<File*> left;
    for (File& file : files_) {
      if (!file.outcome) left.push_back(&file);
    }
    return left;
  }

  std::string next_name() const {
    const XXH128_hash_t hash = XXH3_128bits_withSeed(&unsaved_hash_, sizeof unsaved_hash_, names_taken_);
    return fmt::format("{:016x}{:016x}", hash.high64, hash.low64);
  }

  void note_saved(File& file, const std::string& shard, std::uint64_t member) {
    file.outcome = {file.task.number, shard, member};
    unsaved_hash_ -= file.hash;
    names_taken_ = 0;
  }

  void take_over_shards() {
    for (std::string name = next_name(); open_if_there(*storage_, shard_location(dest_, name));
         name = next_name()) {
      ++names_taken_;  // Unless it turns out to hold some of these files as they are now.
      KnownMembers members;
      try {
        members.add(KnownMembers::read(*storage_, dest_, name));
      } catch (const DataError&) {
        continue;
      }
      for (File* file : undecided()) {
        poll_interrupt();
        if (const KnownMember* member = find_in(members, file->task))
          note_saved(*file, name, member->place.number);
      }
    }
  }

  const KnownMember* find_in(const KnownMembers& members, const PackTask& task) const {
    try {
      return members.has_key(original_key_of(source_, task)) ? members.find(Original(source_, task))
                                                             : nullptr;
    } catch (const DataError&) {
      return nullptr;
    }
  }

  void write(const std::vector<File*>& left, const std::function<void(const PackProgress&)>& progress) {
    const int threads = is_far(source_, left.front()->task) ? std::max(cores_, kRemoteThreads) : cores_;
    const auto round = std::make_shared<Round>(left, cores_, threads);
    const auto attend = [self = shared_from_this(), round](std::size_t) {
      round->workshop.attend([&] { return self->pack_next(*round); });
    };
    const auto meanwhile = [&] {
      const double done = static_cast<double>(files_.size() - left.size()) + round->done;
      if (progress) progress({std::ssize(files_), done, failures_});
      const std::unique_lock turn(round->turns, std::try_to_lock);
      if (turn && round->shard && Clock::now() > round->shard->deadline)
        finish(*round, std::move(round->shard));
    };
    const auto end_round = [&] {
      const std::lock_guard turn(round->turns);
      round->is_over = true;
      if (round->shard) finish(*round, std::move(round->shard));
    };
    try {
      for_each_in_parallel(threads, threads, attend, meanwhile);
    } catch (...) {
      // What is done is saved for the next run. If that fails too, the first failure is the one to tell.
      const std::exception_ptr failure = std::current_exception();
      try {
        end_round();
      } catch (const StorageError&) {
        std::rethrow_exception(failure);
      }
      throw;
    }
    end_round();
  }

  bool pack_next(Round& round) {
    const std::size_t next = round.next++;
    if (next >= round.files.size() || failures_ > max_failures_) return false;
    File& file = *round.files[next];
    // The last tenth of a file's progress waits for its end.
    std::atomic<double> counted = 0;
    const Spread spread = [&](std::size_t count, const Workshop::Work& work) {
      const double share = (0.9 - counted) / static_cast<double>(std::max<std::size_t>(count, 1));
      round.workshop.spread(count, [&](std::size_t part) {
        work(part);
        counted += share;
        round.done += share;
      });
    };
    const PackedItems* holder = held_item_of(source_, file.task).holder;
    const MemberRecipe recipe{settings_,  static_cast<FileContent>(file.task.expected),
                              keeps_bad_, holder != nullptr && is_ready_in_.at(holder),
                              spread,     [&](const auto& work) { round.workshop.on_core(work); }};
    std::optional<NewMember> member;
    bool is_opened = false;
    try {
      const Original original(source_, file.task);
      is_opened = true;
      member = make_member(original, *source_.storage(), recipe);
    } catch (const DataError& error) {
      const bool is_absent = dynamic_cast<const MissingCell*>(&error) != nullptr;
      const std::lock_guard turn(round.turns);
      if (round.is_over) return false;
      file.outcome = {file.task.number, "",        0, is_absent, without_secrets(error.path()),
                      error.reason(),   !is_opened};
      failures_ += is_absent ? 0 : 1;
    }
    if (member) append(round, file, *member);
    round.done += 1 - counted;
    return true;
  }

  void append(Round& round, File& file, const NewMember& member) {
    const std::lock_guard turn(round.turns);
    if (round.is_over) return;
    // A member that is half written would cost the whole shard.
    const InterruptScope uninterrupted([] {});
    std::unique_ptr<OpenShard> shard = std::move(round.shard);
    round.is_over = true;  // Unless this works out.
    if (!shard) shard = begin_shard();
    constexpr std::uint64_t kStepBytes = 1 << 20;
    std::vector<std::byte> buffer;
    for (const ByteRange piece : member.pieces) {
      for (std::uint64_t offset = piece.offset; offset < piece.end(); offset += kStepBytes) {
        buffer.resize(std::min(piece.end() - offset, kStepBytes));
        member.spool->read(offset, buffer);
        shard->writer.write(buffer);
      }
    }
    shard->writer.end_member(member.annex, member.provenance.encoded());
    shard->files.push_back(&file);
    round.is_over = false;
    failures_ += member.provenance.failure.empty() ? 0 : 1;
    if (shard->writer.size() >= shard_bytes_ || shard->files.size() >= kMaxMembers)
      return finish(round, std::move(shard));
    round.shard = std::move(shard);
  }

  std::unique_ptr<OpenShard> begin_shard() const {
    const Clock::time_point now = Clock::now();
    const Clock::time_point deadline = saves_early_
                                           ? now + std::clamp(now - start_, kShortestShard, kLongestShard)
                                           : Clock::time_point::max();
    return std::make_unique<OpenShard>(OpenShard{{*storage_, dest_, next_name()}, {}, deadline});
  }

  void finish(Round& round, std::unique_ptr<OpenShard> shard) {
    const bool was_over = std::exchange(round.is_over, true);
    shard->writer.finish();
    round.is_over = was_over;
    for (std::uint64_t member = 0; File * file : shard->files)
      note_saved(*file, shard->writer.name(), member++);
  }

  const Dataset source_;
  const std::string dest_;
  const std::shared_ptr<const Storage> storage_;
  const PackSettings settings_;
  const bool keeps_bad_;
  const int cores_;
  const std::uint64_t shard_bytes_;
  const bool saves_early_;
  const std::int64_t max_failures_;
  const Clock::time_point start_ = Clock::now();

  std::vector<File> files_;
  std::map<const PackedItems*, bool> is_ready_in_;
  std::uint64_t unsaved_hash_ = 0;  // Bad files stay in it, so that it does not matter when they were found.
  std::uint64_t names_taken_ = 0;
  std::atomic<std::int64_t> failures_ = 0;
};

}  // namespace

void check_threads(const ShardOptions& options) {
  constexpr int kMaxThreads = 1024;
  if (options.threads && (*options.threads < 1 || *options.threads > kMaxThreads))
    throw std::invalid_argument(
        fmt::format("threads must be at least 1 and at most {}, not {}", kMaxThreads, *options.threads));
}

std::vector<Outcome> run_shard_job(const Dataset& source, std::span<const PackTask> tasks,
                                   const std::string& dest, OnBadFile on_error, const ShardOptions& options,
                                   std::int64_t max_failures) {
  check_threads(options);
  return std::make_shared<ShardJob>(source, tasks, dest, on_error, options, max_failures)
      ->run(options.progress);
}

std::string write_shards(const Dataset& source, std::span<const PackTask> tasks, const std::string& dest,
                         OnBadFile on_error, const ShardOptions& options) {
  const std::vector<Outcome> outcomes = run_shard_job(source, tasks, dest, on_error, options, INT64_MAX);
  std::string receipt;
  RecordWriter out(receipt);
  transfer_outcomes(out, outcomes);
  return receipt;
}

std::vector<Outcome> read_receipt(std::string_view receipt) {
  std::vector<Outcome> outcomes;
  RecordReader in(receipt);
  transfer_outcomes(in, outcomes);
  if (!in.finished()) throw std::invalid_argument("this is no receipt from write_shards");
  return outcomes;
}

}  // namespace stoker
