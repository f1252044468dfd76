"""What a column's title means, as scanners and other programs spell it."""

import re
from collections.abc import Sequence
from functools import lru_cache

from onecu._formats.scan import COLOURS, NORMALS, XYZ

POSITION_WORDS = (
    *("p", "pt", "pos", "position", "point", "points", "vertex", "loc", "location", "cartesian"),
    *("coord", "coords", "coordinate", "coordinates", "field", "m", "cm", "mm", "ft"),
)
NORMAL_WORDS = ("n", "nor", "norm", "normal", "normals")
# These stand in for x, y and z only where the file has no plainer title, the first one first.
SURVEY_WORDS = (
    ("easting", "east", "e", "longitude", "long", "lon", "lng"),
    ("northing", "north", "n", "latitude", "lat"),
    ("elevation", "elev", "height", "altitude", "alt", "h", "rl", "level", "up", "depth"),
)
ROW_NUMBER = re.compile(
    r"(point|pt|point3d|vertex|node|object|row)?(id|ids|index|idx|no|nr|num|number|name)"
    r"|point|pt|row|unnamed\d*"
)
NOT_A_COORDINATE = re.compile(
    ROW_NUMBER.pattern + r"|time|timestamp|gpstime|date|code"
    r"|(frame|label|class|cluster|segment|instance|part|group|scan|category)(id)?"
)


def _spellings() -> dict[str, str]:
    meanings = dict.fromkeys(("i", "intensities", "remission", "reflectance"), "intensity")
    for index, (axis, normal, colour) in enumerate(zip(XYZ, NORMALS, COLOURS, strict=True)):
        for words, meaning in ((POSITION_WORDS, axis), (NORMAL_WORDS, normal)):
            for word in words:
                meanings[word + axis] = meanings[axis + word] = meaning
                if word.endswith("s"):
                    meanings[f"{word}{index}"] = meaning  # ParaView's Points:0 and Normals_0.
        for word in (colour[0], f"color{colour}", f"diffuse{colour}", f"rgb{index}"):
            meanings[word] = colour
    return meanings


SPELLINGS = _spellings()


@lru_cache(maxsize=4096)
def plain(title: str) -> str:
    """Without case, punctuation and units: "posx" of "Pos_X [m]"."""
    return re.sub(r"[(\[].*|[\W_]", "", title.casefold())


def meaning(title: str) -> str:
    """Our name for it: "nx" of "normal_x", and "intensity" of CloudCompare's "scalar_Intensity"."""
    word = plain(title).removeprefix("scalar")
    if numbered := re.fullmatch(r"points[a-z]*([012])", word):  # Such as Points_m_XYZ:0.
        return XYZ[int(numbered[1])]
    return SPELLINGS.get(word, word)


def axis_of(title: str) -> int | None:
    """0, 1 or 2 if it names a coordinate."""
    word = meaning(title)
    return next((k for k in range(3) if word == XYZ[k] or word in SURVEY_WORDS[k]), None)


def are_only_numbered(titles: Sequence[str]) -> bool:
    """Whether they are a program's defaults, such as pandas' 0, 1, 2 or R's V1, V2, V3."""
    stems = {re.sub(r"\d+$", "#", plain(title)) for title in titles}
    return len(stems) == 1 and stems.pop().endswith("#")


def _triples(titles: Sequence[str]) -> dict[str, list[int]]:
    """The columns whose titles differ only in x, y and z, by the rest of the title."""
    found: dict[tuple[str, bool], dict[str, list[int]]] = {}
    for column, title in enumerate(titles):
        words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[^\W_]", re.sub(r"[(\[].*", "", title))
        axes = [word for word in words if word.lower() in XYZ]
        if len(axes) == 1 and meaning(title) not in NORMALS:
            rest = "".join(word for word in words if word != axes[0]).lower()
            group = found.setdefault((rest, axes[0].isupper()), {})
            group.setdefault(axes[0].lower(), []).append(column)
    return {
        rest: [group[axis][0] for axis in XYZ]
        for (rest, _), group in reversed(found.items())
        if all(len(group.get(axis, ())) == 1 for axis in XYZ)
    }


def _numbered_axes(titles: Sequence[str]) -> list[int] | None:
    """Finds a position's three components, as in MATLAB's Location_1 or ParaView's Points:0."""
    words = [plain(title) for title in titles]
    for stem in (word for word in (*POSITION_WORDS, "xyz", "cellcenters") if len(word) > 2):
        for start in (0, 1):
            names = [f"{stem}{start + k}" for k in range(3)]
            if all(words.count(name) == 1 for name in names):
                return [words.index(name) for name in names]
    return None


def _axes_by_word(meanings: list[str]) -> list[int] | None:
    words = [
        next((word for word in (axis, *others) if word in meanings), axis)
        for axis, others in zip(XYZ, SURVEY_WORDS, strict=True)
    ]
    if not all(meanings.count(word) == 1 for word in words):
        return None
    x, y, z = map(meanings.index, words)
    if min(x, y) >= 3 and words[:2] == ["e", "n"]:
        return None  # So far along, single letters may stand for anything.
    after = max(x, y) + 1  # Of several heights, the one beside the other two is theirs.
    is_height = words[2] != "z" and after < len(meanings) and meanings[after] in SURVEY_WORDS[2]
    return [x, y, after if is_height else z]


def _survey_axes(titles: Sequence[str]) -> list[int] | None:
    """Finds titles such as "Grid Northing". An unknown title after both is taken as the height."""
    east, north, up = (
        [i for i, title in enumerate(titles) if re.search(word, plain(title))]
        for word in ("easting", "northing", "elev|height")
    )
    if not east or not north:
        return None
    z = up[0] if up else max(east[0], north[0]) + 1
    return [east[0], north[0], z] if z < len(titles) else None


def find_axes(titles: Sequence[str]) -> list[int] | None:
    """The columns of x, y and z, if the titles name all three."""
    letters = [re.sub(r"\d", "", plain(title)) for title in titles]
    if all(letters.count(axis) == 1 for axis in XYZ):
        return [letters.index(axis) for axis in XYZ]
    triples = _triples(titles)
    if "" in triples:
        return triples[""]
    meanings = [meaning(title) for title in titles]
    if all(meanings.count(axis) == 1 for axis in XYZ):
        return [meanings.index(axis) for axis in XYZ]
    if axes := _numbered_axes(titles):
        return axes
    # A triple such as lidar_x counts, unless three columns before it could be the coordinates.
    first = min((triple for triple in triples.values() if min(triple) < 3), default=None)
    if first and not any(re.match("vel|acc|gyr|mag", meanings[i]) for i in first):
        surveyed = _axes_by_word(meanings) or _survey_axes(titles)
        return min(first, surveyed or first)
    return _axes_by_word(meanings) or _survey_axes(titles) or first
