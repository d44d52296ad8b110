#include "media/lost_frames.h"

#include <algorithm>
#include <optional>
#include <set>
#include <utility>

#include "media/limits.h"

namespace stoker {
namespace {

// How far apart, in packets, a loss and the gap that it leaves among the frames can be.
constexpr int kReach = 16;

class LossAccountant {
 public:
  LossAccountant(PacketScan& scan, std::vector<ShownPicture>& pictures)
      : scan_(scan), index_(scan.index), last_(index_.packet_count() - 1), pictures_(pictures) {}

  void run() {
    // A file that is cut between two of its container's units shows it only in its last picture.
    if (!scan_.has_packet_table && is(last_, Packet::kDamaged)) scan_.truncated = true;
    if (scan_.truncated) drop_partial_packet();
    confirm_corruption();
    if (has_damage()) add_ruined_frames();
    const bool one_to_one = has_picture_for_each_packet();
    choose_times(has_damage() || has_trouble(), one_to_one);
    if (!scan_.has_own_times || !(by_pts_ || (one_to_one && !clock_is_set_back()))) {
      give_up_after_damage();
    } else if (!scan_.has_packet_table) {
      fill_gaps();
    }
    if (scan_.truncated) cut_ragged_end();
  }

 private:
  bool is(int packet, Packet::Flag flag) const { return packet <= last_ && index_.packets[packet].is(flag); }

  // What the cut of a truncated file does to its last packets is no loss in the middle.
  int sound_end() const { return scan_.truncated ? last_ - 1 : last_ + 1; }

  bool has_damage() const {
    for (int i = 0; i <= last_ - (scan_.truncated ? 1 : 0); ++i) {
      if (is(i, Packet::kDamaged)) return true;
    }
    return false;
  }

  bool has_trouble() const {
    return std::any_of(scan_.packets.begin(), scan_.packets.begin() + std::max(sound_end(), 0),
                       [](const ScannedPacket& packet) { return packet.before_trouble; });
  }

  std::vector<Frame> frames() const {
    std::vector<Frame> frames;
    frames.reserve(pictures_.size());
    for (const ShownPicture& picture : pictures_) frames.push_back(picture.frame);
    return frames;
  }

  void mark_loss_after(int packet) {
    // A parser hands the mark of missing bytes to the packet before the one that misses them.
    for (int i = packet; i <= std::min(packet + (scan_.packets[packet].corrupt ? 1 : 0), last_); ++i) {
      index_.packets[i].set(Packet::kDamaged);
      index_.packets[i].set(Packet::kDisposable, false);
      index_.packets[i].set(Packet::kLeading, false);
    }
  }

  void drop_partial_packet() {
    if (!is(last_, Packet::kDamaged) && !scan_.packets[last_].corrupt) return;
    std::erase_if(pictures_, [&](const ShownPicture& picture) { return picture.frame.packet == last_; });
    scan_.packets[last_].hidden = true;
  }

  // A transport stream's counter also jumps where two recordings were joined, and then a key follows.
  void confirm_corruption() {
    for (int i = 0; i < sound_end(); ++i) {
      if (scan_.packets[i].corrupt && !is(i + 2, Packet::kKey)) mark_loss_after(i);
    }
  }

  // For the packets that should have shown a picture, and did not for damage that they have or depend on.
  void add_ruined_frames() {
    std::vector<bool> shown(index_.packets.size());
    for (const ShownPicture& picture : pictures_) shown[picture.frame.packet] = true;
    // With a packet for each field, half of them show nothing anyway. The gaps in time must tell.
    const auto interlaced = [](const ShownPicture& picture) { return picture.interlaced; };
    if (3 * pictures_.size() < 2 * shown.size() &&
        std::any_of(pictures_.begin(), pictures_.end(), interlaced))
      return;

    std::vector<ShownPicture> merged;
    auto next = pictures_.begin();
    for (int i = 0, keys = 0; i <= last_; ++i) {
      keys += is(i, Packet::kKey) ? 1 : 0;
      const bool never_shown = keys == 0 || (keys == 1 && is(i, Packet::kLeading));
      if (shown[i] || never_shown || scan_.packets[i].cut || scan_.packets[i].hidden) continue;
      if (!index_.damage_before(i)) continue;
      while (next != pictures_.end() && next->frame.packet < i) merged.push_back(*next++);
      merged.push_back({{scan_.packets[i].pts, i}});
    }
    merged.insert(merged.end(), next, pictures_.end());
    pictures_ = std::move(merged);
  }

