#include "sample/treatment.h"

#include <algorithm>
#include <cmath>

namespace stoker {
namespace {

bool is_map(const Op& op) { return std::holds_alternative<Map>(op); }
bool is_geometry(const Op& op) { return !is_map(op) && !std::holds_alternative<ColorJitter>(op); }

Op settled(std::span<const Op> ops, std::size_t position, Size input, Key key, Variables& variables) {
  Op op = ops[position];
  variables.context.size = input;
  variables.settle(op, static_cast<int>(position), key);
  return op;
}

bool show_the_same(const Geometry& a, const Geometry& b) {
  const Rect& one = a.box();
  const Rect& other = b.box();
  return a.flipped() == b.flipped() && std::abs(one.top - other.top) + std::abs(one.left - other.left) +
                                               std::abs(one.height - other.height) +
                                               std::abs(one.width - other.width) <
                                           1e-6;
}

}  // namespace

void draw_ops(Treatment view, std::span<const Op> ops, Variables& variables, std::vector<Treatment>& views) {
  const std::string& name = variables.context.location;
  while (view.next_op < ops.size() && !is_map(ops[view.next_op])) {
    const std::size_t position = view.next_op++;
    if (view.leaders_key && is_geometry(ops[position])) continue;
    const Key key = view.key.with(position);
    const Op op = settled(ops, position, view.geometry.size(), key, variables);
    if (const auto* jitter = std::get_if<ColorJitter>(&op)) {
      view.jitters.emplace_back(view.geometry, Jitter(*jitter, key));
    }
    const int last = crop_count(op) - 1;
    for (int crop = 0; crop < last; ++crop) {
      Treatment branch = view;
      apply_op(branch.geometry, op, key, name, crop);
      draw_ops(std::move(branch), ops, variables, views);
    }
    apply_op(view.geometry, op, key, name, last);
  }
  views.push_back(std::move(view));
}

Geometry follow(const Geometry& leader, Size source, Key leaders_key, int crop, std::span<const Op> ops,
                Variables& variables) {
  if (std::none_of(ops.begin(), ops.end(), is_geometry)) {
    if (source == leader.source()) return leader;
    return leader.moved_to(source, leader.crops_or_resizes() ? leader.size() : source, leader.resampling());
  }
  Geometry own(source);
  // Without a crop of its own, it has the shape of what the leader shows and not of the whole picture.
  Geometry shaped(leader.crops_or_resizes() ? leader.size() : source);
  bool crops = false;
  for (std::size_t position = 0; position < ops.size(); ++position) {
    if (!is_geometry(ops[position])) continue;
    const Key key = leaders_key.with(position);
    const Op op = settled(ops, position, own.size(), key, variables);
    apply_op(own, op, key, variables.context.location, crop % crop_count(op));
    crops = crops || !(std::holds_alternative<Resize>(op) || std::holds_alternative<Flip>(op));
    if (!crops) apply_op(shaped, op, key, variables.context.location);
  }
  Geometry moved = leader.moved_to(source, crops ? own.size() : shaped.size(), own.resampling());
  return show_the_same(own, moved) ? std::move(own) : std::move(moved);
}

Size likely_size(std::span<const Op> ops, std::size_t first, Size input, const Variables& variables) {
  for (std::size_t position = first; position < ops.size(); ++position) {
    const auto sets_size = [&](const Variable& one) {
      return one.op == static_cast<int>(position) && one.parameter.starts_with("size");
    };
    if (std::any_of(variables.all.begin(), variables.all.end(), sets_size)) continue;
    if (const auto* resize = std::get_if<Resize>(&ops[position])) input = resize->size.value_or(input);
    if (const auto* crop = std::get_if<Crop>(&ops[position])) input = crop->size;
    if (const auto* crop = std::get_if<RandomResizedCrop>(&ops[position])) input = crop->size;
  }
  return input;
}

int crop_count(std::span<const Op> ops) {
  int count = 1;
  for (const Op& op : ops) count *= crop_count(op);
  return count;
}

bool has_map(std::span<const Op> ops) { return std::any_of(ops.begin(), ops.end(), is_map); }

bool has_geometry_after_map(std::span<const Op> ops) {
  return std::any_of(std::find_if(ops.begin(), ops.end(), is_map), ops.end(), is_geometry);
}

}  // namespace stoker
