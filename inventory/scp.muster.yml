---
# Every cluster of the Samsung Cloud Platform project that your credentials name.
plugin: muster.cluster.clusters
providers: [scp]
