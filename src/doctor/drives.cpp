// What lies below a path: its mount, and the block devices of that.
#include <cstdlib>

#include "doctor/system_tree.h"
#include "stoker/doctor.h"

namespace stoker {
namespace doctor {
namespace {

constexpr int kMostLayers = 16;

// mountinfo writes a space as \040.
std::string unescaped(const std::string& text) {
  std::string plain;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const bool escape = text[i] == '\\' && i + 3 < text.size();
    plain += escape ? static_cast<char>(std::strtol(text.substr(i + 1, 3).c_str(), nullptr, 8)) : text[i];
    if (escape) i += 3;
  }
  return plain;
}

// A namespace with native multipath belongs to a subsystem, which links to its controllers.
std::vector<Path> nvme_controllers(const Path& disk) {
  const Path parent = disk.parent_path();
  if (!parent.filename().string().starts_with("nvme-subsys")) return {parent};
  std::vector<Path> controllers = entries(parent);
  std::erase_if(controllers, [](const Path& entry) { return !present(entry / "transport"); });
  return controllers;
}

Json drive(const Path& disk) {
  Json facts = {{"kind", "drive"},
                {"rotational", first_line(disk / "queue/rotational") == "1"},
                {"vendor", text_in(disk / "device/vendor")},
                {"model", text_in(disk / "device/model")},
                {"transport", nullptr},
                {"pci", pci_device_of(disk)}};
  if (disk.filename().string().starts_with("nvme")) {
    facts["bus"] = "nvme";
    if (const std::vector<Path> controllers = nvme_controllers(disk); !controllers.empty()) {
      facts["transport"] = text_in(controllers[0] / "transport");
      facts["pci"] = pci_device_of(controllers[0]);
    }
    return facts;
  }
  facts["bus"] = nullptr;
  const std::string place = disk.string().substr(disk.string().rfind("/sys/devices/") + 1);
  for (const auto& [mark, bus] : {std::pair("/usb", "usb"),
                                  {"/virtio", "virtio"},
                                  {"/vbd-", "xen"},
                                  {"/ata", "sata"},
                                  {"/session", "iscsi"},
                                  {"/rport-", "fc"},
                                  {"/rbd", "rbd"},
                                  {"/nbd", "nbd"},
                                  {"/end_device-", "sas"},
                                  {"/target", "scsi"}}) {
    if (place.find(mark) == std::string::npos) continue;
    facts["bus"] = bus;
    break;
  }
  return facts;
}

Json block_device(const Path& link, int depth = 0) {
  const Path device = resolved(link);
  const bool is_partition = present(device / "partition");
  const Path disk = is_partition ? device.parent_path() : device;
  const std::vector<Path> below = is_partition ? std::vector{disk} : entries(device / "slaves");
  Json facts;
  if (device.empty() || depth == kMostLayers) {
    return {{"name", link.filename().string()}, {"kind", "hidden"}, {"members", Json::array()}};
  } else if (is_partition) {
    facts = {{"kind", "partition"}};
  } else if (present(device / "md")) {
    facts = {{"kind", "md"},
             {"level", text_in(device / "md/level")},
             {"chunk_bytes", number_in(device / "md/chunk_size")},
             {"degraded", number_in(device / "md/degraded")},
             {"sync_action", text_in(device / "md/sync_action")}};
  } else if (present(device / "dm")) {
    const std::string uuid = first_line(device / "dm/uuid");
    facts = {{"kind", "dm"},
             {"label", text_in(device / "dm/name")},
             {"owner", text_or_null(uuid.substr(0, uuid.find('-')))},  // LVM, CRYPT or mpath.
             {"minimum_io_bytes", number_in(device / "queue/minimum_io_size")},
             {"optimal_io_bytes", number_in(device / "queue/optimal_io_size")}};
  } else if (present(device / "loop")) {
    facts = {{"kind", "loop"}, {"file", text_in(device / "loop/backing_file")}};
  } else {
    facts = drive(device);
  }
  facts["name"] = device.filename().string();
  facts["number"] = text_in(device / "dev");
  facts["read_ahead_kb"] = number_in(disk / "queue/read_ahead_kb");
  facts["members"] = Json::array();
  // Older kernels list the hidden paths of an NVMe namespace as its slaves.
  if (facts["kind"] == "drive" && facts["bus"] == "nvme") return facts;
  for (const Path& member : below) facts["members"].push_back(block_device(member, depth + 1));
  return facts;
}

// Btrfs has a number of its own, and names one of its devices as the source.
Path btrfs_folder(const std::string& root, const Mount& mount) {
  const std::string source = Path(mount.source).filename();
  for (const Path& folder : entries(root + "/sys/fs/btrfs")) {
    for (const Path& device : entries(folder / "devices")) {
      if (device.filename() == source || first_line(device / "dm/name") == source) return folder;
    }
  }
  return {};
}

bool holds(const std::string& point, const std::string& path) {
  return point == "/" || (path + "/").starts_with(point + "/");
}

}  // namespace

std::vector<Mount> read_mounts(const std::string& root) {
  std::vector<Mount> mounts;
  for (const std::string& line : lines(root + "/proc/self/mountinfo")) {
    // Any number of optional fields come before the dash, and the source may be empty.
    const std::vector<std::string> cells = split(line, ' ');
    const auto dash = std::ranges::find(cells, "-");
    if (dash - cells.begin() < 6 || cells.end() - dash < 4) continue;
    mounts.push_back({cells[2], unescaped(cells[3]), unescaped(cells[4]), dash[1], unescaped(dash[2]),
                      split(cells[5] + "," + dash[3], ',')});
  }
  return mounts;
}

}  // namespace doctor

std::string probe_mount(const std::string& root, const std::string& path) {
  using namespace doctor;
  const std::vector<Mount> mounts = read_mounts(root);
  const Mount* mount = nullptr;
  for (const Mount& other : mounts) {
    if (holds(other.point, path) && (mount == nullptr || other.point.size() >= mount->point.size()))
      mount = &other;
  }
  if (mount == nullptr) return "null";

  Json devices = Json::array();
  Json read_ahead = number_in(root + "/sys/class/bdi/" + mount->number + "/read_ahead_kb");
  if (const Path device = root + "/sys/dev/block/" + mount->number; present(device)) {
    devices.push_back(block_device(device));
    read_ahead = devices[0]["read_ahead_kb"];
  } else if (const Path folder = mount->type == "btrfs" ? btrfs_folder(root, *mount) : Path();
             !folder.empty()) {
    for (const Path& member : entries(folder / "devices")) devices.push_back(block_device(member));
    read_ahead = number_in(folder / "bdi/read_ahead_kb");
  }
  // These may be secrets, and say nothing of speed.
  std::vector<std::string> options = mount->options;
  std::erase_if(options, [](const std::string& option) {
    return option.starts_with("secret=") || option.starts_with("pass");
  });
  return dump({{"point", mount->point},
               {"type", mount->type},
               {"source", without_secrets(mount->source)},
               {"number", mount->number},
               {"options", options},
               {"read_ahead_kb", read_ahead},
               {"devices", devices}});
}

}  // namespace stoker
