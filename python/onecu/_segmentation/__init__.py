"""Labels every point of a scan of any size, and trains models to do so. See docs/segmentation.md.

A `Tile` gives a file's points a piece at a time. `Points` chooses its fields, a `Grid` cuts it into
blocks, and `SortedTile` brings each block's points together on disk. A `Layout` then turns them
into a model's input, for `voting` or for `training`.
"""