  // Each picture takes its packet's presentation time, or the n-th picture takes the n-th decoding time.
  void choose_times(bool damaged, bool one_to_one) {
    std::vector<Frame> by_dts = frames();
    std::sort(by_dts.begin(), by_dts.end(),
              [](const Frame& a, const Frame& b) { return a.packet < b.packet; });
    for (Frame& frame : by_dts) {
      const ScannedPacket& packet = scan_.packets[frame.packet];
      frame.ticks = packet.dts != kNoTime ? packet.dts : packet.pts;
    }
    if (damaged) {
      by_pts_ = !scan_.guesses_pts && sort_by_pts();
    } else {  // A few flaws, as where files were joined, are mended where they are.
      const std::int64_t flaws = count_flaws(frames());
      by_pts_ =
          flaws <= std::max(count_flaws(by_dts), std::ssize(pictures_) / 16) && flaws < std::ssize(pictures_);
    }
    if (damaged && !by_pts_ && one_to_one) sort_by_group();
    for (std::size_t i = 0; i < pictures_.size() && !by_pts_; ++i) pictures_[i].frame.ticks = by_dts[i].ticks;
    if (damaged && !by_pts_) spread_damage();
    step_ = typical_step(frames(), scan_.clock);
    if (pictures_.size() < kReach) step_ = std::min(step_, scan_.clock.nominal_step);
  }

  bool clock_is_set_back() const {
    std::int64_t latest = kNoTime;
    for (const ScannedPacket& packet : scan_.packets) {
      if (packet.dts != kNoTime && packet.dts < std::exchange(latest, packet.dts)) return true;
    }
    return false;
  }

  // Damaged pictures come out of turn. The times put them back, if every picture has one and none moves far.
  bool sort_by_pts() {
    if (clock_is_set_back()) return false;
    std::vector<ShownPicture> sorted = pictures_;
    std::stable_sort(sorted.begin(), sorted.end(), [](const ShownPicture& a, const ShownPicture& b) {
      return a.frame.ticks < b.frame.ticks;
    });
    int latest = 0;
    for (const ShownPicture& picture : sorted) {
      latest = std::max(latest, picture.frame.packet);
      if (picture.frame.ticks == kNoTime || latest - picture.frame.packet > 2 * kReach) return false;
    }
    pictures_ = std::move(sorted);
    return true;
  }

  bool has_picture_for_each_packet() const {
    std::vector<bool> seen(index_.packets.size());
    for (const ShownPicture& picture : pictures_) seen[picture.frame.packet] = true;
    return pictures_.size() + (scan_.truncated ? 1 : 0) >= seen.size() &&
           std::count(seen.begin(), seen.end(), true) == std::ssize(pictures_);
  }

  // Without times, at least keep each key's pictures together, with the leading ones first.
  void sort_by_group() {
    std::vector<int> rank(index_.packets.size());
    for (int i = 1, key = 0; i <= last_; ++i) {
      if (is(i, Packet::kKey)) key = i;
      rank[i] = 2 * key - (is(i, Packet::kLeading) ? 1 : 0);
    }
    std::stable_sort(pictures_.begin(), pictures_.end(), [&](const ShownPicture& a, const ShownPicture& b) {
      return rank[a.frame.packet] < rank[b.frame.packet];
    });
  }

