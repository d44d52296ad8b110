#include "loader/pending_batch.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <stdexcept>
#include <utility>

#include "base/meter.h"
#include "sample/facts.h"

namespace stoker {
namespace {

class Assembler {
 public:
  Assembler(PendingBatch& pending, const SampleMaker& maker, Destination* destination)
      : pending_(pending), maker_(maker), destination_(destination) {
    for (const auto& sample : pending.samples) {
      if (!sample->failed) samples_.push_back(sample.get());
    }
  }

  Batch assemble() const {
    Batch batch{.rows = gather<std::int64_t>(DType::kInt64, [](const auto& s) { return s.draw.row; }),
                .duplicate = gather<bool>(DType::kBool, [](const auto& s) { return s.draw.duplicate; }),
                .replaced = gather<bool>(DType::kBool, [](const auto& s) { return s.substitutes > 0; }),
                .bucket = pending_.ordered.bucket->values};
    for (std::size_t number = 0; number < maker_.fields().size(); ++number) {
      const BoundField& field = maker_.fields()[number];
      batch.fields.push_back(field.media
                                 ? media_values(number, *field.media)
                                 : FieldValues{field.name, brought(field, column_values(field, batch.rows))});
    }
    if (maker_.has_map()) {
      for (const PendingSample* sample : samples_) batch.mapped.push_back(sample->mapped);
    }
    return batch;
  }

 private:
  template <typename T, typename Get>
  Array gather(DType dtype, Get get) const {
    Array array = Array::allocate(dtype, {std::ssize(samples_)});
    std::transform(samples_.begin(), samples_.end(), array.values<T>().begin(),
                   [&](const PendingSample* sample) { return static_cast<T>(get(*sample)); });
    return array;
  }

  // What `map` made of the samples may well go together, even if they did not.
  Collate collate_of(const BoundField& field) const {
    return maker_.has_map() && !samples_.empty() ? Collate::kList : field.collate;
  }

  // After `map`, the values go there only if they can be delivered as they are.
  bool is_bound_for_gpu(const BoundField& field) const {
    return field.gpu != nullptr && (!maker_.has_map() || samples_.empty());
  }

  Values brought(const BoundField& field, Values values) const {
    if (!is_bound_for_gpu(field)) return values;
    if (auto* array = std::get_if<Array>(&values)) bring(field, *array);
    if (auto* arrays = std::get_if<std::vector<Array>>(&values)) {
      for (Array& array : *arrays) bring(field, array);
    }
    if (auto* lists = std::get_if<std::vector<std::vector<Array>>>(&values)) bring(field, *lists);
    return values;
  }

  void bring(const BoundField& field, Array& array) const {
    const Video* video = field.media ? std::get_if<Video>(&field.media->spec) : nullptr;
    if (field.media && std::holds_alternative<Tensor>(field.media->spec) && !array.gpu)
      count_bytes(Count::kStagedBytes, array.size_bytes());
    array = destination_->bring(array, video != nullptr ? &video->output : nullptr);
  }

  void bring(const BoundField& field, std::vector<std::vector<Array>>& lists) const {
    for (std::vector<Array>& list : lists) {
      for (Array& array : list) bring(field, array);
    }
  }

  // Pictures are sent one by one, since padding comes after the floats are made. The rest takes one copy.
  Values collated(const BoundField& field, Cells cells, const Origin& origin) const {
    const auto has_one_on_gpu = [](const std::vector<Array>& cell) {
      return std::ranges::any_of(cell, [](const Array& array) { return array.gpu.has_value(); });
    };
    const bool piecewise = is_bound_for_gpu(field) && (std::holds_alternative<Video>(field.media->spec) ||
                                                       std::ranges::any_of(cells.arrays, has_one_on_gpu));
    if (!piecewise) return brought(field, collate(std::move(cells), collate_of(field), field.name, origin));
    bring(field, cells.arrays);
    return collate(std::move(cells), collate_of(field), field.name, origin, destination_);
  }

  Values column_values(const BoundField& field, const Array& rows) const {
    const Column& column = field.column;
    if (column.is_list() && !column.holds_media()) {
      Cells cells{.blank = array_of_cell(column, pending_.ordered.draws[0].row)};
      for (const PendingSample* sample : samples_)
        cells.arrays.push_back({array_of_cell(column, sample->draw.row)});
      return collate(std::move(cells), collate_of(field), field.name, [&](std::size_t sample, std::size_t) {
        return fmt::format("row {}", samples_[sample]->draw.row);
      });
    }
    if (column.holds_media() || field.collate == Collate::kList)
      return column.take(rows.values<std::int64_t>());
    const auto int_of = [&](const PendingSample& sample) { return column.int_at(sample.draw.row); };
    if (column.type() == ColumnType::kInt) return gather<std::int64_t>(DType::kInt64, int_of);
    if (column.type() == ColumnType::kBool) return gather<bool>(DType::kBool, int_of);
    return gather<double>(DType::kFloat64,
                          [&](const auto& sample) { return column.float_at(sample.draw.row); });
  }

