cub200:
  source: zichengpan/PFR@637455b, README.md
  settings:
    train: {epochs: 120, batch_size: 128, lr: 0.002, decay_at: [0.5833, 0.75, 0.9166], decay: 0.25}
    method: {band_share: 0.03, record_bands: true}
  published: {first: 77.78, last: 57.54, source: "the tables of huangshuai0605/MoTiC@5dfa997"}
