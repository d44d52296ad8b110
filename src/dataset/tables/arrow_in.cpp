// From a stream of Arrow's C interface to columns.
#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <stdexcept>
#include <system_error>
#include <utility>

#include "dataset/blobs.h"
#include "dataset/manifests/text_cells.h"
#include "dataset/rows.h"
#include "dataset/tables/arrow_values.h"
#include "stoker/dataset.h"
#include "stoker/errors.h"

namespace stoker {
namespace {

using Kind = ArrowType::Kind;
using SharedBatch = std::shared_ptr<const ArrowOwner<ArrowArray>>;

// Hugging Face's form of a picture, a video or a sound.
bool is_media_struct(const ArrowType& type) {
  const auto has = [&](const char* name, Kind kind) {
    const ArrowType* child = type.child(name);
    return child != nullptr && (child->plain().kind == kind || child->kind == Kind::kNull);
  };
  return type.children.size() == 2 && has("bytes", Kind::kBytes) && has("path", Kind::kText);
}

bool nests(const ArrowType& type) {
  return type.kind == Kind::kList || type.kind == Kind::kMap ||
         (type.kind == Kind::kStruct && !is_media_struct(type));
}

class Builder {
 public:
  Builder() = default;
  Builder(const Builder&) = delete;
  Builder& operator=(const Builder&) = delete;
  virtual ~Builder() = default;

  virtual void add(const ArrowValue& value, const SharedBatch& batch) = 0;
  virtual Column finish() = 0;
};

class Texts final : public Builder {
 public:
  void add(const ArrowValue& value, const SharedBatch&) override {
    !value.is_null() && value.type().kind == Kind::kText ? cells_.add(value.bytes())
                                                         : cells_.add(value.text());
  }
  Column finish() override { return std::move(cells_).finish(); }

 private:
  TextCells cells_;
};

class Floats final : public Builder {
 public:
  void add(const ArrowValue& value, const SharedBatch&) override {
    values_.push_back(value.is_null() ? NAN : value.number());
  }
  Column finish() override { return Column::of_floats(std::move(values_)); }

 private:
  std::vector<double> values_;
};

// As in a manifest, gaps make floats of them, and they are text where a digit would be lost.
class Integers final : public Builder {
 public:
  explicit Integers(bool are_bools) : are_bools_(are_bools) {}

  void add(const ArrowValue& value, const SharedBatch&) override {
    const std::optional<std::int64_t> integer = value.is_null() ? std::nullopt : value.integer();
    if (!integer) others_.emplace_back(values_.size(), value.text());
    values_.push_back(integer.value_or(0));
  }

  Column finish() override {
    if (others_.empty())
      return are_bools_ ? Column::of_bools({values_.begin(), values_.end()})
                        : Column::of_ints(std::move(values_));
    constexpr std::int64_t kLargestExact = std::int64_t{1} << 53;
    const auto is_exact = [](std::int64_t value) {
      return value >= -kLargestExact && value <= kLargestExact;
    };
    const auto is_gap = [](const auto& other) { return other.second.empty(); };
    if (std::all_of(values_.begin(), values_.end(), is_exact) &&
        std::all_of(others_.begin(), others_.end(), is_gap)) {
      std::vector<double> floats(values_.begin(), values_.end());
      for (const auto& [row, text] : others_) floats[row] = NAN;
      return Column::of_floats(std::move(floats));
    }
    std::vector<std::string> texts;
    texts.reserve(values_.size());
    for (const std::int64_t value : values_) texts.push_back(std::to_string(value));
    for (const auto& [row, text] : others_) texts[row] = text;
    return Column::of_texts(texts);
  }

 private:
  bool are_bools_;
  std::vector<std::int64_t> values_;
  std::vector<std::pair<std::size_t, std::string>> others_;
};

// Bytes stay in their batches, which may be mapped from a file far larger than memory.
class ByteStrings final : public Builder {
 public:
  void add(const ArrowValue& value, const SharedBatch& batch) override {
    if (value.is_null()) {
      indices_.push_back(-1);
    } else if (value.type().kind == Kind::kBytes) {
      if (batches_.empty() || batches_.back() != batch) batches_.push_back(batch);
      indices_.push_back(std::ssize(cells_));
      cells_.push_back(value.bytes());
    } else if (const ArrowValue bytes = member(value, "bytes");
               !bytes.is_null() || member(value, "path").text().empty()) {
      add(bytes, batch);
    } else {
      path_rows_.push_back(indices_.size());
      indices_.push_back(-1);
      paths_.add(member(value, "path").bytes());
    }
  }

