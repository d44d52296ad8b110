#include "stoker/dataset.h"

#include <fmt/format.h>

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

struct Dataset::Data {
  std::int64_t size = 0;
  std::vector<std::string> names;
  std::vector<Column> columns;
  std::vector<std::string> roots;
  std::vector<std::string> versions;
  std::vector<std::shared_ptr<const Storage>> storages;
  std::shared_ptr<const Storage> given_storage;  // One of those, or null.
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
  const std::size_t count = roots.size();
  return assemble(std::move(columns), std::move(roots), std::move(sources), std::vector<std::string>(count),
                  std::vector<std::shared_ptr<const Storage>>(count));
}

Dataset Dataset::assemble(NamedColumns columns, std::vector<std::string> roots,
                          std::vector<std::int32_t> sources, std::vector<std::string> versions,
                          std::vector<std::shared_ptr<const Storage>> storages) {
  if (versions.size() != roots.size() || storages.size() != roots.size())
    throw std::invalid_argument("every source needs one version and one storage");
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
  data->roots = std::move(roots);
  data->versions = std::move(versions);
  // The storage of a local folder says least about how to reach other places.
  for (std::size_t i = 0; i < storages.size() && !data->given_storage; ++i) {
    if (is_remote(data->roots[i])) data->given_storage = storages[i];
  }
  for (std::size_t i = 0; i < storages.size() && !data->given_storage; ++i) data->given_storage = storages[i];
  data->storage = data->given_storage ? data->given_storage : default_storage();
  data->storages = std::move(storages);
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
  return assemble(std::move(table), roots(), std::move(taken_sources), versions(), storages());
}

Dataset Dataset::with_columns(const NamedColumns& columns) const {
  NamedColumns table = this->columns();
  for (const auto& [name, column] : columns) set_column(table, name, column);
  return assemble(std::move(table), roots(), data_->sources, versions(), storages());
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
  return assemble(std::move(table), roots(), data_->sources, versions(), storages());
}

Dataset Dataset::with_versions(std::vector<std::string> versions) const {
  return assemble(columns(), roots(), data_->sources, std::move(versions), storages());
}

Dataset Dataset::with_storages(std::vector<std::shared_ptr<const Storage>> storages) const {
  return assemble(columns(), roots(), data_->sources, versions(), std::move(storages));
}

Dataset Dataset::concat(std::span<const Dataset> datasets) {
  if (datasets.empty()) throw std::invalid_argument("concat needs at least one dataset");
  std::vector<NamedColumns> tables;
  std::vector<std::string> roots;
  std::vector<std::int32_t> sources;
  std::vector<std::string> versions;
  std::vector<std::shared_ptr<const Storage>> storages;
  for (const Dataset& dataset : datasets) {
    tables.push_back(dataset.columns());
    const auto first_source = static_cast<std::int32_t>(roots.size());
    for (std::int64_t row = 0; row < dataset.size(); ++row)
      sources.push_back(first_source + dataset.source_of(row));
    roots.insert(roots.end(), dataset.roots().begin(), dataset.roots().end());
    versions.insert(versions.end(), dataset.versions().begin(), dataset.versions().end());
    storages.insert(storages.end(), dataset.storages().begin(), dataset.storages().end());
  }
  return assemble(stack(tables), std::move(roots), std::move(sources), std::move(versions),
                  std::move(storages));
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
  const int source = source_of(row);
  const Column& items = column.items();
  const auto [first, end] = column.items_of(row);
  const auto name_of = [&, first = first](std::int64_t item) {
    std::string name = "a column";
    for (std::size_t i = 0; i < data_->columns.size(); ++i) {
      if (data_->columns[i].data_ == column.data_) name = fmt::format("column '{}'", data_->names[i]);
    }
    return column.is_list() ? fmt::format("<{}, row {}, item {}>", name, row, item - first)
                            : fmt::format("<{}, row {}>", name, row);
  };
  const auto media_of = [&](std::int64_t item) -> Media {
    const std::string& root = data_->roots[source];
    // Files may be named by bare numbers.
    if (items.type() == ColumnType::kInt) return {locate_media(root, std::to_string(items.int_at(item)))};
    if (items.type() != ColumnType::kBytes) return {locate_media(root, items.text_at(item))};
    const auto [store, index] = items.blob_at(item);
    Media media = store == nullptr ? Media{} : store->media(index);
    if (media.location.empty()) return named(media, name_of(item));
    if (!media.opener) media.location = locate_media(root, media.location);
    return media;
  };

  std::vector<Media> all;
  const std::shared_ptr<const Storage>& own = data_->storages[source];
  for (std::int64_t item = first; item < end; ++item) {
    Media& media = all.emplace_back(media_of(item));
    if (own != data_->given_storage && is_remote(media.location))
      media = bound_to(media, own ? own : default_storage());
  }
  return all;
}

const std::shared_ptr<const Storage>& Dataset::storage() const { return data_->storage; }
const std::vector<std::shared_ptr<const Storage>>& Dataset::storages() const { return data_->storages; }
const std::vector<std::string>& Dataset::roots() const { return data_->roots; }
const std::vector<std::string>& Dataset::versions() const { return data_->versions; }

int Dataset::source_of(std::int64_t row) const {
  check_row(row, size());
  return data_->sources.empty() ? 0 : data_->sources[row];
}

std::span<const std::int32_t> Dataset::sources() const { return data_->sources; }

std::int64_t Dataset::source_size(int source) const {
  if (source < 0 || source >= std::ssize(data_->roots)) {
    throw std::out_of_range(fmt::format("there is no source {} among {}", source, data_->roots.size()));
  }
  return data_->sources.empty() ? size() : std::ssize(data_->rows_of_source[source]);
}

std::int64_t Dataset::source_row(int source, std::int64_t n) const {
  check_row(n, source_size(source));
  return data_->sources.empty() ? n : data_->rows_of_source[source][n];
}

}  // namespace stoker
