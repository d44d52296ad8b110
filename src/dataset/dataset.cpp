#include "stoker/dataset.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <atomic>
#include <stdexcept>
#include <unordered_set>

#include "dataset/columns.h"
#include "dataset/fingerprint.h"
#include "dataset/media_path.h"
#include "dataset/rows.h"
#include "stoker/errors.h"
#include "storage/location.h"

namespace stoker {
namespace {

Media named(const Media& media, const std::string& name) {
  return {name, [opener = media.opener, name](const Storage& storage) -> std::shared_ptr<ByteSource> {
            if (!opener) throw DataError(name, "the cell is empty");
            const auto source = opener(storage);
            return slice_source(source, {0, source->size()}, name);
          }};
}

Media bound_to(const Media& media, const std::shared_ptr<const Storage>& storage) {
  return {without_secrets(media.location), [media, storage](const Storage&) { return media.open(*storage); }};
}

}  // namespace

// Each has an item for each source.
struct Dataset::Homes {
  std::vector<std::string> roots;
  std::vector<std::string> versions;
  std::vector<std::shared_ptr<const Storage>> storages;
  std::vector<std::shared_ptr<const Blobs>> holders;

  template <typename T>
  Homes with(std::vector<T> Homes::*member, std::vector<T> items) const {
    if (items.size() != roots.size()) throw std::invalid_argument("there must be one for each source");
    Homes changed = *this;
    changed.*member = std::move(items);
    return changed;
  }

