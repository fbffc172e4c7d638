"""The aggregator's part of a policy: pure, with time as an argument."""

from wellhead.cloud.runtime.policy import PolicyRuntime

__all__ = ["PolicyRuntime"]
