"""Fleet-wide rules on Apache Flink. Only `job.py` and `operators.py` need PyFlink."""
