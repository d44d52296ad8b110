#include "sample/part.h"

#include <algorithm>
#include <stdexcept>
#include <utility>

#include "device/memory.h"
#include "media/frame_reader.h"
#include "media/nvdec.h"
#include "sample/clip_job.h"
#include "sample/long_pass.h"
#include "storage/device_reads.h"

namespace stoker {
namespace {

constexpr double kCostPerOutputByte = 0.0002;
// Each holds a decoder. A sample's further videos get their turn in the next epoch.
constexpr std::size_t kMaxUnfinished = 8;

FolderOptions folders_of(const Video& video) { return {video.folder_fps, video.folder_pattern.value_or("")}; }

Video as_video(const Image& image) {
  return {.column = image.column,
          .frames = At{{0}},
          .ops = image.ops,
          .output = image.output,
          .variables = image.variables,
          .copies = image.copies,
          .like = image.like};
}

bool uses_nvdec(const ClipPlan& plan) { return plan.video->decoder == VideoDecoder::kNvdec; }

Part part_of(ClipPlan plan, const Gpu* bound_for) {
  // The fused kernel on the GPU writes floats there itself.
  const bool made_on_gpu = bound_for != nullptr && uses_nvdec(plan) && !plan.has_stages() &&
                           plan.footage->index() && !objection_to_nvdec(*plan.footage->index());
  plan.as_levels = bound_for != nullptr && !made_on_gpu && plan.video->output.dtype != DType::kUint8 &&
                   plan.can_be_levels();
  const Treatment& view = plan.views[0];
  const Size size = likely_size(plan.video->ops, view.next_op, view.geometry.size(), plan.variables);
  Part part{.values = {plan.output().dtype, plan.shape(size)}, .shape_is_known = !has_map(plan.video->ops)};
  if (made_on_gpu) part.values.gpu = bound_for->number();
  part.plan = std::move(plan);
  return part;
}

Part part_of(SoundPlan plan, Fetcher& fetcher) {
  if (fetcher.cares_about(plan.file)) {
    for (const AudioWindow& window : plan.windows)
      fetcher.will_read(plan.file, byte_ranges(*plan.index, window));
  }
  Part part{.values = {DType::kFloat32, plan.shape()}, .cost = plan.cost()};
  part.plan = std::move(plan);
  return part;
}

Part tensor_part(const Tensor& tensor, const Media& media, Fetcher& fetcher, const Gpu* bound_for,
                 const Report& report) {
  report(media.location, "opening");
  const auto [source, known] = fetcher.open(media, tensor.key ? Fetcher::Share::kPart : Fetcher::Share::kAll);
  const StoredTensor stored = find_tensor(*source, tensor.key);
  Part part{TensorPlan{known, stored}, {stored.dtype, stored.shape}};
  const bool lies_ready =
      !stored.place.deflated && !stored.place.crc && !stored.swapped && !stored.column_major;
  if (bound_for != nullptr && lies_ready && suits_cufile(*bound_for, *source, part.values.size_bytes())) {
    part.values.gpu = bound_for->number();
  } else {
    fetcher.will_read(known, {{stored.place.offset, stored.place.packed_size}});
  }
  return part;
}

void read_tensor_part(const TensorPlan& tensor, const Storage& storage, const Array& values,
                      const Report& report) {
  report(tensor.file.media.location, "reading");
  const std::shared_ptr<ByteSource> source = tensor.file.reopen(storage);
  if (!values.gpu) return read_tensor(*source, tensor.stored, values.data.get());
  Stream stream(Gpu::get(*values.gpu));
  try {
    read_to_device(*source, {tensor.stored.place.offset + tensor.stored.header_bytes, values.size_bytes()},
                   values.data.get(), stream);
  } catch (const DataError&) {
    stream.wait();  // Or its copies might write over whatever takes the slot.
    throw;
  }
}

bool are_one_file(const Footage& a, const Footage& b) {
  return &a == &b || (a.index() && a.index() == b.index());
}

// Clips that read the same footage with the same decoder.
struct Companions {
  std::vector<ClipTarget> targets;
  std::shared_ptr<LookAhead> look_ahead;
  Forecasts forecasts;
};

Companions take_companions(const ClipPlan& first, std::vector<Part*>& parts) {
  const Footage& footage = *first.footage;
  const std::shared_ptr<ReadAhead> fetched = footage.file().fetched.lock();
  Companions companions;
  std::erase_if(parts, [&](Part* part) {
    auto* plan = std::get_if<ClipPlan>(&part->plan);
    const bool joins =
        plan != nullptr && are_one_file(*plan->footage, footage) && uses_nvdec(*plan) == uses_nvdec(first);
    if (!joins) return false;
    companions.targets.push_back({plan, &part->values});
    if (part->outlook) {
      companions.look_ahead = part->outlook->owner;
      for (auto& forecast : std::exchange(part->outlook->forecasts, {}))
        companions.forecasts.push_back(std::move(forecast));
    }
    const auto theirs = plan->footage->file().fetched.lock();
    if (fetched && theirs) fetched->add_pieces_of(*theirs);
    return true;
  });
  return companions;
}

// Null if the targets are still to be made.
std::unique_ptr<LongPass> begin_long_pass(Companions& companions, const Storage& storage,
                                          const Report& report) {
  if (companions.forecasts.empty()) return nullptr;
  std::vector<Commission> commissions = companions.look_ahead->commission(std::move(companions.forecasts));
  if (commissions.empty()) return nullptr;
  auto pass = std::make_unique<LongPass>(companions.targets[0].plan->footage, std::move(commissions));
  return pass->make_due(companions.targets, storage, report) ? std::move(pass) : nullptr;
}

}  // namespace

MediaField::MediaField(const Field& field) : is_image(std::holds_alternative<Image>(field)) {
  if (const auto* tensor = std::get_if<Tensor>(&field)) {
    spec = *tensor;
  } else if (const auto* audio = std::get_if<Audio>(&field)) {
    validate(*audio);
    check_variables(*audio);
    spec = *audio;
  } else {
    Video video = is_image ? as_video(std::get<Image>(field)) : std::get<Video>(field);
    validate(video);
    check_variables(video);
    spec = std::move(video);
  }
}

const std::string& MediaField::column() const {
  return std::visit([](const auto& field) -> const std::string& { return field.column; }, spec);
}

std::optional<std::string> MediaField::like() const {
  if (const auto* video = std::get_if<Video>(&spec)) return video->like;
  if (const auto* audio = std::get_if<Audio>(&spec)) return audio->like;
  return std::nullopt;
}

std::span<const Variable> MediaField::variables() const {
  if (const auto* video = std::get_if<Video>(&spec)) return video->variables;
  if (const auto* audio = std::get_if<Audio>(&spec)) return audio->variables;
  return {};
}

bool MediaField::uses_nvdec() const {
  const auto* video = std::get_if<Video>(&spec);
  return video != nullptr && video->decoder == VideoDecoder::kNvdec;
}

void MediaField::check_leader(const MediaField& leader) const {
  const auto require = [](bool holds, const char* reason) {
    if (!holds) throw std::invalid_argument(reason);
  };
  require(!std::holds_alternative<Tensor>(leader.spec), "a Tensor has no seconds or boxes to share");
  const auto* own = std::get_if<Video>(&spec);
  if (own == nullptr)
    return require(!std::get<Audio>(spec).end, "it takes its length from there; give duration, not end");
  const auto* other = std::get_if<Video>(&leader.spec);
  require(!own->frames || !clip_count(*own->frames),
          "it takes its clips from there, and can have none of its own");
  if (other == nullptr)
    return require(own->frames.has_value(), "audio has no frames to share; give it its own");
  require(own->copies == 1 || own->copies == other->copies,
          "it takes its copies from there, and can have no others");
  require(!has_geometry_after_map(other->ops), "a crop, resize or flip after a Map cannot be shared");
}

const KnownFile& Part::file() const {
  if (const auto* clips = std::get_if<ClipPlan>(&plan)) return clips->footage->file();
  if (const auto* sound = std::get_if<SoundPlan>(&plan)) return sound->file;
  return std::get<TensorPlan>(plan).file;
}

bool Part::shares_packets_with(const Part& other) const {
  if (first_packet > other.last_packet || other.first_packet > last_packet) return false;
  return are_one_file(*std::get<ClipPlan>(plan).footage, *std::get<ClipPlan>(other.plan).footage);
}

std::shared_ptr<const Footage> PartPlanner::footage_of(const Video& video, bool is_image, const Media& media,
                                                       std::size_t item) {
  for (const Opened& opened : opened_) {
    if (opened.item == item && opened.video->column == video.column &&
        folders_of(*opened.video) == folders_of(video)) {
      return opened.footage;
    }
  }
  const auto share = is_image ? Fetcher::Share::kAll : Fetcher::Share::kPart;
  return opened_
      .emplace_back(Opened{&video, item, Footage::open(media, fetcher_, share, folders_of(video), report_)})
      .footage;
}

Part PartPlanner::plan(const MediaField& field, const Media& media, std::size_t item, Variables variables,
                       Key key, const Part* leader, const Gpu* bound_for) {
  variables.context.location = media.location;
  variables.context.item = item;
  std::optional<Lead> lead;
  if (leader != nullptr) {
    const auto* clips = std::get_if<ClipPlan>(&leader->plan);
    lead = clips != nullptr ? lead_of(*clips) : lead_of(std::get<SoundPlan>(leader->plan));
  }
  const Lead* led_by = lead ? &*lead : nullptr;
  Part part;
  if (const auto* video = std::get_if<Video>(&field.spec)) {
    std::shared_ptr<const Footage> footage = footage_of(*video, field.is_image, media, item);
    if (lead && !lead->counts_from_picture && footage->index() &&
        leader->file().media.location == media.location) {
      lead->origin -= video_start(*footage->index(), *std::get<SoundPlan>(leader->plan).index);
    }
    if (variables.has_hooks()) report_(media.location, "running a function for");
    part = part_of(plan_clips(*video, !field.is_image, std::move(footage), std::move(variables), key, led_by),
                   bound_for);
  } else if (const auto* audio = std::get_if<Audio>(&field.spec)) {
    part = part_of(plan_sound(*audio, media, fetcher_, std::move(variables), key, led_by, report_), fetcher_);
  } else {
    part = tensor_part(std::get<Tensor>(field.spec), media, fetcher_, bound_for, report_);
  }
  part.cost += kCostPerOutputByte * static_cast<double>(part.values.size_bytes());
  return part;
}

void PartPlanner::settle(Part& part) {
  const auto* plan = std::get_if<ClipPlan>(&part.plan);
  if (plan == nullptr || (part.outlook && part.outlook->expected)) return;
  const Footage& footage = *plan->footage;
  const std::vector<std::int64_t> frames = plan->distinct_frames();
  part.cost += footage.cost(frames);
  footage.will_read(frames, fetcher_, report_);
  if (footage.index() && !frames.empty()) {
    const std::vector<Run> runs = plan_runs(*footage.index(), frames);
    part.first_packet = runs.front().first_packet;
    part.last_packet = runs.back().last_packet;
  }
}

void carry_out(std::vector<Part*> parts, const Storage& storage, Nvdec* nvdec, const Report& report,
               LongPasses& unfinished) {
  std::erase_if(parts, [&](Part* part) {
    return part->outlook && part->outlook->owner->restore(
                                *part->outlook, {&std::get<ClipPlan>(part->plan), &part->values}, report);
  });
  while (!parts.empty()) {
    Part& part = *parts.front();
    if (const auto* clips = std::get_if<ClipPlan>(&part.plan)) {
      Companions companions = take_companions(*clips, parts);
      if (unfinished.size() == kMaxUnfinished) companions.forecasts.clear();
      if (std::unique_ptr<LongPass> pass = begin_long_pass(companions, storage, report)) {
        unfinished.push_back(std::move(pass));
      } else {
        make_clips(companions.targets, storage, uses_nvdec(*clips) ? nvdec : nullptr, report);
      }
      continue;
    }
    if (!part.values.data) part.values = Array::allocate(part.values.dtype, part.values.shape);
    if (const auto* sound = std::get_if<SoundPlan>(&part.plan)) {
      read_sound(*sound, storage, part.values, report);
    } else {
      read_tensor_part(std::get<TensorPlan>(part.plan), storage, part.values, report);
    }
    parts.erase(parts.begin());
  }
}

}  // namespace stoker