  void add(const Homes& others) {
    const auto extend = [](auto& own, const auto& theirs) {
      own.insert(own.end(), theirs.begin(), theirs.end());
    };
    extend(roots, others.roots);
    extend(versions, others.versions);
    extend(storages, others.storages);
    extend(holders, others.holders);
  }
};

struct Dataset::Data {
  std::int64_t size = 0;
  std::vector<std::string> names;
  std::vector<Column> columns;
  Homes homes;
  std::shared_ptr<const Storage> given_storage;  // One of theirs, or null.
  std::shared_ptr<const Storage> storage;
  // Both are empty when there is one source.
  std::vector<std::int32_t> sources;
  std::vector<std::vector<std::int64_t>> rows_of_source;
  // Zero until computed. Racing threads store the same value, and a fork finds no lock held.
  mutable std::atomic<std::uint64_t> fingerprint_high{0};
  mutable std::atomic<std::uint64_t> fingerprint_low{0};
};

Dataset::Dataset(std::shared_ptr<const Data> data) : data_(std::move(data)) {}

Dataset::Dataset() : Dataset(from_columns({}, "/")) {}

Dataset Dataset::from_columns(NamedColumns columns, const std::string& root) {
  return from_sources(std::move(columns), {root}, {});
}

Dataset Dataset::from_sources(NamedColumns columns, std::vector<std::string> roots,
                              std::vector<std::int32_t> sources) {
  Homes homes{std::move(roots)};
  homes.versions.resize(homes.roots.size());
  homes.storages.resize(homes.roots.size());
  homes.holders.resize(homes.roots.size());
  return assemble(std::move(columns), std::move(homes), std::move(sources));
}

Dataset Dataset::assemble(NamedColumns columns, Homes homes, std::vector<std::int32_t> sources) {
  std::vector<std::string>& roots = homes.roots;
  const auto& storages = homes.storages;
  auto data = std::make_shared<Data>();
  data->size = columns.empty() ? 0 : columns.front().second.size();
  std::unordered_set<std::string> seen;
  for (auto& [name, column] : columns) {
    if (!seen.insert(name).second)
      throw std::invalid_argument(fmt::format("two columns are named '{}'", name));
    if (column.size() != data->size) {
      throw std::invalid_argument(fmt::format("column '{}' has {} rows, but column '{}' has {}", name,
                                              column.size(), data->names.front(), data->size));
    }
    data->names.push_back(std::move(name));
    data->columns.push_back(std::move(column));
  }

  const auto has_root = [&](std::int32_t source) { return source >= 0 && source < std::ssize(roots); };
  const bool sources_implied = roots.size() == 1 && sources.empty();
  if (roots.empty() || (!sources_implied && std::ssize(sources) != data->size) ||
      !std::all_of(sources.begin(), sources.end(), has_root)) {
    throw std::invalid_argument("every row needs a source, and every source a root");
  }
  if (roots.size() > 1) {
    data->rows_of_source.resize(roots.size());
    for (std::int64_t row = 0; row < data->size; ++row) data->rows_of_source[sources[row]].push_back(row);
    data->sources = std::move(sources);
  }
  for (std::string& root : roots) root = absolute_root(root);
  // The storage of a local folder says least about how to reach other places.
  for (std::size_t i = 0; i < storages.size() && !data->given_storage; ++i) {
    if (is_remote(roots[i])) data->given_storage = storages[i];
  }
  for (std::size_t i = 0; i < storages.size() && !data->given_storage; ++i) data->given_storage = storages[i];
  data->storage = data->given_storage ? data->given_storage : default_storage();
  data->homes = std::move(homes);
  return Dataset(std::move(data));
}

std::int64_t Dataset::size() const { return data_->size; }

const std::vector<std::string>& Dataset::column_names() const { return data_->names; }

const Column& Dataset::column(std::string_view name) const {
  const auto index = find_name(data_->names, name);
  if (!index) {
    throw std::invalid_argument(
        fmt::format("there is no column '{}'; the columns are '{}'", name, fmt::join(data_->names, "', '")));
  }
  return data_->columns[*index];
}

NamedColumns Dataset::columns() const {
  NamedColumns table;
  for (std::size_t i = 0; i < data_->names.size(); ++i)
    table.emplace_back(data_->names[i], data_->columns[i]);
  return table;
}

Dataset Dataset::take(std::span<const std::int64_t> rows) const {
  std::vector<std::int32_t> taken_sources;
  for (const std::int64_t row : rows) {
    check_row(row, size());
    if (!data_->sources.empty()) taken_sources.push_back(data_->sources[row]);
  }
  NamedColumns table = columns();
  for (auto& [name, column] : table) column = column.take(rows);
  return assemble(std::move(table), data_->homes, std::move(taken_sources));
}

Dataset Dataset::with_columns(const NamedColumns& columns) const {
  NamedColumns table = this->columns();
  for (const auto& [name, column] : columns) set_column(table, name, column);
  return assemble(std::move(table), data_->homes, data_->sources);
}

Dataset Dataset::select(std::span<const std::string> names) const {
  if (names.empty()) throw std::invalid_argument("columns cannot be empty");
  NamedColumns table;
  for (const std::string& name : names) {
    const auto index = find_name(data_->names, name);
    if (!index)
      throw std::invalid_argument(
          fmt::format("columns= names '{}', but the source has no such column; its columns are '{}'", name,
                      fmt::join(data_->names, "', '")));
    table.emplace_back(data_->names[*index], data_->columns[*index]);
  }
  return assemble(std::move(table), data_->homes, data_->sources);
}

Dataset Dataset::with_versions(std::vector<std::string> versions) const {
  return assemble(columns(), data_->homes.with(&Homes::versions, std::move(versions)), data_->sources);
}

Dataset Dataset::with_storages(std::vector<std::shared_ptr<const Storage>> storages) const {
  return assemble(columns(), data_->homes.with(&Homes::storages, std::move(storages)), data_->sources);
}

Dataset Dataset::with_holders(std::vector<std::shared_ptr<const Blobs>> holders) const {
  return assemble(columns(), data_->homes.with(&Homes::holders, std::move(holders)), data_->sources);
}

Dataset Dataset::concat(std::span<const Dataset> datasets) {
  if (datasets.empty()) throw std::invalid_argument("concat needs at least one dataset");
  std::vector<NamedColumns> tables;
  Homes homes;
  std::vector<std::int32_t> sources;
  for (const Dataset& dataset : datasets) {
    tables.push_back(dataset.columns());
    const auto first_source = static_cast<std::int32_t>(homes.roots.size());
    for (std::int64_t row = 0; row < dataset.size(); ++row)
      sources.push_back(first_source + dataset.source_of(row));
    homes.add(dataset.data_->homes);
  }
  return assemble(stack(tables), std::move(homes), std::move(sources));
}

std::string Dataset::fingerprint() const {
  Fingerprint value{data_->fingerprint_high, data_->fingerprint_low};
  if (value.high == 0 || value.low == 0) {
    value = fingerprint_of(data_->names, data_->columns);
    data_->fingerprint_high = value.high;
    data_->fingerprint_low = value.low;
  }
  return fmt::format("{:016x}{:016x}", value.high, value.low);
}

std::string Dataset::locate(const Column& column, std::int64_t row) const {
  if (column.is_list()) throw std::invalid_argument("the column holds lists, not one path in each row");
  return media(column, row).front().location;
}

std::vector<Media> Dataset::media(const Column& column, std::int64_t row) const {
  check_row(row, size());
  const auto [first, end] = column.items_of(row);
  std::vector<Media> all;
  all.reserve(end - first);
  for (std::int64_t item = 0; item < end - first; ++item) all.push_back(media(column, row, item));
  return all;
}

Media Dataset::media(const Column& column, std::int64_t row, std::int64_t item) const {
  const int source = source_of(row);
  const Column& items = column.items();
  const auto [first, end] = column.items_of(row);
  if (item < 0 || item >= end - first)
    throw std::out_of_range(fmt::format("row {} has no item {}", row, item));
  const auto cell_name = [&] {
    std::string name = "a column";
    for (std::size_t i = 0; i < data_->columns.size(); ++i) {
      if (data_->columns[i].data_ == column.data_) name = fmt::format("column '{}'", data_->names[i]);
    }
    return column.is_list() ? fmt::format("<{}, row {}, item {}>", name, row, item)
                            : fmt::format("<{}, row {}>", name, row);
  };
  const auto named_by = [&](std::string_view cell) -> Media {
    const std::shared_ptr<const Blobs>& holder = data_->homes.holders[source];
    if (std::optional<Media> held = holder ? holder->find(cell) : std::nullopt) return std::move(*held);
    return {locate_media(data_->homes.roots[source], cell)};
  };
  const auto media_at = [&](std::int64_t place) -> Media {
    // Files may be named by bare numbers.
    if (items.type() == ColumnType::kInt) return named_by(std::to_string(items.int_at(place)));
    if (items.type() != ColumnType::kBytes) return named_by(items.text_at(place));
    const auto [store, index] = items.blob_at(place);
    const Media media = store == nullptr ? Media{} : store->media(index);
    if (media.location.empty()) return named(media, cell_name());
    return media.opener ? media : named_by(media.location);
  };

  Media media = media_at(first + item);
  const std::shared_ptr<const Storage>& own = data_->homes.storages[source];
  if (own == data_->given_storage || !is_remote(media.location)) return media;
  return bound_to(media, own ? own : default_storage());
}

const std::shared_ptr<const Storage>& Dataset::storage() const { return data_->storage; }
const std::vector<std::shared_ptr<const Storage>>& Dataset::storages() const { return data_->homes.storages; }
const std::vector<std::string>& Dataset::roots() const { return data_->homes.roots; }
const std::vector<std::string>& Dataset::versions() const { return data_->homes.versions; }
const std::vector<std::shared_ptr<const Blobs>>& Dataset::holders() const { return data_->homes.holders; }

int Dataset::source_of(std::int64_t row) const {
  check_row(row, size());
  return data_->sources.empty() ? 0 : data_->sources[row];
}

std::span<const std::int32_t> Dataset::sources() const { return data_->sources; }

std::int64_t Dataset::source_size(int source) const {
  if (source < 0 || source >= std::ssize(data_->homes.roots)) {
    throw std::out_of_range(fmt::format("there is no source {} among {}", source, data_->homes.roots.size()));
  }
  return data_->sources.empty() ? size() : std::ssize(data_->rows_of_source[source]);
}

std::int64_t Dataset::source_row(int source, std::int64_t n) const {
  check_row(n, source_size(source));
  return data_->sources.empty() ? n : data_->rows_of_source[source][n];
}

}  // namespace stoker
