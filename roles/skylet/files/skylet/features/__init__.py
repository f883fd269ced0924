"""What skylet does for a cluster, a package or module for each subject."""
