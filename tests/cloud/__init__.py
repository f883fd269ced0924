"""The test cloud: a stand-in for AWS whose instances are real hosts. See docs/testing.md."""
