---
- topology: gpu
  block:
    block_sizes: [2, 4]
    blocks:
      - block: b1
        nodes: node[01-02]
      - block: b2
        nodes: node[03-04]
- topology: ethernet  # as in topology.conf
  cluster_default: true
  tree:
    switches:
      - switch: spine
        children: rack[1-2]
      - switch: rack1
        nodes: node[01-04]
      - switch: rack2
        nodes: node[05-06],login
- topology: anywhere
  cluster_default: false
  flat: true
