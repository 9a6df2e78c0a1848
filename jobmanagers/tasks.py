"""Makes the description of one task from that of its array."""

import os
from collections.abc import Mapping

from infoprovider.support.values import replace
from jobmanagers.arrays import OF_MACHINE, PLATFORM, TASK, fill, placeholders
from jobmanagers.description import JobDescription, Task

AT_TOP = "/./"  # in a task's input: what follows is its name in the task's directory


def task_spool(array_spool: str, number: str) -> str:
    return os.path.join(array_spool, "tasks", number)


def beside_spool(task: JobDescription, name: str) -> str:
    """Return where a file is until its end, for a task that `writes_beside_spool`."""
    return f"{task.spool}.{name}"


def running_stream(task: JobDescription, path: str) -> str:
    """Return where such a task writes the stream that will be at this path."""
    return beside_spool(task, "stdout" if path == task.stdout else "stderr")


def task_description(array: JobDescription, values: Mapping[str, str], *, came_with_array: bool) -> JobDescription:
    """Return the task that has these values. It has its own spool and, if the array's is in the spool, directory."""
    spool = task_spool(array.spool, values[TASK])
    has_own_directory = array.directory.startswith(f"{array.spool}/")

    def input_path(path: str) -> str:
        is_copied = has_own_directory and not array.manager_copies_inputs and path.startswith(f"{array.directory}/")
        return task_path(array, spool, path) if is_copied else path

    task = replace(
        array,
        array=None,
        task=Task(
            array.spool,
            array.directory if has_own_directory else None,
            came_with_array,
            came_with_array and bool(array.array and array.array.throttle),
        ),
        spool=spool,
        directory=task_path(array, spool, array.directory),
        executable=input_path(array.executable),
        stdin=input_path(array.stdin),
        inputs=tuple(map(input_path, array.inputs)),
        stdout=task_path(array, spool, array.stdout),
        stderr=task_path(array, spool, array.stderr),
        outputs=tuple(task_path(array, spool, path) for path in array.outputs),
        environment=(*array.environment, *((variable(name), f"{{{name}}}") for name in _names(array, values))),
    )
    if array.array and PLATFORM in array.array.variables:
        task = replace(task, placement=replace(task.placement, platforms=(values[PLATFORM],), default_platforms=()))
    return filled(task, values)


def sample_tasks(job: JobDescription) -> list[JobDescription]:
    """Return the jobs to check in an array's place: its first task for each platform. Any other job is its own."""
    if job.array is None:
        return [job]
    platforms = job.array.variables.get(PLATFORM, ("",))
    firsts = map(platforms.index, dict.fromkeys(platforms))
    return [task_description(job, job.array.values(position), came_with_array=False) for position in firsts]


def task_path(array: JobDescription, spool: str, path: str) -> str:
    """Move a path in the array's spool to the same place in a task's spool. Any other path stays."""
    return spool + path.removeprefix(array.spool) if path.startswith(f"{array.spool}/") else path


def filled(job: JobDescription, values: Mapping[str, str]) -> JobDescription:
    """Replace the placeholders that have these values."""
    return replace(
        job,
        executable=fill(job.executable, values),
        directory=fill(job.directory, values),
        arguments=tuple(fill(word, values) for word in job.arguments),
        environment=tuple((name, fill(value, values)) for name, value in job.environment),
        stdin=fill(job.stdin, values),
        stdout=fill(job.stdout, values),
        stderr=fill(job.stderr, values),
        inputs=tuple(fill(path, values) for path in job.inputs),
        outputs=tuple(fill(path, values) for path in job.outputs),
    )


def variable(name: str) -> str:
    """Return the environment variable in which a task finds the value of a placeholder."""
    return f"GRIDGATE_{name.upper()}"


def _names(array: JobDescription, values: Mapping[str, str]) -> list[str]:
    """Return the placeholders that a task gets as variables: its own, and those of the machine that it uses."""
    used = placeholders(" ".join([array.executable, *array.arguments, *(value for _, value in array.environment)]))
    return list(dict.fromkeys([*values, PLATFORM, *(name for name in OF_MACHINE if name in used)]))
