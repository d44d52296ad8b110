#include "media/lost_frames.h"

#include <algorithm>
#include <set>

#include "media/limits.h"

namespace stoker {
namespace {

// How far apart, in packets, a loss and the gap that it leaves among the frames can be.
constexpr int kReach = 16;

class LossAccountant {
 public:
  LossAccountant(PacketScan& scan, std::vector<ShownPicture>& pictures)
      : scan_(scan), index_(scan.index), pictures_(pictures) {}

  void run() {
    // A file that is cut between two of its container's units shows it only in its last picture.
    if (!scan_.has_packet_table && index_.packets.back().is(Packet::kDamaged)) scan_.truncated = true;
    confirm_corruption();
    choose_times();
    step_ = typical_step(frames(), scan_.clock);
    if (scan_.truncated) drop_partial_packet();
    add_ruined_frames();
    if (!scan_.has_packet_table) fill_gaps();
    if (scan_.truncated) cut_ragged_end();
  }

 private:
  std::vector<Frame> frames() const {
    std::vector<Frame> frames;
    frames.reserve(pictures_.size());
    for (const ShownPicture& picture : pictures_) frames.push_back(picture.frame);
    return frames;
  }

  void mark_loss_after(int packet) {
    index_.packets[packet].set(Packet::kDamaged);
    index_.packets[packet].set(Packet::kDisposable, false);
    index_.packets[packet].set(Packet::kLeading, false);
    // Without presentation times, the frames around the loss cannot be put in their places.
    if (!by_pts_) index_.packets[index_.key_at_or_before(packet)].set(Packet::kDamaged);
  }

  // A transport stream's counter also jumps where two recordings were joined, and then a key follows.
  void confirm_corruption() {
    const int last = index_.packet_count() - 1;
    for (int i = 0; i <= last; ++i) {
      if (!scan_.packets[i].corrupt) continue;
      const auto is_key = [&](int packet) {
        return packet <= last && index_.packets[packet].is(Packet::kKey);
      };
      if (is_key(i + 1) || is_key(i + 2)) continue;
      mark_loss_after(i);
      mark_loss_after(std::min(i + 1, last));
    }
  }

  // Each picture takes its packet's presentation time, or the n-th picture takes the n-th decoding time:
  // whichever makes the steadier clock.
  void choose_times() {
    std::vector<Frame> by_dts = frames();
    std::sort(by_dts.begin(), by_dts.end(),
              [](const Frame& a, const Frame& b) { return a.packet < b.packet; });
    for (Frame& frame : by_dts) {
      const ScannedPacket& packet = scan_.packets[frame.packet];
      frame.ticks = packet.dts != kNoTime ? packet.dts : packet.pts;
    }
    std::vector<Frame> sound = frames();  // A damaged picture may come out of turn.
    if (has_damage())
      std::erase_if(sound, [&](const Frame& frame) { return index_.damage_before(frame.packet); });
    by_pts_ = count_flaws(sound) <= count_flaws(by_dts) &&
              std::any_of(pictures_.begin(), pictures_.end(),
                          [](const auto& p) { return p.frame.ticks != kNoTime; });
    sorted_by_pts_ = by_pts_ && count_flaws(sound) == 0;
    for (std::size_t i = 0; i < pictures_.size() && !by_pts_; ++i) pictures_[i].frame.ticks = by_dts[i].ticks;
  }

  bool has_damage() const {
    return std::any_of(index_.packets.begin(), index_.packets.end(),
                       [](const Packet& packet) { return packet.is(Packet::kDamaged); });
  }

  void drop_partial_packet() {
    const int last = index_.packet_count() - 1;
    if (!index_.packets[last].is(Packet::kDamaged)) return;
    std::erase_if(pictures_, [&](const ShownPicture& picture) { return picture.frame.packet == last; });
    scan_.packets[last].hidden = true;
  }

  // The packets that should have shown a picture, and did not for damage that they have or depend on.
  std::vector<int> ruined_packets() const {
    std::vector<bool> shown(index_.packets.size());
    for (const ShownPicture& picture : pictures_) shown[picture.frame.packet] = true;
    const bool fields =
        std::any_of(pictures_.begin(), pictures_.end(), [](const auto& p) { return p.interlaced; }) &&
        3 * pictures_.size() < 2 * index_.packets.size();
    std::vector<int> ruined;
    for (int i = 0, keys = 0; i < index_.packet_count() && !fields; ++i) {
      keys += index_.packets[i].is(Packet::kKey) ? 1 : 0;
      const bool never_shown = keys == 0 || (keys == 1 && index_.packets[i].is(Packet::kLeading));
      if (shown[i] || never_shown || scan_.packets[i].cut || scan_.packets[i].hidden) continue;
      if (index_.damage_before(i)) ruined.push_back(i);
    }
    return ruined;
  }

  void add_ruined_frames() {
    if (!has_damage()) return;
    const std::vector<int> ruined = ruined_packets();
    const auto timed = [&](int packet) { return scan_.packets[packet].pts != kNoTime; };
    const bool exact =
        sorted_by_pts_ && std::all_of(ruined.begin(), ruined.end(), timed) &&
        std::all_of(pictures_.begin(), pictures_.end(), [&](const auto& p) { return timed(p.frame.packet); });
    for (const int packet : ruined) {
      if (exact) {
        pictures_.push_back({{scan_.packets[packet].pts, packet}});
        continue;
      }
      index_.packets[index_.key_at_or_before(packet)].set(Packet::kDamaged);
      const auto before =
          std::find_if(pictures_.rbegin(), pictures_.rend(),
                       [&](const ShownPicture& picture) { return picture.frame.packet < packet; });
      pictures_.insert(before.base(), {{kNoTime, packet}});
    }
    if (exact) {
      std::stable_sort(pictures_.begin(), pictures_.end(), [](const ShownPicture& a, const ShownPicture& b) {
        return a.frame.ticks < b.frame.ticks;
      });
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
    std::set<int> troubles;
    for (int i = 0; i < index_.packet_count(); ++i) {
      const ScannedPacket& packet = scan_.packets[i];
      const bool at_cut = scan_.truncated && i + 2 >= index_.packet_count();
      if (!at_cut && (packet.corrupt || packet.before_trouble || index_.packets[i].is(Packet::kDamaged))) {
        troubles.insert(i);
      }
    }
    if (troubles.empty()) return;
    std::vector<ShownPicture> filled;
    for (std::size_t i = 0; i < pictures_.size(); ++i) {
      const std::int64_t missing = missing_before(i);
      if (missing > 0 && std::ssize(filled) + missing < kMaxFrames) {
        const auto [low, high] = std::minmax(pictures_[i - 1].frame.packet, pictures_[i].frame.packet);
        if (const auto trouble = nearest(troubles, low, high)) {
          mark_loss_after(*trouble);
          filled.insert(filled.end(), missing, {{kNoTime, *trouble}});
        }
      }
      filled.push_back(pictures_[i]);
    }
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
      if (!by_pts_ || pictures_[i].frame.ticks == kNoTime) return !pictures_[i].came_on_drain;
      return missing_before(i) == 0;
    };
    while (end < pictures_.size() && (end == 0 || is_in_place(end))) ++end;
    pictures_.resize(end);
  }

  PacketScan& scan_;
  VideoIndex& index_;
  std::vector<ShownPicture>& pictures_;
  bool by_pts_ = true;
  bool sorted_by_pts_ = false;
  std::int64_t step_ = 1;
};

}  // namespace

void account_for_losses(PacketScan& scan, std::vector<ShownPicture>& pictures) {
  LossAccountant(scan, pictures).run();
}

}  // namespace stoker