  // As a rule every part was written in its slot, and nothing is copied. The gaps of failed samples are
  // closed, unless `map` may hold views of the slots or they are on a GPU.
  std::optional<Array> stack_in_place(std::size_t field) const {
    Array stack = pending_.stacks[field];
    if (samples_.empty() || !stack.data) return std::nullopt;
    const auto part = [&](std::size_t i) -> Array& { return samples_[i]->plan.parts[field][0].values; };
    const auto slot = [&](std::size_t i) { return stack.data.get() + i * part(i).size_bytes(); };
    const bool can_move = !maker_.has_map() && !stack.gpu;
    for (std::size_t i = 0; i < samples_.size(); ++i) {
      if (!is_stack_of(stack, part(i)) || (!can_move && part(i).data.get() != slot(i))) return std::nullopt;
    }
    for (std::size_t i = 0; i < samples_.size(); ++i) {
      if (part(i).data.get() == slot(i)) continue;
      std::memcpy(slot(i), part(i).data.get(), part(i).size_bytes());
      part(i).data = {stack.data, slot(i)};  // So that the batch can be assembled again.
    }
    stack.shape[0] = std::ssize(samples_);
    return stack;
  }

  FieldValues media_values(std::size_t number, const MediaField& media) const {
    const BoundField& field = maker_.fields()[number];
    const Origin origin = [&](std::size_t sample, std::size_t item) {
      const std::vector<Part>& parts = samples_[sample]->plan.parts[number];
      const std::string row = fmt::format("row {}", samples_[sample]->draw.row);
      return parts.empty() ? row
                           : fmt::format("{} ({})", without_secrets(parts[item].file().media.location), row);
    };
    const Cells empty{std::vector<std::vector<Array>>(samples_.size()), field.column.is_list()};
    Cells values = empty;
    std::vector<Fact> facts;
    std::vector<Cells> info;
    for (std::size_t i = 0; i < samples_.size(); ++i) {
      for (const Part& part : samples_[i]->plan.parts[number]) {
        values.arrays[i].push_back(part.values);
        facts = facts_of(part);
        info.resize(facts.size(), empty);
        for (std::size_t k = 0; k < facts.size(); ++k) info[k].arrays[i].push_back(facts[k].values);
      }
    }
    if (facts.empty()) {
      const Part blank =
          blank_part(media, maker_.variables_of(media, pending_.epoch, pending_.ordered.draws[0].row,
                                                *pending_.ordered.bucket));
      values.blank = blank.values;
      facts = facts_of(blank);
      info.resize(facts.size(), empty);
    }

    std::optional<Array> stack = stack_in_place(number);
    if (stack && field.gpu != nullptr) bring(field, *stack);
    FieldValues result{field.name, stack ? *stack : collated(field, std::move(values), origin)};
    for (std::size_t k = 0; k < facts.size(); ++k) {
      Cells& cells = info[k];
      cells.blank = facts[k].values;
      cells.fill = facts[k].fill;
      const bool listed = (field.collate == Collate::kList && (cells.are_lists || facts[k].for_each_frame)) ||
                          !have_one_rank(cells);
      result.info[facts[k].name] =
          collate(std::move(cells), listed ? Collate::kList : Collate::kPad, field.name, origin);
    }
    return result;
  }

  // A function may give one row several views and another none.
  static bool have_one_rank(const Cells& cells) {
    return std::all_of(cells.arrays.begin(), cells.arrays.end(), [&](const std::vector<Array>& cell) {
      return std::all_of(cell.begin(), cell.end(),
                         [&](const Array& one) { return one.shape.size() == cells.blank.shape.size(); });
    });
  }

  PendingBatch& pending_;
  const SampleMaker& maker_;
  Destination* destination_;
  std::vector<PendingSample*> samples_;
};

}  // namespace

Batch assemble(PendingBatch& pending, const SampleMaker& maker, Destination* destination) {
  return Assembler(pending, maker, destination).assemble();
}

const FieldValues& Batch::operator[](std::string_view name) const {
  const auto field =
      std::find_if(fields.begin(), fields.end(), [&](const FieldValues& own) { return own.name == name; });
  if (field == fields.end()) throw std::invalid_argument(fmt::format("the batch has no field '{}'", name));
  return *field;
}

}  // namespace stoker