  Column finish() override {
    const bool only_paths = cells_.empty() && !path_rows_.empty();
    for (std::int64_t next = std::ssize(cells_); const std::size_t row : path_rows_) indices_[row] = next++;
    if (only_paths) {
      std::replace(indices_.begin(), indices_.end(), std::int64_t{-1}, paths_.size());
      paths_.add("");
      return std::move(paths_).finish().take(indices_);
    }
    return Column::of_blobs(
        {blobs_in_memory(std::move(cells_), std::make_shared<std::vector<SharedBatch>>(std::move(batches_))),
         blobs_at_paths(std::move(paths_).finish())},
        std::move(indices_));
  }

 private:
  static ArrowValue member(const ArrowValue& value, const char* name) {
    return value[value.type().child(name) - value.type().children.data()];
  }

  std::vector<std::int64_t> indices_;
  std::vector<std::string_view> cells_;
  std::vector<SharedBatch> batches_;
  TextCells paths_;
  std::vector<std::size_t> path_rows_;
};

class Lists final : public Builder {
 public:
  explicit Lists(std::unique_ptr<Builder> items) : items_(std::move(items)) {}

  void add(const ArrowValue& value, const SharedBatch& batch) override {
    const std::int64_t size = value.is_null() ? 0 : value.size();
    for (std::int64_t n = 0; n < size; ++n) items_->add(value[n], batch);
    offsets_.push_back(offsets_.back() + size);
  }
  Column finish() override { return Column::of_lists(items_->finish(), std::move(offsets_)); }

 private:
  std::unique_ptr<Builder> items_;
  std::vector<std::int64_t> offsets_{0};
};

std::unique_ptr<Builder> builder_for(const ArrowType& field) {
  const ArrowType& type = field.plain();
  if (type.kind == Kind::kList && !nests(type.children[0].plain()))
    return std::make_unique<Lists>(builder_for(type.children[0]));
  if (type.kind == Kind::kBytes || is_media_struct(type)) return std::make_unique<ByteStrings>();
  const bool is_decimal = type.kind == Kind::kDecimal;
  if (type.kind == Kind::kFloat || type.kind == Kind::kSeconds || (is_decimal && type.scale != 0))
    return std::make_unique<Floats>();
  if (type.kind == Kind::kBool || type.kind == Kind::kSigned || type.kind == Kind::kUnsigned || is_decimal)
    return std::make_unique<Integers>(type.kind == Kind::kBool);
  return std::make_unique<Texts>();
}

}  // namespace

Dataset Dataset::from_arrow(ArrowArrayStream* stream, const std::string& root) {
  if (stream->release == nullptr) throw std::invalid_argument("the Arrow stream has been read already");
  ArrowOwner<ArrowArrayStream> owned(*stream);
  const auto check = [&](int code) {
    if (code == 0) return;
    const char* cause = owned.get_last_error(&owned);
    throw DataError("the Arrow stream", cause != nullptr ? cause : std::generic_category().message(code));
  };
  ArrowOwner<ArrowSchema> schema;
  check(owned.get_schema(&owned, &schema));
  const ArrowType type(schema);
  // A stream of single values is one column.
  const bool is_table = type.kind == Kind::kStruct;
  const std::span<const ArrowType> fields = is_table ? std::span(type.children) : std::span(&type, 1);
  std::vector<std::unique_ptr<Builder>> builders;
  for (const ArrowType& field : fields) builders.push_back(builder_for(field));

  for (;;) {
    const auto batch = std::make_shared<ArrowOwner<ArrowArray>>();
    check(owned.get_next(&owned, batch.get()));
    if (batch->release == nullptr) break;
    for (std::size_t i = 0; i < fields.size(); ++i) {
      // On its own, so that a column of bytes does not keep the others in memory.
      const SharedBatch array =
          is_table ? std::make_shared<ArrowOwner<ArrowArray>>(*batch->children[i]) : batch;
      for (std::int64_t row = 0; row < batch->length; ++row) {
        poll_at(row);
        builders[i]->add(ArrowValue(fields[i], *array, is_table ? batch->offset + row : row), array);
      }
    }
  }
  NamedColumns columns;
  for (std::size_t i = 0; i < fields.size(); ++i)
    columns.emplace_back(is_table ? fields[i].name : "path", builders[i]->finish());
  return from_columns(std::move(columns), root);
}

}  // namespace stoker
