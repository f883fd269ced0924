---
# The static clusters that were launched from this machine. Put your own inventory before this file.
plugin: muster.cluster.clusters
providers: [static]
