#include "checkpoint/ranged_reads.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <tuple>
#include <utility>

#include "base/buffer.h"
#include "base/parallel.h"
#include "device/memory.h"
#include "stoker/interrupt.h"
#include "storage/device_reads.h"

namespace stoker {
namespace {

using Read = ByteSource::Read;

// What one thread takes at a time: enough to keep a drive's or a server's queue full.
constexpr std::size_t kJobBytes = 64 << 20;
constexpr std::size_t kJobRuns = 1 << 16;
// Runs shorter than this, with less than this between them, are cheaper to read together and pick apart.
constexpr std::size_t kShortBytes = 64 << 10;
constexpr std::size_t kScratchBytes = 16 << 20;
// Even on few cores, since they mostly wait.
constexpr int kLeastThreads = 4;
// Each holds a job's worth of pinned memory, which the process never gives back.
constexpr std::size_t kGpuJobBytes = 32 << 20;
constexpr int kMostGpuThreads = 8;

// In the order in which they lie in their files, and the files in the order in which they were first named.
std::vector<Selection*> in_stored_order(std::vector<Selection>& selections) {
  std::map<const ByteSource*, std::size_t> ranks;
  std::vector<Selection*> order;
  for (Selection& selection : selections) {
    ranks.emplace(selection.source.get(), ranks.size());
    order.push_back(&selection);
  }
  std::sort(order.begin(), order.end(), [&](const Selection* a, const Selection* b) {
    return std::tie(ranks[a->source.get()], a->offset) < std::tie(ranks[b->source.get()], b->offset);
  });
  return order;
}

void give_back_pages(std::byte* memory, std::size_t size) {
  const std::size_t page = ::sysconf(_SC_PAGESIZE);
  const std::size_t skip = -reinterpret_cast<std::uintptr_t>(memory) % page;
  if (size >= skip + page) ::madvise(memory + skip, (size - skip) / page * page, MADV_DONTNEED);
}

// The first place from `end` on, in a page-aligned block, for a selection's bytes from `begin` on. Tensors
// that are neighbours in a file become neighbours there, at the same place within a page. So one long read
// serves many of them, and O_DIRECT needs no buffer.
std::size_t place_after(std::size_t end, const Selection& selection, std::size_t begin = 0) {
  const bool in_step = selection.runs.is_dense() && selection.offset % selection.item_bytes == 0;
  const std::size_t unit = in_step && selection.size >= kShortBytes ? kPageBytes : 64;
  return end + ((in_step ? selection.offset + begin : 0) - end) % unit;
}

// On the host one block holds them all, since huge pages halve the cost of fresh memory.
void allocate(const std::vector<Selection*>& order) {
  std::vector<std::pair<Selection*, std::size_t>> places;
  std::size_t end = 0;
  for (Selection* selection : order) {
    if (selection->out.use_count() > 0) continue;  // An empty tensor's address may be null.
    if (selection->gpu) {
      const Shape bytes{static_cast<std::int64_t>(selection->size)};
      selection->out = Gpu::get(*selection->gpu).memory().allocate(DType::kUint8, bytes).data;
      continue;
    }
    end = place_after(end, *selection);
    places.emplace_back(selection, end);
    end += selection->size;
  }
  if (places.empty()) return;
  const std::shared_ptr<std::byte> block = allocate_bytes(end + kPageBytes);
  std::byte* start = block.get() + -reinterpret_cast<std::uintptr_t>(block.get()) % kPageBytes;
  for (const auto& [selection, place] : places) {
    selection->out = {start + place,
                      [block, size = selection->size](std::byte* memory) { give_back_pages(memory, size); }};
  }
}

// Bytes [begin, end) of some selections of one file.
struct Job {
  struct Stretch {
    std::size_t selection;
    std::size_t begin;
    std::size_t end;
    std::byte* out;
  };
  const ByteSource* source = nullptr;
  std::optional<int> gpu;
  std::vector<Stretch> stretches;
  std::size_t bytes = 0;
  std::size_t runs = 0;
};

std::vector<Job> plan_jobs(const std::vector<Selection>& selections, const std::vector<Selection*>& order) {
  std::vector<Job> jobs;
  for (const Selection* selection : order) {
    const std::size_t run = selection->runs.run_bytes(), most = selection->gpu ? kGpuJobBytes : kJobBytes;
    const auto has_room = [&](const Job& job) {
      return job.source == selection->source.get() && job.gpu == selection->gpu && job.bytes < most &&
             job.runs < kJobRuns;
    };
    for (std::size_t begin = 0; begin < selection->size;) {
      if (jobs.empty() || !has_room(jobs.back())) jobs.push_back({selection->source.get(), selection->gpu});
      Job& job = jobs.back();
      std::size_t end = begin + std::min(most - job.bytes, std::min(run, most) * kJobRuns);
      if (selection->runs.is_dense()) end += -(selection->offset + end) % kPageBytes;
      end = std::min(end, selection->size);
      job.stretches.push_back({static_cast<std::size_t>(selection - selections.data()), begin, end,
                               selection->out.get() + begin});
      job.bytes += end - begin;
      job.runs += (end - begin) / run + 1;
      begin = end;
    }
  }
  return jobs;
}

std::vector<Read> reads_of(std::span<const Job::Stretch> stretches,
                           const std::vector<Selection>& selections) {
  std::vector<Read> reads;
  for (const auto& [index, begin, end, first] : stretches) {
    const Selection& selection = selections[index];
    std::byte* out = first;
    selection.runs.each(begin, end, [&](std::int64_t from, std::size_t size) {
      const std::uint64_t offset = selection.offset + from;
      Read* last = reads.empty() ? nullptr : &reads.back();
      if (last != nullptr && last->offset + last->out.size() == offset &&
          last->out.data() + last->out.size() == out) {
        last->out = {last->out.data(), last->out.size() + size};
      } else {
        reads.push_back({offset, {out, size}});
      }
      out += size;
    });
  }
  return reads;
}

// Makes reads of one file, those that are short and near each other by way of a buffer.
class Gatherer {
 public:
  explicit Gatherer(const ByteSource& source) : source_(source) {}

