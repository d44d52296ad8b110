# Twenty descriptions for drafting.py, with model-labelled answers. They were written before any model had answered
# one, and must stay out of the prompt and of its tuning.
#
# `frames` and `ops` are the Video field's. `rows` is a filter, and a draft must keep the same rows. Other keys are the
# field's or the loader's. `any` lists answers that are equally right. A draft may do as it likes about a dtype, a batch
# size, shuffling or bad files where the answer is silent, but may not add ops, filters, weights, classes to balance or pack settings.
- description: 16 frames at 8 fps, 224 crops with flips, balance the classes, drop clips under 2 s
  frames: {type: Clip, n: 16, fps: 8}
  ops: {any: [[{type: RandomResizedCrop, size: 224}, {type: Flip}], [{type: Crop, size: 224, at: random}, {type: Flip}]]}
  rows: [{probe: duration, min: 2}]
  balanced: true
- description: 8 frames with stride 4, random resized crop to 112, batch size 16
  frames: {type: Clip, n: 8, stride: 4}
  ops: [{type: RandomResizedCrop, size: 112}]
  batch_size: 16
- description: Take 12 frames spread evenly over each video and resize them to 128x128
  frames: {any: [{type: Uniform, n: 12}, {type: Segments, n: 12, at: center}]}
  ops: [{type: Resize, size: [128, 128]}]
- description: 32 frames at stride 2, resize the short side to 256, center crop 224
  frames: {type: Clip, n: 32, stride: 2}
  ops: [{type: Resize, short_side: 256}, {type: Crop, size: 224}]
- description: Only the train split. 16 consecutive frames, random resized crop 160, horizontal flip, shuffle
  frames: {type: Clip, n: 16}
  ops: [{type: RandomResizedCrop, size: 160}, {type: Flip}]
  rows: [{column: split, is: train}]
  shuffled: true
- description: 4 frames at 2 fps resized to 96x96, and leave out the class swim
  frames: {type: Clip, n: 4, fps: 2}
  ops: [{type: Resize, size: [96, 96]}]
  rows: [{column: class, is_not: swim}]
- description: Ten frames at 10 fps, 64x64, as float32 with ImageNet normalisation
  frames: {type: Clip, n: 10, fps: 10}
  ops: [{type: Resize, size: [64, 64]}]
  dtype: float32
  mean: [0.485, 0.456, 0.406]
  std: [0.229, 0.224, 0.225]
- description: TSN style, one random frame from each of 3 segments, random resized crop to 224, flips
  frames: {type: Segments, n: 3}
  ops: [{type: RandomResizedCrop, size: 224}, {type: Flip}]
- description: 24 frames at 12 fps, resized to 144 high and 256 wide. Drop videos longer than 3 seconds.
  frames: {type: Clip, n: 24, fps: 12}
  ops: [{type: Resize, size: [144, 256]}]
  rows: [{probe: duration, max: 3}]
- description: Keep rows with a score of at least 0.5. 8 evenly spaced frames at 112x112.
  frames: {any: [{type: Uniform, n: 8}, {type: Segments, n: 8, at: center}]}
  ops: [{type: Resize, size: [112, 112]}]
  rows: [{column: score, min: 0.5}]
- description: 16 frames at stride 4, random resized crop 224, every class equally likely, batches of 32
  frames: {type: Clip, n: 16, stride: 4}
  ops: [{type: RandomResizedCrop, size: 224}]
  balanced: true
  batch_size: 32
- description: Validation on the val split without shuffling, 16 frames at stride 2 from the middle of the video, short side 128, center crop 112
  frames: {type: Clip, n: 16, stride: 2, at: center}
  ops: [{type: Resize, short_side: 128}, {type: Crop, size: 112}]
  rows: [{column: split, is: val}]
  shuffled: false
- description: 6 frames at 3 fps, resize to 100x100, skip files that can't be read
  frames: {type: Clip, n: 6, fps: 3}
  ops: [{type: Resize, size: [100, 100]}]
  skips_bad_files: true
- description: 8 frames at stride 2, random resized crop 128, colour jitter with brightness 0.4 and contrast 0.4
  frames: {type: Clip, n: 8, stride: 2}
  ops: [{type: RandomResizedCrop, size: 128}, {type: ColorJitter, brightness: 0.4, contrast: 0.4}]
- description: Drop videos whose short side is under 300 pixels, then 16 frames at 4 fps resized to 256x256
  frames: {type: Clip, n: 16, fps: 4}
  ops: [{type: Resize, size: [256, 256]}]
  rows: [{probe: short_side, min: 300}]
- description: I need 5 frames at stride 6, resized to 80x80, channels last, in batches of 4
  frames: {type: Clip, n: 5, stride: 6}
  ops: [{type: Resize, size: [80, 80]}]
  layout: THWC
  batch_size: 4
- description: Just the run and jump classes, 12 frames at 6 fps, random resized crop to 96, random flip
  frames: {type: Clip, n: 12, fps: 6}
  ops: [{type: RandomResizedCrop, size: 96}, {type: Flip}]
  rows: [{column: class, is: [run, jump]}]
- description: Multi-view test with 2 clips of 8 frames at stride 2, short side 112, three crops of 112
  frames: {type: Clip, n: 8, stride: 2, clips: 2}
  ops: [{type: Resize, short_side: 112}, {type: Crop, size: 112, at: three}]
- description: 16 frames at stride 4, random resized crop 112, and pack the videos with a short side of 160
  frames: {type: Clip, n: 16, stride: 4}
  ops: [{type: RandomResizedCrop, size: 112}]
  pack: {short_side: 160}
- description: shuffle, batch 12, 10 frames with a stride of 5 resized to 72 by 128, only clips of at least 3 seconds
  frames: {type: Clip, n: 10, stride: 5}
  ops: [{type: Resize, size: [72, 128]}]
  rows: [{probe: duration, min: 3}]
  shuffled: true
  batch_size: 12
