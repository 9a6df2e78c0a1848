"""Generated submit files mean the same to the client as to `condor_submit -dry-run`."""

import os
import random

import pytest

from gateway.client import JobError, from_submit_file
from tests.lab.needs import need
from tests.lab.submit_files import CONDOR_SUBMIT, condor_jobs, our_jobs

FILES_PER_SEED = int(os.environ.get("GRIDGATE_SUBMIT_FILES", 70))
DATA = [
    "in/a.dat",
    "in/b.dat",
    "in/c.tar.gz",
    "in/deep/d.dat",
    "ref.dat",
    "dir0/same",
    "dir1/same",
    *(f"in{n}.txt" for n in range(40)),
]
PATHS = ["/x/y/z.tar.gz", "in/a.dat", "a/b/c/.rc", "plain", "./p.q", "dir/", '"q/r.s"', "a.b/c"]
TEXTS = [
    'toUpper(substr("abcdef", $(n)))',
    'split("a b,c")[$(n)]',
    r'regexps("a(.)", "xab", "<\1>")',
    'strcat(stringListSize("a, b"), stringListMember("b", "a;b", ";"))',
]
ROWS = ["one", "two 2", "3,three", "4, 5 6", "x.y\tz", "u,,v", "$(word)", "a=b", "{c}", "7 , 8"]


