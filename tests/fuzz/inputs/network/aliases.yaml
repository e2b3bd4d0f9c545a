- topology: a
  torus3d:
    toruses:
      - {name: t, regions: [{nodes: &n "n[1-4]"}]}
- topology: b
  ring: {rings: [{ring: r, nodes: *n}]}
