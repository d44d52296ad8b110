# Format 1 as it was first released. Every later release must read it to the same effect: do not edit it.
version: 1
data:
  - clips.csv
  - source: more/clips.txt
    format: csv
    delimiter: ";"
    decimal: ","
    header: false
    names: [path, n, weight, still, sound, latent]
    root: .
fields:
  video: &video
    type: Video
    column: path
    frames: {type: Clip, n: {type: Col, name: n}, stride: 2, at: random, clips: 2, pad: loop}
    ops:
      - {type: RandomResizedCrop, size: [24, 32], scale: [0.3, 1], ratio: [0.5, 2], filter: bicubic}
      - {type: Flip, p: 0.7}
      - {type: ColorJitter, brightness: 0.2, hue: [-0.1, 0.1]}
    start: 0.2
    end: 1.4
    layout: CTHW
    dtype: float32
    mean: [0.4, 0.5, 0.6]
    std: 0.25
  segments:
    <<: *video
    frames: {type: Segments, n: 3, at: center}
    ops: [{type: Resize, short_side: 20, antialias: false}, {type: Crop, size: 16, at: three}]
  uniform: {type: Video, column: path, frames: {type: Uniform, fps: 4, min: 2, max: 6, multiple: 2}}
  window:
    type: Video
    column: path
    frames: {type: At, times: 0.4, offsets: [-0.04, 0], tolerance: 1e-4}
    ops: [{type: Box, box: [4, 8, 20, 30]}]
  image: {type: Image, column: still, ops: [{type: Crop, size: 9, at: random}], copies: 2, layout: HWC}
  audio: {type: Audio, column: sound, rate: 4000, channels: 1, like: video}
  latent: {type: Tensor, column: latent, key: z}
  n: n
order: {type: Shuffle, weights: weight, epoch_size: 7}
batch_size: 2
drop_last: true
seed: 11
threads: 2
memory: 64MiB
in_order: true
on_error: replace
max_errors: 0.5
timeout: null
collate: {video: pad, audio: list, uniform: list}
framework: numpy