  // Where nothing tells how many pictures the damage took, no later frame's number is sure.
  void give_up_after_damage() {
    int first = 0;
    while (first < sound_end() && !is(first, Packet::kDamaged) && !scan_.packets[first].before_trouble)
      ++first;
    if (first >= sound_end()) return;
    for (int i = index_.key_at_or_before(first - 1); i <= last_; ++i) {
      if (is(i, Packet::kKey) || i == first) mark_loss_after(i);
    }
  }

  // Without presentation times, no picture of a damaged group can be put in its place.
  void spread_damage() {
    if (index_.reorder_depth == 0) return;
    for (int i = 0; i < sound_end(); ++i) {
      if (is(i, Packet::kDamaged)) mark_loss_after(index_.key_at_or_before(i));
    }
  }

  // How many frames would fit between the picture at `position` and the last one before it that has a time.
  std::int64_t missing_before(std::size_t position) const {
    const std::int64_t ticks = pictures_[position].frame.ticks;
    for (std::size_t back = 1; back <= position && ticks != kNoTime; ++back) {
      const std::int64_t earlier = pictures_[position - back].frame.ticks;
      if (earlier == kNoTime) continue;
      if (ticks - earlier > scan_.clock.max_step) return 0;
      return std::max<std::int64_t>((ticks - earlier + step_ / 2) / step_ - static_cast<std::int64_t>(back),
                                    0);
    }
    return 0;
  }

  // A gap in time is a loss only next to trouble. Anywhere else it is a pause.
  void fill_gaps() {
    std::set<int> reported;
    std::set<int> damaged;
    for (int i = 0; i < sound_end(); ++i) {
      if (scan_.packets[i].corrupt || scan_.packets[i].before_trouble) reported.insert(i);
      if (is(i, Packet::kDamaged)) damaged.insert(i);
    }
    if (reported.empty() && damaged.empty()) return;
    std::vector<ShownPicture> filled;
    for (std::size_t i = 0; i < pictures_.size(); ++i) {
      const std::int64_t missing = missing_before(i);
      if (missing > 0 && std::ssize(filled) + missing < kMaxFrames) {
        const auto [low, high] = std::minmax(pictures_[i - 1].frame.packet, pictures_[i].frame.packet);
        std::optional<int> trouble = nearest(reported, low, high);
        if (!trouble) trouble = nearest(damaged, low, high);
        if (trouble) {
          mark_loss_after(*trouble);
          filled.insert(filled.end(), missing, {{kNoTime, *trouble}});
        }
      }
      filled.push_back(pictures_[i]);
    }
    if (filled.size() > pictures_.size() && !by_pts_) spread_damage();
    pictures_ = std::move(filled);
  }

  static std::optional<int> nearest(const std::set<int>& troubles, int low, int high) {
    std::optional<int> best;
    for (auto at = troubles.lower_bound(low - kReach); at != troubles.end() && *at <= high + kReach; ++at) {
      if (!best || std::abs(*at - low) < std::abs(*best - low)) best = *at;
    }
    return best;
  }

  // The pictures that were held back for reordering were waiting for packets that the file has lost.
  void cut_ragged_end() {
    if (index_.reorder_depth == 0) return;
    std::size_t end = pictures_.size() - std::min<std::size_t>(pictures_.size(), index_.reorder_depth + 1);
    const auto is_in_place = [&](std::size_t i) {
      if (by_pts_ && pictures_[i].frame.ticks != kNoTime) return missing_before(i) == 0;
      return i + index_.reorder_depth < pictures_.size();
    };
    while (end < pictures_.size() && (end == 0 || is_in_place(end))) ++end;
    pictures_.resize(end);
  }

  PacketScan& scan_;
  VideoIndex& index_;
  const int last_;
  std::vector<ShownPicture>& pictures_;
  bool by_pts_ = true;
  std::int64_t step_ = 1;
};

}  // namespace

void account_for_losses(PacketScan& scan, std::vector<ShownPicture>& pictures) {
  LossAccountant(scan, pictures).run();
}

}  // namespace stoker
