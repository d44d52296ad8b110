#include "sample/variables.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <stdexcept>

#include "stoker/errors.h"

namespace stoker {
namespace {

// Offers each of a spec's members by name, and sets the one that is asked for. Without `numbers`, only looks.
class Assigner {
 public:
  Assigner(const std::string& parameter, const Numbers* numbers) : parameter_(parameter), numbers_(numbers) {}

  void operator()(Video& video) {
    offer_or_none("start", video.start), offer_or_none("end", video.end), offer("copies", video.copies);
  }
  void operator()(Audio& audio) {
    offer_or_none("start", audio.start), offer_or_none("end", audio.end);
    offer_or_none("duration", audio.duration), offer("rate", audio.rate), offer("channels", audio.channels);
  }
  template <typename... Kinds>
  void operator()(std::variant<Kinds...>& spec) {
    std::visit(*this, spec);
  }

  void operator()(Clip& clip) {
    offer("count", clip.count), offer("stride", clip.stride), offer("fps", clip.fps);
    offer("clips", clip.clips);
  }
  void operator()(Segments& segments) { offer("count", segments.count); }
  void operator()(Uniform& uniform) {
    offer("count", uniform.count), offer("fps", uniform.fps), offer("multiple", uniform.multiple);
    offer("min", uniform.min), offer("max", uniform.max);
  }
  void operator()(At& at) {
    offer("indices", at.indices), offer("times", at.times);
    if (numbers_ != nullptr && (parameter_ == "indices" || parameter_ == "times")) at.clips = numbers_->rows;
    offer("offsets", at.offsets), offer("tolerance", at.tolerance);
  }

  void operator()(Resize& resize) {
    if (resize.size) takes("size", 2, 2);  // One number could mean a square or the short side.
    offer("size", resize.size), offer("short_side", resize.short_side), offer("cover", resize.cover);
  }
  void operator()(Crop& crop) { offer("size", crop.size); }
  void operator()(RandomResizedCrop& crop) {
    offer("size", crop.size), offer("scale", crop.scale), offer("ratio", crop.ratio);
  }
  void operator()(Flip& flip) { offer("p", flip.p); }
  void operator()(Box& box) {
    std::array<double, 4> edges = {box.top, box.left, box.height, box.width};
    offer("box", edges);
    box = {edges[0], edges[1], edges[2], edges[3]};
  }
  void operator()(ColorJitter& jitter) {
    offer_spread("brightness", jitter.brightness, 1), offer_spread("contrast", jitter.contrast, 1);
    offer_spread("saturation", jitter.saturation, 1), offer_spread("hue", jitter.hue, 0);
  }
  void operator()(Map&) {}

  bool found() const { return found_; }

 private:
  // Whether the member is to be set now, from `least` to `most` numbers.
  bool takes(const std::string& name, std::size_t least, std::size_t most) {
    if (name != parameter_) return false;
    found_ = true;
    if (numbers_ == nullptr) return false;
    if (const std::size_t count = numbers_->values.size(); count < least || count > most) {
      throw std::invalid_argument(
          fmt::format("{} takes {} number{}, not {}", label(),
                      least == most ? std::to_string(most) : fmt::format("{} or {}", least, most),
                      most == 1 ? "" : "s", count));
    }
    return true;
  }

  std::string label() const { return parameter_ == "count" ? "n" : parameter_; }

  template <typename Number>
  Number as(double value) const {
    if (std::is_integral_v<Number> && !(value == std::floor(value) && std::abs(value) <= INT32_MAX)) {
      throw std::invalid_argument(fmt::format("{} takes whole numbers, not {}", label(), value));
    }
    return static_cast<Number>(value);
  }

  template <typename Number>
  void offer(const std::string& name, Number& number) {
    if (takes(name, 1, 1)) number = as<Number>(numbers_->values[0]);
  }
  void offer(const std::string& name, Size& size) {
    if (takes(name, 1, 2)) size = {as<int>(numbers_->values.front()), as<int>(numbers_->values.back())};
    offer(name + ".height", size.height), offer(name + ".width", size.width);
  }
  template <typename Member>
  void offer(const std::string& name, std::optional<Member>& member) {
    if (member) offer(name, *member);
  }
  template <std::size_t Count>
  void offer(const std::string& name, std::array<double, Count>& members) {
    if (takes(name, Count, Count)) std::copy_n(numbers_->values.begin(), Count, members.begin());
    offer_each(name, members);
  }
  template <typename Number>
  void offer(const std::string& name, std::vector<Number>& members) {
    if (takes(name, 0, SIZE_MAX)) {
      members.clear();
      for (const double value : numbers_->values) members.push_back(as<Number>(value));
    }
    offer_each(name, members);
  }
  void offer_each(const std::string& name, auto& members) {
    if (!parameter_.starts_with(name + ".")) return;
    for (std::size_t i = 0; i < members.size(); ++i) offer(fmt::format("{}.{}", name, i), members[i]);
  }

