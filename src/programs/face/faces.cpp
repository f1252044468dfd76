#include "programs/face/faces.h"

#include <climits>
#include <cstdlib>

#include "cli/console.h"
#include "io/folders.h"
#include "io/input_file.h"
#include "programs/face/list_file.h"
#include "programs/face/picture.h"

namespace onecu {
namespace face {
namespace {

Faces faces_on_command_line(const Arguments& arguments) {
  Faces faces;
  for (const std::string& path : arguments.texts("--pictures")) {
    const std::string problem = why_unreadable(path);
    require(problem.empty(), path, ": ", problem);
    faces.push_back({path, arguments.has("--landmarks"), {}});
  }
  if (!arguments.has("--landmarks")) return faces;
  const std::vector<std::string>& words = arguments.texts("--landmarks");
  const size_t each = Landmarks().size();
  require(words.size() == each * faces.size(),
          "--landmarks needs ten numbers for each picture: ", each * faces.size(), ", not ",
          words.size());
  for (size_t i = 0; i < words.size(); ++i) {
    require(parse_number(words[i], faces[i / each].landmarks[i % each]), "--landmarks: \"",
            words[i], "\" is not a number");
  }
  return faces;
}

}  // namespace

std::string Face::person() const {
  const auto last_name = [](const std::string& own) { return own.substr(own.rfind('/') + 1); };
  const std::string folder = path.substr(0, path.find_last_not_of('/', path.rfind('/')) + 1);
  const std::string name = folder == path ? "." : last_name(folder);
  char absolute[PATH_MAX];
  const bool relative = name == "." || name == "..";
  return relative && realpath(folder == path ? "." : folder.c_str(), absolute) ? last_name(absolute)
                                                                               : name;
}

Faces faces_of_people(const std::string& folder) {
  const std::string top = folder.substr(0, folder.find_last_not_of('/') + 1);
  Faces faces;
  std::vector<std::string> others;
  for (const std::string& person : list_folders(folder)) {
    const size_t before = faces.size();
    const std::string own = concat(top, "/", person);
    for (const std::string& name : list_names(own)) {
      const std::string path = concat(own, "/", name);
      if (is_picture_name(name)) {
        faces.push_back({path, false, {}});
      } else {
        others.push_back(path);
      }
    }
    require(faces.size() > before, own, ": holds no JPEG, PNG, PGM or PPM picture");
  }
  require(!faces.empty(), folder, ": has no sub-folders; each person needs one");
  if (!others.empty()) {
    print_note(concat(folder, ": left out ", others.size(), " not named as a JPEG, PNG, PGM or PPM",
                      " picture, such as ", others[0]));
  }
  return faces;
}

std::vector<Flag> with_face_flags(const std::vector<Flag>& flags) {
  std::vector<Flag> all{
      {"--pictures", "FILE...", "JPEG, PNG, PGM or PPM; without landmarks, each is a crop"},
      {"--landmarks", "X Y...", "for each of those, the eyes, the nose and the mouth's corners"},
      {"--list", "FILE", "or lines of a path, then ten such numbers or none"},
      {"--people", "DIR", "or a folder with a sub-folder of crops for each person"}};
  all.insert(all.end(), flags.begin(), flags.end());
  return all;
}

Faces faces_from(const Arguments& arguments) {
  if (arguments.has("--list")) {
    arguments.forbid({"--pictures", "--landmarks", "--people"}, "--list");
    return read_list_file(arguments.text("--list"));
  }
  if (arguments.has("--people")) {
    arguments.forbid({"--pictures", "--landmarks"}, "--people");
    return faces_of_people(arguments.text("--people"));
  }
  require(arguments.has("--pictures"), "needs --pictures, --list or --people; see --help");
  return faces_on_command_line(arguments);
}

}  // namespace face
}  // namespace onecu
