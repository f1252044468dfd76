#include "programs/face/cropping.h"

#include <algorithm>
#include <map>

#include "core/thread_pool.h"
#include "io/folders.h"
#include "io/input_file.h"
#include "programs/face/crops.h"
#include "programs/face/picture.h"

namespace onecu {
namespace face {
namespace {

// A picture's second face is NAME-2.png.
std::vector<std::string> crop_paths(const Faces& faces, const std::string& folder) {
  std::map<std::string, int> uses;
  std::vector<std::string> paths;
  for (const Face& face : faces) {
    const std::string name = face.path.substr(face.path.rfind('/') + 1);
    const std::string stem =
        concat(folder, "/", face.person(), "/", name.substr(0, name.rfind('.')));
    std::string path = stem + ".png";
    while (uses[path]++ > 0) path = concat(stem, "-", uses[path], ".png");
    paths.push_back(path);
  }
  return paths;
}

// A file that is this crop already is accepted, so that a run that stopped can be repeated.
void write_crop(const Face& face, const std::string& path) {
  const ByteTensor crop = read_stock_crops({face});
  if (!path_exists(path)) return write_png(path, crop);
  const ByteTensor found = read_picture(path, crop.size(3));
  require(found.shape() == crop.shape() &&
              std::equal(crop.data(), crop.data() + crop.elements(), found.data()),
          path, ": exists already, and is not the crop of ", face.path);
}

void run_crop(const Arguments& arguments) {
  const std::string& out = arguments.text("--out");
  require(!out.empty(), "--out needs a folder's name");
  const Faces faces = faces_from(arguments);
  const std::vector<std::string> paths = crop_paths(faces, out);
  for (const std::string& path : paths) make_folders(path.substr(0, path.rfind('/')));
  parallel_for(static_cast<int64_t>(faces.size()),
               [&](int64_t i) { write_crop(faces[i], paths[i]); });
}

}  // namespace

Command crop_command() {
  return {"crop", "Writes each face's 256 x 256 crop, as DIR/PERSON/NAME.png", " FACES --out DIR",
          with_face_flags({{"--out", "DIR", "made if it is missing; no file is replaced"}}),
          run_crop};
}

}  // namespace face
}  // namespace onecu
