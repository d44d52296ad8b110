// AVIF's container. FFmpeg's own reader takes it for a video, and before version 7 drops its orientation.

#include <algorithm>
#include <climits>
#include <string_view>
#include <utility>
#include <vector>

#include "media/image_formats.h"

namespace stoker {
namespace {

// Reads big-endian fields in order, and zeros past the end.
class Fields {
 public:
  explicit Fields(std::string_view bytes) : rest_(bytes) {}

  std::string_view take(std::size_t count) {
    return std::exchange(rest_, slice(rest_, count)).substr(0, count);
  }
  /// Of a wider number, the low 32 bits.
  std::uint32_t number(std::size_t width) { return big_endian(take(width)); }
  std::string_view rest() const { return rest_; }

 private:
  std::string_view rest_;
};

struct Atom {
  std::string_view type;
  std::string_view body;
};

std::vector<Atom> atoms_in(std::string_view bytes) {
  std::vector<Atom> atoms;
  for (Fields fields(bytes); !fields.rest().empty();) {
    const std::uint32_t size = fields.number(4);
    if (size < 8) break;
    atoms.push_back({fields.take(4), fields.take(size - 8)});
  }
  return atoms;
}

std::string_view body_of(const std::vector<Atom>& atoms, std::string_view type) {
  const auto found = std::ranges::find(atoms, type, &Atom::type);
  return found == atoms.end() ? std::string_view() : found->body;
}

bool is_still(std::string_view file_type) {
  bool has_images = false;
  for (Fields brands(file_type); !brands.rest().empty();) {
    const std::string_view brand = brands.take(4);
    if (brand == "avis" || brand == "msf1") return false;
    has_images = has_images || brand == "mif1" || brand == "avif" || brand == "heic";
  }
  return has_images;
}

std::string_view type_of(std::uint32_t item, std::string_view item_info) {
  for (const Atom& entry : atoms_in(slice(item_info, item_info.starts_with('\0') ? 6 : 8))) {
    Fields fields(entry.body);
    const std::uint32_t version = fields.number(4) >> 24;
    if (fields.number(version < 3 ? 2 : 4) == item) return slice(fields.rest(), 2, 4);
  }
  return {};
}

// Only of an item that lies in the file's body.
std::vector<ImageOutline::Piece> pieces_of(std::uint32_t item, std::string_view locations) {
  Fields fields(locations);
  const std::uint32_t version = fields.number(4) >> 24;
  const std::uint32_t widths = fields.number(2);
  const std::size_t id_width = version < 2 ? 2 : 4;
  if ((widths >> 8 & 15) == 0) return {};
  fields.take(id_width);
  while (!fields.rest().empty()) {
    const std::uint32_t id = fields.number(id_width);
    const std::uint32_t method = fields.number(version > 0 ? 2 : 0);
    fields.take(2);
    const std::size_t base = fields.number(widths >> 4 & 15);
    std::vector<ImageOutline::Piece> pieces;
    for (std::uint32_t left = fields.number(2); left > 0 && !fields.rest().empty(); --left) {
      fields.take(version > 0 ? widths & 15 : 0);
      pieces.push_back({base + fields.number(widths >> 12), fields.number(widths >> 8 & 15)});
    }
    if (id == item && method == 0) return pieces;
  }
  return {};
}

std::vector<Atom> properties_of(std::uint32_t item, const std::vector<Atom>& item_properties) {
  const std::vector<Atom> all = atoms_in(body_of(item_properties, "ipco"));
  Fields fields(body_of(item_properties, "ipma"));
  const std::uint32_t version_and_flags = fields.number(4);
  const bool wide = (version_and_flags & 1) != 0;
  fields.take(4);
  std::vector<Atom> chosen;
  while (chosen.empty() && !fields.rest().empty()) {
    const std::uint32_t id = fields.number(version_and_flags >> 24 == 0 ? 2 : 4);
    for (std::uint32_t left = fields.number(1); left > 0; --left) {
      const std::uint32_t place = wide ? fields.number(2) & 0x7fff : fields.number(1) & 0x7f;
      if (id == item && place >= 1 && place <= all.size()) chosen.push_back(all[place - 1]);
    }
  }
  return chosen;
}

void apply(const Atom& property, ImageOutline& outline) {
  ImageHeader& header = outline.header;
  Orientation& turn = header.orientation;
  const auto number = [&](std::size_t offset, std::size_t width) {
    return static_cast<int>(big_endian(slice(property.body, offset, width)) & INT_MAX);
  };
  if (property.type == "ispe") {
    header.stored_size = {number(8, 4), number(4, 4)};
  } else if (property.type == "av1C") {
    const int flags = number(2, 1);
    header.bit_depth = (flags & 0x40) == 0 ? 8 : (flags & 0x20) == 0 ? 10 : 12;
    header.pixel_format = (flags & 0x10) != 0 ? "gray"
                          : (flags & 4) != 0  ? "yuv420p"
                          : (flags & 8) != 0  ? "yuv422p"
                                              : "yuv444p";
  } else if (property.type == "colr" && property.body.starts_with("nclx")) {
    const int matrix = number(8, 2);
    if (matrix != AVCOL_SPC_UNSPECIFIED && matrix < AVCOL_SPC_NB)
      outline.matrix = static_cast<AVColorSpace>(matrix);
    outline.range = number(10, 1) >= 0x80 ? AVCOL_RANGE_JPEG : AVCOL_RANGE_MPEG;
  } else if (property.type == "irot") {
    for (int quarter = 0; quarter < number(0, 1) % 4; ++quarter)  // Anticlockwise.
      turn = {!turn.transpose, !turn.reverse_columns, turn.reverse_rows};
  } else if (property.type == "imir") {
    bool& reversed = number(0, 1) % 2 == 0 ? turn.reverse_rows : turn.reverse_columns;
    reversed = !reversed;
  }
}

}  // namespace

std::optional<ImageOutline> outline_avif(ImageFile& file) {
  std::size_t offset = big_endian(file.at(0, 4));
  if (!is_still(slice(file.at(0, std::min(offset, ImageFile::kHeadBytes)), 8))) return std::nullopt;
  while (file.at(offset + 4, 4) != "meta") {
    const std::uint32_t size = big_endian(file.at(offset, 4));
    if (size < 8) file.fail("is a truncated or damaged AVIF or HEIC image: it has no table of contents");
    offset += size;
  }
  const std::size_t size = big_endian(file.at(offset, 4));
  if (offset + size > file.size()) file.fail_as_truncated("AVIF or HEIC");
  const std::vector<Atom> contents = atoms_in(slice(file.at(offset, size), 12));
  const std::uint32_t item = big_endian(slice(body_of(contents, "pitm"), 4));
  if (type_of(item, body_of(contents, "iinf")) != "av01")
    file.fail("is a HEIC image, or an AVIF image made of tiles, which Stoker cannot read");

  ImageOutline outline{.format = "AVIF", .codec = AV_CODEC_ID_AV1};
  outline.pieces = pieces_of(item, body_of(contents, "iloc"));
  if (outline.pieces.empty()) file.fail("is an AVIF image without any picture data");
  for (const Atom& property : properties_of(item, atoms_in(body_of(contents, "iprp"))))
    apply(property, outline);
  return outline;
}

}  // namespace stoker
