"""What the jobs of a submit file are to `condor_submit -dry-run` and to the client, in one form."""

import os
import re
import subprocess
from dataclasses import replace
from pathlib import Path

from gateway.client import from_submit_file
from jobmanagers.arrays import Array, fill
from jobmanagers.condor.options.commands import absorb
from jobmanagers.description import JobDescription, Placement
from tests.lab.pool import CURRENT

CONDOR_SUBMIT = CURRENT / "bin/condor_submit"
_SETTINGS = {"CONDOR_CONFIG": "/dev/null", "_CONDOR_SUBMIT_PREVENT_MULTI_QUEUE": "false"}


def dry_run(file):
    """Return the ads that condor_submit makes of the file. Raises ValueError if it refuses the file."""
    import classad2

    command = [CONDOR_SUBMIT, "-disable", "-dry-run", "-", file.name]
    done = subprocess.run(command, cwd=file.parent, env=os.environ | _SETTINGS, capture_output=True, input=b"")
    if done.returncode or b"ERROR" in done.stderr:
        raise ValueError(done.stderr.decode(errors="replace"))
    cluster, ads = {}, []
    for name, value in re.findall(r"^([\w.]+)=(.*)", done.stdout.decode(errors="replace"), re.MULTILINE):
        if name == "ProcId":
            ads.append(dict(cluster))
        if name == "Args" and ads:
            ads[-1].pop("arguments", None)  # which a job would otherwise inherit from an earlier `queue` statement
        # In this form a backslash escapes only a quote.
        is_string = re.fullmatch(r'"(?:[^"]|\\")*"', value)
        (ads[-1] if ads else cluster)[name.lower()] = value[1:-1].replace('\\"', '"') if is_string else _Raw(value)
    for ad in ads:
        for name in ("requestcpus", "requestmemory", "requestgpus"):
            numbers = {key: int(value) for key, value in ad.items() if key == "requestcpus" and value.isdecimal()}
            ad[name] = classad2.ExprTree(ad.get(name, "0")).eval(classad2.ClassAd(numbers))
            ad[name] = str(int(ad[name])) if type(ad[name]) in (int, float) else "0"
    return ads


class _Raw(str):
    """An attribute's value that is not a string."""


def condor_jobs(file):
    return [_of_ad(ad) for ad in dry_run(file)]


def _of_ad(ad):
    def text(name):
        return "" if isinstance(ad.get(name, ""), _Raw) else ad.get(name, "")

    def local(name):
        return os.path.normpath(os.path.join(ad["iwd"], name or os.devnull))

    def listed(name):
        return [each.strip() for each in text(name).split(",") if each.strip()]

    variables = _words(text("environment")) or list(filter(None, text("env").split(";")))
    inputs = [name if "://" in name else local(name) for name in [*listed("transferinput"), text("in")]]
    return {
        "executable": os.path.basename(text("cmd")),
        "arguments": _words(text("arguments")) or re.findall(r"[^ \t]+", text("args")),
        "environment": dict(each.split("=", 1) for each in variables),
        "inputs": {each for name in inputs for each in _files_in(name)} - {os.devnull, local(text("cmd"))},
        "streams": [local(text(name)) for name in ("in", "out", "err", "userlog")],
        "outputs": listed("transferoutput"),
        "size": [int(ad[name]) for name in ("requestcpus", "requestmemory", "requestgpus")],
        "label": text("label"),
    }


def _words(text):
    words = re.findall(r"(?:[^ \t\n']+|'[^']*')+", text)
    return [re.sub(r"'((?:[^']|'')*)'", lambda quoted: quoted[1].replace("''", "'"), word) for word in words]


def _files_in(name):
    return [str(path) for path in Path(name).rglob("*") if path.is_file()] if os.path.isdir(name) else [name]


def our_jobs(file, **options):
    requests = from_submit_file(file.read_bytes().decode(errors="replace"), file.parent, 1, name=file.name, **options)
    return [_of_request(task) for request in requests for task in tasks_of(request)]


def _of_request(request):
    def local(path):
        return os.path.abspath(path or os.devnull)

    pairs = request.condor_submit
    size = absorb(JobDescription("x", "/", "/", placement=Placement(condor_submit=tuple(pairs.items())))).resources
    streams = [request.uploads.get(request.stdin), *map(request.results.get, (request.stdout, request.stderr))]
    inputs = {*map(local, request.uploads.values()), *request.stage_in}
    return {
        "executable": os.path.basename(request.executable),
        "arguments": list(request.arguments),
        "environment": dict(request.environment),
        "inputs": inputs - {os.devnull, local(request.uploads.get(request.executable))},
        "streams": [*map(local, streams), local(request.log)],
        "outputs": list(request.outputs),
        "size": [size.cores, size.min_memory or 128, size.gpus],
        "label": pairs.get("+Label", "").strip('"'),
    }


def tasks_of(request, **machine):
    """Return a plain request for each task of an array, as the gateway fills it in, or else the request itself."""
    if not request.array:
        return [request]
    array = Array(request.array.tasks, request.array.variables)
    return [_filled(request, array.values(position) | machine) for position in range(len(array.numbers))]


def _filled(request, values):
    def filled(value):
        return value and type(value)(fill(str(value), values))

    uploads = request.uploads
    if request.array.inputs is not None:
        folders = tuple(f"{filled(name).replace('/./', '/')}/" for name in request.array.inputs)
        uploads = {name: path for name, path in uploads.items() if f"{name}/".startswith(folders)}
    texts = ("executable", "stdin", "stdout", "stderr", "log", "new_files_to")
    return replace(
        request,
        **{name: filled(getattr(request, name)) for name in texts},
        arguments=list(map(filled, request.arguments)),
        environment={name: filled(value) for name, value in request.environment.items()},
        outputs=list(map(filled, request.outputs)),
        results={filled(name): filled(path) for name, path in request.results.items()},
        uploads=uploads,
        process=int(values["task"]),
        array=None,
    )