class Writer:
    """Writes a random submit file, and the files that it includes."""

    def __init__(self, seed, folder):
        self.chance, self.folder = random.Random(seed), folder
        self.variables = self.any_of([], ["a"], ["a", "b"], ["item"])

    def any_of(self, *choices):
        choice = self.chance.choice(choices)
        return choice() if callable(choice) else choice

    def some(self, make, most, separator):
        return separator.join(make() for _ in range(self.chance.randint(1, most)))

    def cased(self, word):
        return self.any_of(word, word, word.upper(), word.title())

    def integer(self, depth=2):
        if not depth:
            return self.any_of("1", "2", "7", "-3", "10", "$(Process)", "$(Step)", "$(n)", "$(Row)")
        left, right = self.integer(depth - 1), self.integer(depth - 1)
        return self.any_of(
            f"{left} {self.any_of(*'+-*')} {right}",
            f"({left}) {self.any_of(*'/%')} {self.any_of('2', '-3', '4')}",
            f"({left} {self.any_of('<', '>=', '==', '=!=')} {right} {self.any_of('&&', '||')} $(n) > 1 ? {left} : 5)",
            f"ifThenElse({left} != 2, {right}, 0)",
            f"{self.any_of('int', 'floor', 'ceiling', 'round')}(({left}) / 4.0)",
            f"{self.any_of('min', 'max')}({{{left}, {right}}})",
            f"pow({left}, 2)",
            f'size(strcat("ab", {left}))',
            left,
        )

    def macro(self):
        name = self.any_of(
            "word", "n", "path", "Process", "ProcId", "Step", "ItemIndex", "Cluster", *self.variables * 3
        )
        letters = self.any_of("n", "x", "nx", "p", "d", "db", "pb", "xb", "pn", "pnx", "dnx", "", "u", "qa")
        return self.any_of(
            *[f"$({self.cased(name)})"] * 6,
            f"$({name}:other)",
            self.any_of("$(nothing)", "$(nothing:a/b.c)", "$(nothing:$(n))", "$(w$(n))", "$(DOLLAR)(n)", "$HOME"),
            self.any_of("$(JobId)", "$(SUBMIT_FILE)", "$(OPSYS)", "$(ARCH)", "$(Year)", "$(IsLinux)", "$(MY.Size)"),
            self.any_of("$ENV(SHOWN)", "$ENV(UNSET)", "$ENV(UNSET:x)", "$(date +%s)", "$(grown)", "$(long)"),
            f"$INT({self.any_of('sum', 'n', 'Process', '3*4')}{self.any_of('', ',%03d', ',n%d', ',%+lld')})",
            f"$REAL({self.any_of('sum', 'ratio')}{self.any_of('', ',%.2f', ',%g', ',%.0f')})",
            self.any_of("$EVAL(sum)", "$EVAL(ratio)", "$STRING(text)", "$STRING(word,%.2s)", "$EVAL(text)"),
            f"$F{letters}({self.any_of('path', *self.variables)})",
            self.any_of("$BASENAME(path)", "$DIRNAME(path)", "$BASENAME(path,.tar.gz)", "$Ffp(word)"),
            f"$SUBSTR({name},{self.chance.randint(-3, 3)}{self.any_of('', ',2', ',-1')})",
            self.any_of("$CHOICE(Step, a, b,c)", "$CHOICE(n,list)", "$RANDOM_CHOICE(z,z)", "$RANDOM_INTEGER(4,5,2)"),
        )

    def word(self):
        return self.some(lambda: self.any_of(self.macro, self.macro, "-x", "a.b", "=", "_", "{}"), 2, "")

    def file_name(self):
        own = [f"$Fn({name})" for name in self.variables]
        part = self.any_of("$(Process)", "$INT(Process,%02d)", "$(Cluster).$(Step)", "all", *own)
        return self.any_of("", "out/", "run$(Process)/") + f"f{part}" + self.any_of(".out", ".err", "")

    def command(self):
        name, value = self.any_of(
            lambda: ("arguments", "x " + self.some(self.word, 4, self.any_of(" ", " \\\n   "))),
            lambda: ("arguments", f'"{self.word()} \'{self.word()} y\' ""q"""'),
            lambda: ("environment", f"\"A='{self.word()}' B=$(n)\""),
            lambda: ("environment", f"A={self.word()};B=2"),
            lambda: (self.any_of("output", "error", "log", "stdout"), self.file_name()),
            lambda: ("input", self.any_of("ref.dat", "in$(Process).txt", "/dev/null")),
            lambda: ("transfer_input_files", self.any_of("ref.dat, in", "in/deep/,in$(Step).txt", "in$(Row).txt")),
            lambda: ("transfer_output_files", "r" + self.file_name() + ", extra"),
            lambda: ("request_memory", self.any_of("2GB", "1.5 g", "300", "$(n) * 512", "$INT(n)00MB")),
            lambda: (self.any_of("request_cpus", "RequestCpus"), self.any_of("2", "$(n)", "1 + $(Step)")),
            lambda: (self.any_of("+Label", "MY.Label"), self.any_of('"$(w1)"', '"$(Process)"')),
            lambda: ("transfer_input_files", self.any_of("dir$(Step)/same", "dir$(Step)/, dir0/../ref.dat")),
            lambda: ("initialdir", self.any_of(".", "dir$(Step)/..")),
            lambda: ("word", self.any_of("$(word)x", "other", "$(path)")),
        )
        spelt = name if "Label" in name else self.cased(name)
        return spelt + self.any_of(" = ", "=", "\t=  ") + value

    def condition(self):
        test = self.any_of("true", "no", "0", "$(n)", "defined word", "defined none", "version >= 8.1.6", "$(none)")
        return self.any_of("", "", "!", "! ") + self.any_of(test, test, "version < 25.1", "defined $(none)")

    def block(self, depth=2):
        def conditional():
            branches = [f"if {self.condition()}", *[f"elif {self.condition()}"] * self.any_of(0, 1)]
            branches += ["else"] * self.any_of(0, 1)
            return "".join(f"{branch}\n{self.block(depth - 1)}\n" for branch in branches) + self.cased("endif")

        def include():
            name = f"part{self.chance.getrandbits(32)}.inc"
            (self.folder / name).write_text(self.block(depth - 1) + "\n")
            return self.any_of(f"include : {name}", f"include command : /bin/cat {name}", "include ifexist : none")

        simple = [self.command] * 6 + ["# a comment", ""]
        return self.some(lambda: self.any_of(*simple, *[conditional, include] * bool(depth)), 2 + 2 * depth, "\n")

    def queue(self):
        count = self.any_of("", "", "2 ", "$(n) ", "1+1 ")
        if not self.variables:
            return f"{self.cased('queue')} {count}"
        names = "" if self.variables == ["item"] else self.any_of(",", ", ", " ").join(self.variables) + " "
        part = self.any_of("", "", "", "[1:] ", "[::2] ", "[-2:] ", "[:2] ")
        alike = self.any_of(["p", "q", "r"], ["p 1", "q 2", "r 3"], ["in/a.dat x", "in/b.dat y", "in/c.tar.gz z"])
        rows = "\n".join(self.any_of(alike, alike, self.chance.sample(ROWS, 3))) + "\n"
        name = f"rows{self.chance.getrandbits(32)}"
        (self.folder / name).write_text(rows)
        header = ",".join(self.variables)
        source = self.any_of(
            f"in {part}" + self.any_of("(x, y z)", "x,y,z", "(\n x y\n z\n)"),
            f"from {part}" + self.any_of(name, f"(\n{rows})", f"/bin/cat {name} |"),
            f"from table (\n{header}\n{rows})",
            f"matching {self.any_of('', 'files ')}{part}" + self.any_of("in/*", "in?.txt", "in/*.dat *.dat"),
            "matching dirs i* in/*",
        )
        return f"{self.cased('queue')} {count}{names}{source}"

    def file(self):
        lines = [
            "executable = prog\nword = hello\nlist = p, q,r ,s\nw1 = one\nw2 = two\n+Size = 3",
            f"n = {self.any_of('1', '2')}\npath = {self.any_of(*PATHS)}\nsum = {self.integer()}",
            f"ratio = ($(sum)) / 8.0\ntext = {self.any_of(*TEXTS)}",
            "grown = a\ngrown += b\ngrown +,= c\nlong @=end\n  x\n@end",
        ]
        # A later statement would inherit the environment of the first, by a quirk of condor_submit's.
        for _ in range(self.any_of(1, 1, 1, 2)):
            lines += ["environment = A=0;B=0\narguments = none", self.block(), self.queue()]
        return "\n".join(lines).replace("\n", self.any_of("\n", "\r\n")) + "\n"


@pytest.mark.parametrize("seed", range(3))
def test_a_generated_file_gives_the_jobs_that_condor_submit_gives(seed, tmp_path, monkeypatch):
    need(CONDOR_SUBMIT.exists(), "needs HTCondor, which tests/run unpacks")
    monkeypatch.setenv("SHOWN", "shown")
    for name in ("prog", *DATA):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("#!/bin/sh\n")
    file, compared, arrays = tmp_path / "job.sub", 0, 0
    for number in range(FILES_PER_SEED):
        text = Writer(f"{seed}.{number}", tmp_path).file()
        file.write_text(text)
        try:
            expected = condor_jobs(file)
        except ValueError:
            with pytest.raises(JobError):
                our_jobs(file)
            continue
        assert our_jobs(file) == expected, text
        assert our_jobs(file, as_arrays=True) == expected, text
        compared += 1
        arrays += bool(from_submit_file(text, tmp_path, as_arrays=True)[0].array)
    assert compared > FILES_PER_SEED * 0.8
    assert arrays > FILES_PER_SEED * 0.2
