"""Tasks that are cut into slices."""

from wellhead.cloud.aggregator.slices import Slicer, Task


def test_a_task_that_is_suspended_in_a_finalizer_can_be_cancelled():
    slicer, reached = Slicer(), []

    def spin():
        beats = slicer._beats
        while slicer._beats < beats + 10:
            pass

    def swallow():
        try:
            spin()
        except BaseException:  # as Python does in a finalizer
            reached.append("swallowed")

    task = Task(lambda: (swallow(), spin(), reached.append("end")))
    with slicer.timing():
        slicer.begin()
        assert not slicer.run(task)
        task.cancel()
    assert reached == ["swallowed"]
