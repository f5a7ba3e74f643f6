# Any of these can be set on the command line, as in `phases.whole.epochs=4`.
base: ??? # a .nemo file or a hub name
output: ??? # the .nemo file to write
work: ${output}.work # the tokenizer, checkpoints and logs

data:
  train: ??? # lists of manifests
  in_domain: []
  validation: ???
  min_seconds: 0.3
  max_seconds: 15.0
  trailing_marks: ".,;:!?…。！？、，؟،।" # stripped from the end of each transcript
  in_domain_share: 0.7 # of the last phase's audio

pieces: 4096 # at most: little text gives fewer
seed: 0
batch_size: 16
workers: 8
speed: [0.9, 1.1]

# Each rate rises over `warm_up` steps, then falls along a cosine to `final_lr`. An encoder with a rate of 0 is frozen.
# A phase ends early after `patience` epochs without a better validation WER, and hands on its best epoch.
phases:
  decoder: {epochs: 5, patience: 2, encoder_lr: 0.0, lr: 5.0e-4, final_lr: 5.0e-5, warm_up: 3000}
  whole: {epochs: 8, patience: 3, encoder_lr: 1.0e-5, lr: 5.0e-4, final_lr: 1.0e-6, warm_up: 3000}
  domain: {epochs: 2, patience: 2, encoder_lr: 5.0e-6, lr: 2.0e-5, final_lr: 1.0e-7, warm_up: 500}

# Merged into the base checkpoint's NeMo config.
model:
  encoder:
    att_context_size: [[70, 13], [70, 6], [70, 1], [70, 0]]
    att_context_probs: null
  spec_augment:
    _target_: nemo.collections.asr.modules.SpectrogramAugmentation
    freq_masks: 3
    freq_width: 27
    time_masks: 12
    time_width: 8 # mel frames of 10 ms
  joint: # its scores are [clips, frames, tokens, pieces], so they are made for a few clips at a time
    fuse_loss_wer: true
    fused_batch_size: 4
  loss:
    loss_name: default
    warprnnt_numba_kwargs: {fastemit_lambda: 0.005, clamp: -1.0}
  compute_eval_loss: false
  log_prediction: false

optimizer: {name: adamw, betas: [0.9, 0.98], weight_decay: 1.0e-3}

# Arguments of Lightning's Trainer.
trainer:
  accelerator: gpu
  devices: 1
  precision: 32
  accumulate_grad_batches: 1
  gradient_clip_val: 1.0
  log_every_n_steps: 100
  enable_progress_bar: true
