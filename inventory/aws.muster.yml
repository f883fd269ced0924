---
# Every cluster of the AWS account that your profile or environment names. List `regions` to make it quicker.
plugin: muster.cluster.clusters
providers: [aws]
