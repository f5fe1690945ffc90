# Two DGX Stations, cabled QSFP0 to QSFP0 and QSFP1 to QSFP1.
platform: dgx-station-gb300
nodes: [station-a, station-b]
