#include "loader/sample_maker.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>
#include <stdexcept>
#include <utility>

#include "base/meter.h"
#include "loader/forecaster.h"
#include "media/nvdec.h"
#include "sample/facts.h"
#include "sample/long_pass.h"
#include "storage/location.h"
#include "storage/metered_storage.h"
#include "transform/kernel_cuda.h"

namespace stoker {
namespace {

// Then a Col may name a column that only the buckets have.
bool has_bucket_columns(const Order& order) {
  const auto* buckets = std::get_if<Buckets>(&order);
  return buckets != nullptr && std::holds_alternative<Buckets::Assign>(buckets->by);
}

BoundField bind_field(const std::string& name, const Field& field, const Dataset& data,
                      const LoaderOptions& options) {
  BoundField bound{name};
  if (const auto* column = std::get_if<std::string>(&field)) {
    bound.column = data.column(*column);
  } else {
    const MediaField& media = bound.media.emplace(field);
    bound.column = data.column(media.column());
    if (!bound.column.holds_media()) {
      throw std::invalid_argument(
          fmt::format("field '{}': column '{}' holds numbers, not paths", name, media.column()));
    }
    for (const Variable& variable : media.variables()) {
      const auto* source = std::get_if<std::string>(&variable.source);
      if (source != nullptr && !has_bucket_columns(options.order) && data.column(*source).holds_media()) {
        throw std::invalid_argument(
            fmt::format("field '{}': column '{}' holds text, not numbers", name, *source));
      }
    }
    if (bound.column.is_list()) bound.collate = Collate::kList;
  }
  if (const auto asked = options.collate.find(name); asked != options.collate.end())
    bound.collate = asked->second;
  return bound;
}

// A function may have state, so one more call, or an early one, could change what it returns later. Those of
// the ops after a Map are called only once the pixels are there.
bool is_foreseeable(const BoundField& field, const Dataset& data, const Order& order) {
  const auto* video = field.media ? std::get_if<Video>(&field.media->spec) : nullptr;
  if (video == nullptr) return false;
  const auto first_map =
      std::ranges::find_if(video->ops, [](const Op& op) { return std::holds_alternative<Map>(op); }) -
      video->ops.begin();
  return std::ranges::all_of(video->variables, [&](const Variable& variable) {
    const auto* column = std::get_if<std::string>(&variable.source);
    if (column == nullptr) return variable.op && *variable.op > first_map && !video->like;
    return !has_bucket_columns(order) ||
           std::ranges::count(data.columns(), *column, &NamedColumns::value_type::first) > 0;
  });
}

// What it takes to tell how much look-ahead would save.
void count_foreseeable(const ClipPlan& plan) {
  count(Count::kForeseeableFrames, static_cast<double>(plan.variables.context.frame_count));
  count_bytes(Count::kForeseeableBytes, StoredForm(plan).size());
}

const Part* leader_of(const BoundField& field, const SamplePlan& plan, const std::vector<Media>& cell,
                      std::size_t item) {
  if (!field.leader) return nullptr;
  const std::vector<Part>& leaders = plan.parts[*field.leader];
  if (leaders.size() == 1) return leaders.data();
  if (leaders.size() == cell.size()) return &leaders[item];
  throw DataError(cell[item].location,
                  fmt::format("is one of {} in field '{}', but the field that it is like has {}", cell.size(),
                              field.name, leaders.size()));
}

}  // namespace

SampleMaker::SampleMaker(Dataset data, const NamedFields& fields, const LoaderOptions& options)
    : data_(std::move(data)), key_(Key(options.seed).with("samples")), map_(options.map) {
  if (fields.empty()) throw std::invalid_argument("a loader needs at least one field");
  for (const auto& named : fields) {
    if (std::any_of(fields_.begin(), fields_.end(),
                    [&](const auto& other) { return other.name == named.first; })) {
      throw std::invalid_argument(fmt::format("there are two fields named '{}'", named.first));
    }
    fields_.push_back(bind_field(named.first, named.second, data_, options));
  }
  settle_leaders();
  for (const std::size_t number : planning_order_) {
    BoundField& field = fields_[number];
    field.is_foreseeable = is_foreseeable(field, data_, options.order) &&
                           (!field.leader || fields_[*field.leader].is_foreseeable);
  }
  open_cache(options);
  open_gpu(options);
}

void SampleMaker::open_cache(const LoaderOptions& options) {
  std::shared_ptr<const Storage> storage = options.storage ? options.storage : data_.storage();
  if (std::optional<CacheOptions> cache = options.cache) {
    if (cache->epochs < 1 || cache->epochs > CacheOptions::kMaxEpochs) {
      throw std::invalid_argument(fmt::format("a cache's epochs must be from 1 to {}, not {}",
                                              CacheOptions::kMaxEpochs, cache->epochs));
    }
    const auto gains = [](const BoundField& field) {
      return field.is_foreseeable && field.media && !field.media->is_image && !field.media->uses_nvdec();
    };
    if (std::ranges::none_of(fields_, gains)) cache->epochs = 1;
    storage = cached_storage(std::move(storage), *cache);
    Key run = key_.with(data_.size());
    for (const BoundField& field : fields_) run = run.with(field.name);
    if (cache->epochs > 1)
      look_ahead_ = std::make_shared<LookAhead>(*cache, run.bits(), options.rank, options.world_size);
  }
  storage_ = remembering_storage(metered_storage(std::move(storage)));
}

void SampleMaker::open_gpu(const LoaderOptions& options) {
  const bool decodes = std::ranges::any_of(
      fields_, [](const BoundField& field) { return field.media && field.media->uses_nvdec(); });
  if (!options.gpu && !decodes) return;
  gpu_ = &Gpu::get(options.gpu ? *options.gpu : Gpu::current_number());
  load_cuda_kernels(*gpu_);
  if (decodes) nvdec_ = Nvdec::create(*gpu_);
  for (BoundField& field : fields_) {
    const bool stays = std::ranges::find(options.keep_on_host, field.name) != options.keep_on_host.end();
    if (options.gpu && !stays) field.gpu = gpu_;
  }
}

void SampleMaker::settle_leaders() {
  for (BoundField& field : fields_) {
    const std::optional<std::string> like = field.media ? field.media->like() : std::nullopt;
    if (!field.media || !like) continue;
    const auto leader = std::find_if(fields_.begin(), fields_.end(),
                                     [&](const BoundField& other) { return other.name == *like; });
    try {
      if (leader == fields_.end()) throw std::invalid_argument("there is no such field");
      const std::optional<MediaField>& leaders_media = leader->media;
      if (!leaders_media) throw std::invalid_argument("that is a plain column");
      field.media->check_leader(*leaders_media);
    } catch (const std::invalid_argument& error) {
      throw std::invalid_argument(
          fmt::format("field '{}' cannot be like '{}': {}", field.name, *like, error.what()));
    }
    field.leader = leader - fields_.begin();
  }
  std::vector<std::size_t> depths(fields_.size());
  for (std::size_t number = 0; number < fields_.size(); ++number) {
    for (std::optional<std::size_t> above = fields_[number].leader; above; above = fields_[*above].leader) {
      if (++depths[number] > fields_.size()) {
        throw std::invalid_argument(
            fmt::format("field '{}': the chain of like goes round in a circle", fields_[number].name));
      }
    }
    if (fields_[number].media) planning_order_.push_back(number);
  }
  std::stable_sort(planning_order_.begin(), planning_order_.end(),
                   [&](std::size_t a, std::size_t b) { return depths[a] < depths[b]; });
}

bool SampleMaker::looks_remote() const {
  const auto starts_with_url = [&](std::size_t number) {
    const Column& column = fields_[number].column;
    return column.type() == ColumnType::kText && !column.is_list() && column.size() > 0 &&
           is_remote(column.text_at(0));
  };
  return media_count() > 0 && (std::any_of(data_.roots().begin(), data_.roots().end(), is_remote) ||
                               std::any_of(planning_order_.begin(), planning_order_.end(), starts_with_url));
}

Key SampleMaker::key_of(std::int64_t epoch, const Draw& draw) const {
  return key_.with(epoch).with(draw.row).with(draw.occurrence);
}

Key SampleMaker::key_of(std::int64_t epoch, const Draw& draw, const BoundField& field,
                        std::size_t item) const {
  const Key key = key_of(epoch, draw).with(field.name);
  return field.column.is_list() ? key.with("item").with(item) : key;
}

Variables SampleMaker::variables_of(const MediaField& field, std::int64_t epoch, std::int64_t row,
                                    const Bucket& bucket) const {
  Variables variables{field.variables(), {row, epoch, bucket.values}};
  if (variables.all.empty()) return variables;
  variables.read_column = [this, row, shared = bucket.values](const std::string& name) {
    for (const auto& [shared_name, column] : shared) {
      if (shared_name == name) return column.numbers_at(0);
    }
    return data_.column(name).numbers_at(row);
  };
  return variables;
}

SamplePlan SampleMaker::plan(std::int64_t epoch, const Draw& draw, const Bucket& bucket, const Report& report,
                             bool for_later) const {
  SamplePlan sample{std::vector<std::vector<Part>>(fields_.size())};
  Fetcher fetcher(*storage_);
  PartPlanner planner(fetcher, report);
  for (const std::size_t number : planning_order_) {
    const BoundField& field = fields_[number];
    const MediaField& media = *field.media;
    const bool is_list = field.column.is_list();
    if (field.column.type() == ColumnType::kText && !is_list) {
      report(std::string(field.column.text_at(draw.row)), kLookingFor);
    }
    const std::vector<Media> cell = data_.media(field.column, draw.row);
    for (std::size_t item = 0; item < cell.size(); ++item) {
      Variables variables = variables_of(media, epoch, draw.row, bucket);
      variables.items = cell.size();
      Part& part = sample.parts[number].emplace_back(
          planner.plan(media, cell[item], item, std::move(variables), key_of(epoch, draw, field, item),
                       leader_of(field, sample, cell, item), has_map() ? nullptr : field.gpu));
      if (field.is_foreseeable && can_be_stored(std::get<ClipPlan>(part.plan))) {
        const ClipPlan& clips = std::get<ClipPlan>(part.plan);
        count_foreseeable(clips);
        if (look_ahead_) part.outlook = look_ahead_->look_up(clips, epoch);
      }
      planner.settle(part);
      sample.bytes += part.values.size_bytes();
      sample.cost += part.cost;
    }
  }
  if (for_later && look_ahead_)
    Forecaster(*this, foresight_, epoch, draw.row, bucket).extend(sample, fetcher, report);
  sample.fetched = fetcher.finish(report);
  return sample;
}

void SampleMaker::decode(std::span<SamplePlan* const> plans, const Report& report,
                         LongPasses& for_later) const {
  std::vector<Part*> all;
  for (SamplePlan* plan : plans) {
    for (std::vector<Part>& parts : plan->parts) {
      for (Part& part : parts) all.push_back(&part);
    }
  }
  carry_out(std::move(all), *storage_, nvdec_.get(), report, for_later);
}

Sample SampleMaker::sample_of(std::int64_t row, const SamplePlan& plan) const {
  Sample sample;
  for (std::size_t number = 0; number < fields_.size(); ++number) {
    const BoundField& field = fields_[number];
    const bool is_list = field.column.is_list();
    FieldValues& own = sample.emplace_back(FieldValues{field.name, std::vector<Array>()});
    if (!field.media) {
      const bool numbers = is_list && !field.column.holds_media();
      own.values = numbers ? Values(array_of_cell(field.column, row)) : field.column.take({&row, 1});
      continue;
    }
    const auto add = [is_list](Values& values, Array array) {
      if (is_list) return std::get<std::vector<Array>>(values).push_back(std::move(array));
      values = std::move(array);
    };
    for (const Part& part : plan.parts[number]) {
      add(own.values, part.values);
      for (Fact& fact : facts_of(part)) {
        add(own.info.try_emplace(fact.name, std::vector<Array>()).first->second, std::move(fact.values));
      }
    }
  }
  return sample;
}

Context SampleMaker::context_of(std::int64_t epoch, const Draw& draw, const Bucket& bucket,
                                const SamplePlan& plan) const {
  Context context{draw.row, epoch, bucket.values};
  const auto first =
      std::find_if(plan.parts.begin(), plan.parts.end(), [](const auto& parts) { return !parts.empty(); });
  if (first != plan.parts.end()) {
    const Part& part = first->front();
    if (const auto* clips = std::get_if<ClipPlan>(&part.plan)) {
      context = clips->variables.context;
      context.view = 0;
      std::ranges::transform(clips->clips[0].frames, context.frames.begin(), &ChosenFrame::frame);
    }
    if (const auto* sound = std::get_if<SoundPlan>(&part.plan)) context.audio = describe(*sound->index);
    context.location = part.file().media.location;
    context.size.reset();
  }
  // No field's name can give this key.
  context.seed = key_of(epoch, draw).with(-1).bits();
  return context;
}

std::any SampleMaker::map(std::int64_t epoch, const Draw& draw, const Bucket& bucket, const SamplePlan& plan,
                          const Report& report) const {
  const Context context = context_of(epoch, draw, bucket, plan);
  report(context.location, "running map on");
  const ActivityScope scope(Activity::kPython);
  return map_(sample_of(draw.row, plan), context);
}

Draw SampleMaker::substitute(std::int64_t epoch, const Draw& failed, int attempt,
                             const Bucket& bucket) const {
  Random random(key_of(epoch, failed).with(attempt));
  std::int64_t row = failed.row;
  for (int tries = 0; tries < 16 && row == failed.row; ++tries) row = bucket.substitute(failed.row, random);
  // An occurrence that no real draw has, so that the clip is not one that the epoch delivers anyway.
  return {row, static_cast<std::int64_t>(random.next() >> 2 | std::uint64_t{1} << 61), failed.duplicate};
}

Array array_of_cell(const Column& column, std::int64_t row) {
  const auto [first, end] = column.items_of(row);
  const auto copy = [count = end - first, from = first](DType dtype, auto items) {
    Array array = Array::allocate(dtype, {count});
    if (count > 0) std::memcpy(array.data.get(), &items[from], array.size_bytes());
    return array;
  };
  if (column.type() == ColumnType::kInt) return copy(DType::kInt64, column.items().ints());
  if (column.type() == ColumnType::kBool) return copy(DType::kBool, column.items().bools());
  return copy(DType::kFloat64, column.items().floats());
}

Samples::Samples(Dataset data, const NamedFields& fields, std::uint64_t seed,
                 std::shared_ptr<const Storage> storage)
    : maker_(std::make_shared<SampleMaker>(std::move(data), fields,
                                           LoaderOptions{.seed = seed, .storage = std::move(storage)})) {}

Sample Samples::get(std::int64_t row, std::int64_t epoch, Context* context) const {
  if (row < 0 || row >= maker_->data().size()) {
    throw std::out_of_range(
        fmt::format("there is no row {}; the dataset has {}", row, maker_->data().size()));
  }
  const Report nobody = [](const std::string&, const char*) {};
  try {
    SamplePlan plan = maker_->plan(epoch, {row}, {}, nobody);
    LongPasses none;
    maker_->decode(std::array{&plan}, nobody, none);
    if (context != nullptr) *context = maker_->context_of(epoch, {row}, {}, plan);
    return maker_->sample_of(row, plan);
  } catch (const DataError& error) {
    throw DataError(without_secrets(error.path()), error.reason(), row);
  }
}

}  // namespace stoker
