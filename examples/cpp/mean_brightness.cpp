// Prints the mean brightness of a random clip from each video in a folder or manifest.
#include <stoker/loader.h>

#include <iostream>
#include <numeric>

int main(int argc, char** argv) try {
  if (argc != 2) {
    std::cerr << "usage: mean_brightness FOLDER_OR_MANIFEST\n";
    return 2;
  }
  const stoker::Video video{.column = "path",
                            .frames = stoker::Clip{.count = 16, .stride = 4},
                            .ops = {stoker::RandomResizedCrop{.size = {224, 224}}, stoker::Flip{}}};
  stoker::Loader loader(stoker::Dataset::open(argv[1]), {{"video", video}, {"path", "path"}},
                        {.batch_size = 8, .order = stoker::Shuffle{}});

  while (const auto batch = loader.next()) {
    const auto levels = std::get<stoker::Array>((*batch)["video"].values).values<std::uint8_t>();
    const auto& paths = std::get<stoker::Column>((*batch)["path"].values);
    const auto clip_size = std::ssize(levels) / paths.size();
    for (std::int64_t i = 0; i < paths.size(); ++i) {
      const auto clip = levels.subspan(i * clip_size, clip_size);
      std::cout << paths.text_at(i) << " " << std::accumulate(clip.begin(), clip.end(), 0.0) / clip_size
                << "\n";
    }
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << "\n";
  return 1;
}