  // A missing number leaves the member out.
  void offer_or_none(const std::string& name, std::optional<double>& member) {
    if (!takes(name, 0, 1)) return;
    const bool missing = numbers_->values.empty() || std::isnan(numbers_->values[0]);
    member = missing ? std::nullopt : std::optional(numbers_->values[0]);
  }

  // One number is a distance to either side of `centre`.
  void offer_spread(const std::string& name, std::array<double, 2>& range, double centre) {
    if (takes(name, 1, 2) && numbers_->values.size() == 1) {
      range = {centre - numbers_->values[0], centre + numbers_->values[0]};
      if (centre > 0) range[0] = std::max(range[0], 0.0);
    } else {
      offer(name, range);
    }
  }

  const std::string& parameter_;
  const Numbers* numbers_;
  bool found_ = false;
};

template <typename Spec>
bool has_member(Spec& spec, const std::string& parameter) {
  Assigner assigner(parameter, nullptr);
  assigner(spec);
  return assigner.found();
}

bool bounds_window(const std::string& parameter) {
  return parameter == "start" || parameter == "end" || parameter == "duration";
}

template <typename Spec>
void settle_spec(const Variables& variables, Spec& spec, std::optional<int> op, Key key) {
  const Variable* latest = nullptr;
  bool by_function = false;
  const auto blaming_the_source = [&](auto work) {
    try {
      work();
    } catch (const std::invalid_argument& error) {
      if (by_function)
        variables.blame_function(fmt::format("a function's result cannot be used: {}", error.what()));
      throw DataError(variables.context.location,
                      fmt::format("its row has a number that cannot be used, in column '{}': {}",
                                  std::get<std::string>(latest->source), error.what()));
    }
  };
  // Columns go first, so that a bad one is never put down to a function.
  for (const bool hooks : {false, true}) {
    for (const Variable& variable : variables.all) {
      const Hook* hook = std::get_if<Hook>(&variable.source);
      if ((hook != nullptr) != hooks || variable.op != op || !has_member(spec, variable.parameter)) continue;
      latest = &variable;
      by_function = hooks;
      Numbers numbers;
      if (hook != nullptr) {
        Context context = variables.context;
        context.seed = key.with("hook").with(variable.parameter).bits();
        numbers = (*hook)(context);
      } else {
        numbers.values = variables.read_column(std::get<std::string>(variable.source));
        if (bounds_window(variable.parameter) && numbers.values.size() == variables.items) {
          numbers.values = {numbers.values[variables.context.item]};
        }
      }
      blaming_the_source([&] { Assigner(variable.parameter, &numbers)(spec); });
    }
    if (latest != nullptr && by_function == hooks) blaming_the_source([&] { validate(spec); });
  }
}

[[noreturn]] void refuse(const Variable& variable) {
  throw std::invalid_argument(
      fmt::format("there is no number '{}' for a variable to set", variable.parameter));
}

}  // namespace

void Variables::settle(Video& video, Key key) const { settle_spec(*this, video, std::nullopt, key); }
void Variables::settle(Audio& audio, Key key) const { settle_spec(*this, audio, std::nullopt, key); }
void Variables::settle(Frames& frames, Key key) const { settle_spec(*this, frames, std::nullopt, key); }
void Variables::settle(Op& op, int position, Key key) const { settle_spec(*this, op, position, key); }

bool Variables::has_hooks() const {
  return std::any_of(all.begin(), all.end(), [](const Variable& one) { return one.source.index() == 1; });
}

bool Variables::sets(std::string_view parameter) const {
  return std::any_of(all.begin(), all.end(), [&](const Variable& one) { return one.parameter == parameter; });
}

void Variables::blame_function(const std::string& reason) const {
  const std::string row = context.row ? fmt::format(" (row {})", *context.row) : "";
  throw std::invalid_argument(fmt::format("{}{}: {}", without_secrets(context.location), row, reason));
}

void check_variables(const Video& video) {
  Video trial = video;
  for (const Variable& variable : video.variables) {
    const std::string& name = variable.parameter;
    const int op = variable.op.value_or(-1);
    if (variable.op ? op < 0 || op >= std::ssize(trial.ops) || !has_member(trial.ops[op], name)
                    : !has_member(trial, name) && !(trial.frames && has_member(*trial.frames, name))) {
      refuse(variable);
    }
  }
}

void check_variables(const Audio& audio) {
  Audio trial = audio;
  for (const Variable& variable : audio.variables) {
    if (variable.op || !has_member(trial, variable.parameter)) refuse(variable);
  }
}

}  // namespace stoker
