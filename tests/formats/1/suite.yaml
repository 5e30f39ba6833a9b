muster: 1
packs: [pack.yaml]
types:
  - (f32, f32, f32, f32, row, col, row)
sizes: [8x8x8, 8x8x1]
