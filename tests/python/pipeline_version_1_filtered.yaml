# The keys of format 1 that pipeline_version_1.yaml lacks. Every later release must read it to the same effect: do not edit it.
version: 1
data: {source: rows.csv, columns: [path, n, class, split]}
fields:
  video:
    type: Video
    column: path
    frames: {type: Clip, n: {type: Col, name: n}, fps: 5}
    ops: [{type: Resize, cover: [16, 16]}]
  class: class
filter:
  - {column: split, is: train}
  - {column: class, is_not: [other, unknown], missing: false}
  - {column: path, matches: "*.mp4", matches_not: "*05*"}
  - {column: n, above: 1, below: 4}
  - {probe: readable}
  - {probe: frames, min: 41, max: 50}
order:
  type: Buckets
  by: [n]
  batch_size: {2: 2, 3: 1}
  same_across_ranks: false
cache: {path: cache, size: 1GB}
pack: {as: video, short_side: 24, stride: 2, quality: 35, on_error: skip}
expect:
  video: {shape: [null, 3, 16, null], dtype: uint8, min: 0, max: 255}
  class: {dtype: int64}
