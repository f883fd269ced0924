---
# The clusters on this machine.
plugin: muster.cluster.clusters
providers: [local]