  void read(std::span<const Read> reads) {
    while (!reads.empty()) {
      const std::span<const Read> group = reads.first(count_near(reads));
      reads = reads.subspan(group.size());
      if (group.size() == 1) {
        asked_.push_back(group[0]);
      } else {
        add_window(group);
      }
    }
    flush();
  }

 private:
  struct Window {
    const std::byte* bytes;
    std::span<const Read> group;
  };

  static std::uint64_t end_of(const Read& read) { return read.offset + read.out.size(); }

  static std::size_t count_near(std::span<const Read> reads) {
    std::size_t count = 1;
    while (count < reads.size() && reads[count - 1].out.size() < kShortBytes &&
           reads[count].out.size() < kShortBytes &&
           reads[count].offset - end_of(reads[count - 1]) < kShortBytes &&  // Wraps round for an overlap.
           end_of(reads[count]) - reads[0].offset <= kScratchBytes - kPageBytes) {
      ++count;
    }
    return count;
  }

  void add_window(std::span<const Read> group) {
    if (!scratch_) scratch_ = allocate_bytes(kScratchBytes);
    const std::uint64_t offset = group[0].offset, size = end_of(group.back()) - offset;
    const auto in_step = [&] {
      return used_ + (offset - reinterpret_cast<std::uintptr_t>(scratch_.get()) - used_) % kPageBytes;
    };
    if (in_step() + size > kScratchBytes) flush();
    std::byte* bytes = scratch_.get() + in_step();
    used_ = in_step() + size;
    asked_.push_back({offset, {bytes, size}});
    windows_.push_back({bytes, group});
  }

  void flush() {
    source_.read_many(asked_);
    for (const auto& [bytes, group] : windows_) {
      for (const auto& [offset, out] : group)
        std::memcpy(out.data(), bytes + (offset - group[0].offset), out.size());
    }
    asked_.clear();
    windows_.clear();
    used_ = 0;
  }

  const ByteSource& source_;
  std::vector<Read> asked_;
  std::vector<Window> windows_;
  std::shared_ptr<std::byte> scratch_;
  std::size_t used_ = 0;
};

// What cuFile does not take is read as for the host, in one go, into pinned memory. Other threads read while
// this one's bytes are being copied.
void read_to_gpu(const Job& job, const std::vector<Selection>& selections, Stream& stream) {
  std::vector<Job::Stretch> staged;
  std::vector<std::size_t> places;
  std::size_t used = 0;
  for (const Job::Stretch& stretch : job.stretches) {
    const Selection& selection = selections[stretch.selection];
    const ByteRange range{selection.offset + stretch.begin, stretch.end - stretch.begin};
    if (selection.runs.is_dense() && suits_cufile(stream.gpu(), *job.source, range.size)) {
      read_to_device(*job.source, range, stretch.out, stream);
    } else {
      staged.push_back(stretch);
      used = places.emplace_back(place_after(used, selection, stretch.begin)) + range.size;
    }
  }
  if (staged.empty()) return;
  const std::shared_ptr<std::byte> pinned = stream.gpu().memory().pinned(used);
  std::vector<Job::Stretch> on_host = staged;
  for (std::size_t i = 0; i < staged.size(); ++i) on_host[i].out = pinned.get() + places[i];
  Gatherer(*job.source).read(reads_of(on_host, selections));
  for (std::size_t i = 0; i < staged.size(); ++i)
    stream.copy(staged[i].out, on_host[i].out, staged[i].end - staged[i].begin);
}

void carry_out(const Job& job, const std::vector<Selection>& selections) {
  if (!job.gpu) return Gatherer(*job.source).read(reads_of(job.stretches, selections));
  Stream stream(Gpu::get(*job.gpu));
  // Even after an interrupt, since a destination's owner may reuse it as soon as this thread lets go.
  const auto wait_for_copies = [&] {
    const InterruptScope unstoppable([] {});
    stream.wait();
  };
  try {
    read_to_gpu(job, selections, stream);
  } catch (...) {
    wait_for_copies();
    throw;
  }
  wait_for_copies();
}

}  // namespace

void read_selections(std::vector<Selection>& selections) {
  const std::vector<Selection*> order = in_stored_order(selections);
  allocate(order);
  std::vector<Job> jobs = plan_jobs(selections, order);
  const std::size_t count = jobs.size();
  int threads = std::max(copying_threads(), kLeastThreads);
  if (std::any_of(jobs.begin(), jobs.end(), [](const Job& job) { return job.gpu.has_value(); }))
    threads = std::min(threads, kMostGpuThreads);
  for_each_in_parallel(count, threads, [selections, jobs = std::move(jobs)](std::size_t i) {
    carry_out(jobs[i], selections);
  });
}

}  // namespace stoker
