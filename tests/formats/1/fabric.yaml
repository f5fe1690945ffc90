format: 1
name: towers
platform: dgx-station-gb300
nodes: [station-a, {name: station-b, host: b.lab.example, user: ops}]
rails: [{device: mlx5_0}]
limits:
  write-lat: {max: 1 us, source: purchase contract}
waivers:
  - {part: "station-a:rail0", check: write-lat, reason: limit under discussion, expires: 2099-01-01}
