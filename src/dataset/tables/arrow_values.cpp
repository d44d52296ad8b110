#include "dataset/tables/arrow_values.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <chrono>
#include <cmath>
#include <cstring>
#include <span>
#include <stdexcept>

#include "dataset/manifests/manifest_limits.h"

namespace stoker {
namespace {

using Kind = ArrowType::Kind;
using Layout = ArrowType::Layout;

struct Format {
  std::string_view start;
  Kind kind;
  std::int64_t width = 0;
  std::int64_t scale = 0;
  Layout layout = Layout::kFixed;
};

// clang-format off
constexpr Format kFormats[] = {
    {"n", Kind::kNull}, {"b", Kind::kBool},
    {"c", Kind::kSigned, 1}, {"s", Kind::kSigned, 2}, {"i", Kind::kSigned, 4}, {"l", Kind::kSigned, 8},
    {"C", Kind::kUnsigned, 1}, {"S", Kind::kUnsigned, 2}, {"I", Kind::kUnsigned, 4}, {"L", Kind::kUnsigned, 8},
    {"e", Kind::kFloat, 2}, {"f", Kind::kFloat, 4}, {"g", Kind::kFloat, 8}, {"d:", Kind::kDecimal, 16},
    {"u", Kind::kText, 4, 0, Layout::kOffsets}, {"U", Kind::kText, 8, 0, Layout::kOffsets},
    {"z", Kind::kBytes, 4, 0, Layout::kOffsets}, {"Z", Kind::kBytes, 8, 0, Layout::kOffsets},
    {"vu", Kind::kText, 4, 0, Layout::kViews}, {"vz", Kind::kBytes, 4, 0, Layout::kViews}, {"w:", Kind::kBytes},
    {"tdD", Kind::kDate, 4}, {"tdm", Kind::kDate, 8},
    {"tts", Kind::kSeconds, 4}, {"ttm", Kind::kSeconds, 4, 3}, {"ttu", Kind::kSeconds, 8, 6}, {"ttn", Kind::kSeconds, 8, 9},
    {"tDs", Kind::kSeconds, 8}, {"tDm", Kind::kSeconds, 8, 3}, {"tDu", Kind::kSeconds, 8, 6}, {"tDn", Kind::kSeconds, 8, 9},
    {"tss:", Kind::kTimestamp, 8}, {"tsm:", Kind::kTimestamp, 8, 3}, {"tsu:", Kind::kTimestamp, 8, 6},
    {"tsn:", Kind::kTimestamp, 8, 9},
    {"+l", Kind::kList, 4, 0, Layout::kOffsets}, {"+L", Kind::kList, 8, 0, Layout::kOffsets}, {"+w:", Kind::kList},
    {"+vl", Kind::kList, 4, 0, Layout::kViews}, {"+vL", Kind::kList, 8, 0, Layout::kViews},
    {"+m", Kind::kMap, 4, 0, Layout::kOffsets}, {"+s", Kind::kStruct}, {"+r", Kind::kRuns}};
// clang-format on

// The n-th of some numbers between commas.
std::optional<std::int64_t> parameter(std::string_view list, int n) {
  for (; n > 0; --n) list.remove_prefix(std::min(list.find(','), list.size() - 1) + 1);
  std::int64_t value = 0;
  if (std::from_chars(list.data(), list.data() + list.size(), value).ec != std::errc()) return std::nullopt;
  return value;
}

double from_half(std::uint16_t bits) {
  const int exponent = bits >> 10 & 31;
  const int fraction = bits & 1023;
  const double size = exponent == 31  ? (fraction == 0 ? INFINITY : NAN)
                      : exponent == 0 ? std::ldexp(fraction, -24)
                                      : std::ldexp(fraction + 1024, exponent - 25);
  return bits >> 15 != 0 ? -size : size;
}

// The quotient rounded down, and what remains.
std::pair<std::int64_t, std::int64_t> divide(std::int64_t number, std::int64_t by) {
  const std::int64_t rest = number % by;
  return {number / by - (rest < 0 ? 1 : 0), rest < 0 ? rest + by : rest};
}

std::string iso_date(std::int64_t days) {
  constexpr std::int64_t kMostDays = 10'000'000;  // The calendar's years end at 32767.
  const std::chrono::year_month_day date{
      std::chrono::sys_days(std::chrono::days(std::clamp(days, -kMostDays, kMostDays)))};
  return fmt::format("{:04}-{:02}-{:02}", static_cast<int>(date.year()), static_cast<unsigned>(date.month()),
                     static_cast<unsigned>(date.day()));
}

std::string iso_timestamp(std::int64_t ticks, const ArrowType& type) {
  const auto [seconds, fraction] = divide(ticks, std::llround(std::pow(10, type.scale)));
  const auto [days, time] = divide(seconds, 86400);
  return fmt::format("{}T{:02}:{:02}:{:02}{}{}", iso_date(days), time / 3600, time / 60 % 60, time % 60,
                     fraction == 0 ? "" : fmt::format(".{:0{}}", fraction, type.scale),
                     type.is_utc ? "Z" : "");
}

std::string in_quotes(std::string_view text) {
  std::string json = "\"";
  for (const char c : text) {
    constexpr std::string_view kEscaped = "\"\\\b\f\n\r\t";
    if (const std::size_t at = kEscaped.find(c); at != std::string_view::npos) {
      json += {'\\', "\"\\bfnrt"[at]};
    } else if (static_cast<unsigned char>(c) < ' ') {
      json += fmt::format("\\u{:04x}", static_cast<int>(c));
    } else {
      json += c;
    }
  }
  return json + '"';
}

}  // namespace

ArrowType::ArrowType(const ArrowSchema& schema, int depth) : name(schema.name != nullptr ? schema.name : "") {
  const std::string_view format = schema.format;
  const auto refuse = [&] {
    throw std::invalid_argument(fmt::format(
        "'{}' has the Arrow type '{}', which no column can hold; convert it or leave it out", name, format));
  };
  const auto* found = std::find_if(std::begin(kFormats), std::end(kFormats), [&](const Format& known) {
    return known.start.ends_with(':') ? format.starts_with(known.start) : format == known.start;
  });
  if (found == std::end(kFormats) || depth > kMaxJsonDepth) refuse();
  if (schema.dictionary != nullptr) {
    ArrowSchema indices = schema;
    indices.dictionary = nullptr;
    kind = Kind::kDictionary;
    children.emplace_back(indices, depth + 1);
    children.emplace_back(*schema.dictionary, depth + 1);
    return;
  }
  const std::string_view parameters = format.substr(found->start.size());
  kind = found->kind;
  layout = found->layout;
  width = found->start.ends_with("w:") ? parameter(parameters, 0).value_or(0) : found->width;
  scale = found->scale;
  is_utc = kind == Kind::kTimestamp && !parameters.empty();
  if (kind == Kind::kDecimal) {
    scale = parameter(parameters, 1).value_or(0);
    width = parameter(parameters, 2).value_or(128) / 8;
    if (width > 16) refuse();
  }
  for (std::int64_t i = 0; i < schema.n_children; ++i) children.emplace_back(*schema.children[i], depth + 1);
}

const ArrowType& ArrowType::plain() const {
  return kind == Kind::kDictionary || kind == Kind::kRuns ? children[1].plain() : *this;
}

const ArrowType* ArrowType::child(std::string_view wanted) const {
  const auto found = std::find_if(children.begin(), children.end(),
                                  [&](const ArrowType& type) { return type.name == wanted; });
  return kind == Kind::kStruct && found != children.end() ? &*found : nullptr;
}

template <typename T>
T ArrowValue::element(int buffer, std::int64_t index) const {
  T value;  // Buffers need not be aligned.
  std::memcpy(&value, static_cast<const char*>(array_->buffers[buffer]) + index * sizeof value, sizeof value);
  return value;
}

ArrowValue::ArrowValue(const ArrowType& type, const ArrowArray& array, std::int64_t index)
    : type_(&type), array_(&array), index_(array.offset + index) {
  if (index < 0 || index >= array.length)
    throw std::invalid_argument("an Arrow array is shorter than another says");
  if (type.kind == Kind::kRuns) {
    const ArrowArray& ends = *array.children[0];
    std::int64_t low = 0;
    for (std::int64_t high = ends.length; low < high;) {
      const std::int64_t middle = (low + high) / 2;
      if (ArrowValue(type.children[0], ends, middle).wide() <= index_) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    *this = ArrowValue(type.children[1], *array.children[1], low);
    return;
  }
  is_null_ = type.kind == Kind::kNull || (array.null_count != 0 && array.buffers[0] != nullptr &&
                                          (element<std::uint8_t>(0, index_ / 8) >> index_ % 8 & 1) == 0);
  if (type.kind == Kind::kDictionary && !is_null_) {
    const auto entry = static_cast<std::int64_t>(ArrowValue(type.children[0], array, index).wide());
    *this = ArrowValue(type.children[1], *array.dictionary, entry);
  }
}

std::int64_t ArrowValue::signed_at(int buffer, std::int64_t index) const {
  if (type_->width == 1) return element<std::int8_t>(buffer, index);
  if (type_->width == 2) return element<std::int16_t>(buffer, index);
  return type_->width == 4 ? element<std::int32_t>(buffer, index) : element<std::int64_t>(buffer, index);
}

__int128 ArrowValue::wide() const {
  if (type_->kind == Kind::kBool) return element<std::uint8_t>(1, index_ / 8) >> index_ % 8 & 1;
  if (type_->width == 16) return element<__int128>(1, index_);
  const __int128 value = signed_at(1, index_);
  return type_->kind == Kind::kUnsigned && value < 0 ? value + (__int128{1} << 8 * type_->width) : value;
}

std::optional<std::int64_t> ArrowValue::integer() const {
  if (type_->kind == Kind::kFloat || type_->scale != 0) return std::nullopt;
  const __int128 value = wide();
  if (value < INT64_MIN || value > INT64_MAX) return std::nullopt;
  return static_cast<std::int64_t>(value);
}

double ArrowValue::number() const {
  if (type_->kind != Kind::kFloat) return static_cast<double>(wide()) / std::pow(10, type_->scale);
  if (type_->width == 2) return from_half(element<std::uint16_t>(1, index_));
  return type_->width == 4 ? element<float>(1, index_) : element<double>(1, index_);
}

std::string_view ArrowValue::bytes() const {
  const auto in_buffer = [&](int buffer, std::int64_t start, std::int64_t size) {
    return size == 0 ? std::string_view()
                     : std::string_view(static_cast<const char*>(array_->buffers[buffer]) + start, size);
  };
  if (type_->layout == Layout::kFixed) return in_buffer(1, index_ * type_->width, type_->width);
  if (type_->layout == Layout::kOffsets) return in_buffer(2, signed_at(1, index_), size());
  // A view is four numbers: the size, and then up to twelve bytes, or else a prefix, a buffer and an offset.
  const auto view = [&](int n) { return element<std::int32_t>(1, 4 * index_ + n); };
  return view(0) <= 12 ? in_buffer(1, 16 * index_ + 4, view(0)) : in_buffer(2 + view(2), view(3), view(0));
}

std::int64_t ArrowValue::size() const {
  if (type_->kind == Kind::kStruct) return std::ssize(type_->children);
  if (type_->layout == Layout::kFixed) return type_->width;
  return type_->layout == Layout::kViews ? signed_at(2, index_)
                                         : signed_at(1, index_ + 1) - signed_at(1, index_);
}

ArrowValue ArrowValue::operator[](std::int64_t n) const {
  if (type_->kind == Kind::kStruct) return {type_->children[n], *array_->children[n], index_};
  const std::int64_t first = type_->layout == Layout::kFixed ? index_ * type_->width : signed_at(1, index_);
  return {type_->children[0], *array_->children[0], first + n};
}

std::string ArrowValue::text() const {
  if (is_null_) return {};
  switch (type_->kind) {
    case Kind::kText:
      return std::string(bytes());
    case Kind::kBytes: {
      const auto raw = std::span(reinterpret_cast<const unsigned char*>(bytes().data()), bytes().size());
      return fmt::format("{:02x}", fmt::join(raw, ""));
    }
    case Kind::kDate:
      return iso_date(divide(signed_at(1, index_), type_->width == 4 ? 1 : 86'400'000).first);
    case Kind::kTimestamp:
      return iso_timestamp(signed_at(1, index_), *type_);
    case Kind::kBool:
      return wide() != 0 ? "true" : "false";
    case Kind::kList:
    case Kind::kMap:
    case Kind::kStruct:
      return json();
    default:
      if (type_->kind != Kind::kFloat && type_->scale == 0) return fmt::format("{}", wide());
      const std::string digits = fmt::format("{}", number());
      return digits.find_first_of(".en") == std::string::npos ? digits + ".0" : digits;
  }
}

std::string ArrowValue::json() const {
  const Kind kind = type_->kind;
  if (is_null_ || (kind == Kind::kFloat && std::isnan(number()))) return "null";
  const bool is_infinite = kind == Kind::kFloat && std::isinf(number());
  if (kind == Kind::kText || kind == Kind::kBytes || kind == Kind::kDate || kind == Kind::kTimestamp ||
      is_infinite)
    return in_quotes(text());
  if (kind != Kind::kList && kind != Kind::kMap && kind != Kind::kStruct) return text();
  std::string parts;
  for (std::int64_t n = 0; n < size(); ++n) {
    const ArrowValue part = (*this)[n];
    if (n > 0) parts += ',';
    if (kind != Kind::kList)
      parts += in_quotes(kind == Kind::kMap ? part[0].text() : type_->children[n].name) + ':';
    parts += kind == Kind::kMap ? part[1].json() : part.json();
  }
  return kind == Kind::kList ? fmt::format("[{}]", parts) : fmt::format("{{{}}}", parts);
}

}  // namespace stoker
