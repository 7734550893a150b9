"""Finding the copies of a photo, and the frames of one clip, from small grey thumbnails.

`search` proposes a few likely partners for each thumbnail, and `alignment` lays each pair over one
another and measures what still differs. `finder` judges that against what is usual in the set, and
`groups` joins the pairs that it accepts.
"""

from pipeline.data.copies.finder import Links, links_within, originals_of
from pipeline.data.copies.groups import connected, split_groups
from pipeline.data.copies.pictures import SIDE, thumbnails

__all__ = [
    "SIDE",
    "Links",
    "connected",
    "links_within",
    "originals_of",
    "split_groups",
    "thumbnails",
]
