"""The stand-in for the AWS API: a front that keeps instances and injects faults, with moto behind it."""
