"""ADL, xRSL and Globus RSL, each read into the one job request."""

import random
from contextlib import suppress

import pytest

from gateway.languages import xrsl
from gateway.languages.descriptions import split_descriptions
from gateway.languages.rsl.request import SUBMIT
from gateway.model.context import JobContext
from gateway.model.documents import Language
from gateway.model.request import Ending, Spool, Transfer
from jobmanagers.description import Resources, Software
from jobmanagers.faults import JobError

SESSION = "/spool/1/session"
AROUND = JobContext("1", "/home/ada", Spool("/spool/1"), {"LOGNAME": "ada", "GLOBUS_LOCATION": "/usr"})
RUN = "<Executable><Path>run.sh</Path></Executable>"
ADL = """<?xml version="1.0"?>
<ActivityDescription xmlns="http://www.eu-emi.eu/es/2010/12/adl"
                     xmlns:ng="http://www.nordugrid.org/es/2011/12/nordugrid-adl">
  <ActivityIdentification><Name>café</Name></ActivityIdentification>
  <Application>
    <Executable><Path>run.sh</Path><Argument> a &lt; b </Argument><Argument/></Executable>
    <Output>logs/out</Output><Error>logs/out</Error>
    <LoggingDirectory>log</LoggingDirectory><ng:Rerun>2</ng:Rerun><ng:Priority>60</ng:Priority>
    <Environment><Name>COLOUR</Name><Value>dark<!-- not light --> red</Value></Environment>
  </Application>
  <Resources>
    <OperatingSystem><Name>debian</Name><Version>12</Version></OperatingSystem><Platform>amd64</Platform>
    <RuntimeEnvironment><Name>matlab</Name><Version>9.1</Version></RuntimeEnvironment>
    <RuntimeEnvironment><Name>ENV/PROXY</Name><Option>USE_DELEGATION_DB</Option></RuntimeEnvironment>
    <DiskSpaceRequirement>1073741824</DiskSpaceRequirement>
    <IndividualPhysicalMemory>536870912</IndividualPhysicalMemory><WallTime>5400</WallTime>
    <SlotRequirement><NumberOfSlots>4</NumberOfSlots><SlotsPerHost>4</SlotsPerHost></SlotRequirement>
    <QueueName>long</QueueName>
  </Resources>
  <DataStaging>
    <ng:DelegationID>d1</ng:DelegationID>
    <InputFile><Name>far</Name><Source><URI>https://store.example/in</URI></Source></InputFile>
    <InputFile><Name>run.sh</Name></InputFile>
    <OutputFile><Name>result</Name></OutputFile><OutputFile><Name>logs/out</Name></OutputFile>
    <OutputFile><Name>log</Name></OutputFile>
    <OutputFile><Name>sent</Name><Target><URI>https://store.example/out</URI></Target></OutputFile>
  </DataStaging>
</ActivityDescription>
"""
XRSL = """&(executable="run.sh")(arguments=" a < b " "")(jobName="café")(stdout="logs/out")(join=yes)
 (environment=("COLOUR" "dark red"))(opsys="debian-12")(architecture="x86_64")(queue="long")(delegationid="d1")
 (runTimeEnvironment="matlab-9.1")(runTimeEnvironment="ENV/PROXY" "USE_DELEGATION_DB")
 (memory=512)(disk=1024)(wallTime=90)(count=4)(countpernode=4)
 (inputFiles=("far" "https://store.example/in"))(gmlog="log")(rerun=2)(priority=60)
 (outputFiles=("result" "")("log/" "")("sent" "https://store.example/out"))
"""


def read(text, language=None):
    (description,) = split_descriptions(text if isinstance(text, bytes) else text.encode(), language, limit=1)
    return description.read(AROUND, {})


def job(text, language=None):
    return read(text, language).request.description


def adl(resources="", application=RUN, staging=""):
    parts = f"<Application>{application}</Application><Resources>{resources}</Resources>"
    return f"<ActivityDescription>{parts}<DataStaging>{staging}</DataStaging></ActivityDescription>"


def test_adl_says_what_to_run_where_and_with_which_files():
    reading = read(ADL)
    request, description = reading.request, reading.request.description
    assert (request.name, request.queue, reading.delegation) == ("café", "long", "d1")
    assert (description.executable_path, description.arguments) == (f"{SESSION}/run.sh", (" a < b ", ""))
    assert description.stdout == description.stderr == f"{SESSION}/logs/out"
    assert description.environment[0] == ("COLOUR", "dark red")
    assert (request.log_folder, request.reruns, description.priority, request.notes) == (f"{SESSION}/log", 2, 10, ())
    assert (description.count, description.resources) == (
        1,
        Resources(cores=4, min_memory=2048, disk=1024, wall_time=5400),
    )
    assert description.placement.platforms == ("debian12-x86_64",)
    assert description.placement.software == (
        Software("matlab", (("==", "9.1"),)),
        Software("ENV/PROXY", (), ("USE_DELEGATION_DB",)),
    )
    assert request.staging.uploads == request.staging.executables == (f"{SESSION}/run.sh",)
    assert request.staging.results == (f"{SESSION}/result",)
    assert request.staging.fetch == (Transfer("file_stage_in", "https://store.example/in", f"{SESSION}/far"),)
    assert request.staging.deliver == (
        Transfer("file_stage_out", f"{SESSION}/sent", "https://store.example/out", when=(Ending.SUCCESS,)),
    )


def test_the_same_job_in_xrsl_is_the_same_request():
    assert read(XRSL) == read(ADL)


@pytest.mark.parametrize(
    "saved",
    [
        b"\xef\xbb\xbf" + ADL.encode(),
        f"\n\n  {ADL}\n\n".replace("\n", "\r\n").encode(),
        ADL.replace("\n", "\r").encode(),
        ADL.encode("utf-16"),
        ADL.replace('"1.0"', '"1.0" encoding="ISO-8859-1"').encode("latin-1"),
        ADL.replace("<Path>run.sh", "<Path>\n  run.sh\n  ").encode(),
        b"\xef\xbb\xbf" + XRSL.replace("\n", "\r\n").encode(),
    ],
    ids=["BOM", "CRLF and blank lines", "CR", "UTF-16", "Latin-1", "indented text", "xRSL from Windows"],
)
def test_a_file_as_people_save_it_is_read_alike(saved):
    assert read(saved) == read(ADL)


@pytest.mark.parametrize(
    ("text", "language", "copies", "cores"),
    [
        ("(count=4)", None, 1, 4),
        ("(count=4)(walltime=5)", None, 1, 4),
        ("(count=4)(maxWallTime=5)", None, 4, 1),
        ("(count=4)(condorsubmit=(priority 1))", None, 4, 1),
        ("(count=4)", Language.RSL, 4, 1),
    ],
)
def test_count_is_cores_in_xrsl_and_copies_in_globus_rsl(text, language, copies, cores):
    description = job(f"&(executable=/bin/true){text}", language)
    assert (description.count, description.resources.cores, description.directory) == (copies, cores, SESSION)


@pytest.mark.parametrize(
    "time",
    [
        "walltime=90",
        'walltime="1 hour, 30 minutes"',
        'walltime="5400 s"',
        "walltime=1H30m",
        "walltime=PT1H30M",
        "maxWallTime=90",
    ],
)
def test_a_time_is_in_minutes_unless_it_says(time):
    assert job(f"&(executable=/bin/true)({time})").resources.wall_time == 5400


def test_memory_is_reserved_but_is_no_limit_and_a_pilots_one_mebibyte_is_no_request():
    def resources(size):
        return job(adl(f"<IndividualPhysicalMemory>{size}</IndividualPhysicalMemory>")).resources

    assert resources(2**20) == Resources()
    assert resources(100 * 2**20 + 1) == Resources(min_memory=101)


def test_gpus_a_whole_machine_and_ranges_of_versions_can_be_asked_for():
    exclusive = "<SlotRequirement><ExclusiveExecution>true</ExclusiveExecution></SlotRequirement>"
    assert job(adl(f"<Coprocessor>CUDA</Coprocessor>{exclusive}")).resources == Resources(gpus=1, whole_machine=True)
    wanted = job(
        "&(executable=/bin/true)(runtimeenvironment>=my-app-2.1)(runtimeenvironment<my-app-3)"
    ).placement.software
    assert wanted == (Software("my-app", ((">=", "2.1"),)), Software("my-app", (("<", "3"),)))


@pytest.mark.parametrize("mark", ["(environment=(DIRAC_PILOT_STAMP 1f))", "(action=request)"])
def test_a_time_that_a_program_wrote_for_arcs_server_is_in_seconds(mark):
    resources = job(f'&(executable=/bin/true)(walltime=5400)(cputime="2 hours"){mark}').resources
    assert (resources.wall_time, resources.cpu_time) == (5400, 7200)


def test_what_is_marked_optional_does_not_refuse_the_job():
    optional = '<RuntimeEnvironment optional="true"><Name>x</Name></RuntimeEnvironment><Benchmark optional="1"/>'
    assert job(adl(optional)).placement.software == (Software("x", optional=True),)


SLOTS = "<SlotRequirement><NumberOfSlots>8</NumberOfSlots><SlotsPerHost>4</SlotsPerHost></SlotRequirement>"
TRUE = "&(executable=/bin/true)"


@pytest.mark.parametrize(
    ("text", "resources", "note"),
    [
        (adl("<Walltime>5</Walltime>"), Resources(), "line 1: Walltime is ignored; did you mean WallTime?"),
        (adl("<countpernode>2</countpernode>"), Resources(), "countpernode is ignored"),
        (adl("<WallTime>5</WallTime><WallTime>6</WallTime>"), Resources(wall_time=5), "it was given before"),
        (adl(SLOTS), Resources(cores=8), "all 8 cores are on one machine"),
        (f"{TRUE}(count=8)(countpernode=4)(memory>=1000.0)", Resources(cores=8, min_memory=8000), "on one machine"),
        (f"{TRUE}(count=2)(count=3)", Resources(cores=3), "count is ignored, because it is given again"),
        (f"{TRUE}(walltime=5)(max_memory=5)", Resources(wall_time=300), "max_memory is ignored"),
        (f"{TRUE}(waltime=5)", Resources(), "waltime is ignored; did you mean walltime?"),
        (f"{TRUE}(lifetime=5)", Resources(), "lifetime is ignored"),
        (f'{TRUE}(inputfiles=(a "http://h;threads=2/a"))', Resources(), "threads is ignored"),
    ],
    ids=lambda value: value[-30:] if isinstance(value, str) else "",
)
def test_what_arc_ignores_is_noted_and_does_not_refuse_the_job(text, resources, note):
    request = read(text).request
    assert request.description.resources == resources
    assert note in "\n".join(request.notes)


def test_a_job_keeps_few_notes_however_much_is_ignored():
    assert len(read(TRUE + "".join(f"(unknown{number}=1)" for number in range(5000))).request.notes) == 21


def test_the_options_of_an_input_url_are_read_wherever_they_stand():
    checksum = "checksumtype=adler32:checksumvalue=A1B2C3"
    option = "<Option><Name>failureallowed</Name><Value>yes</Value></Option>"
    sources = f"<Source><URI>DAVS://h:443;exec=yes/a:b:{checksum}</URI>{option}</Source><Source><URI>root://m//a</URI></Source>"
    for text in (
        adl(
            application="<Executable><Path>/bin/true</Path></Executable>",
            staging=f"<InputFile><Name>a</Name>{sources}</InputFile>",
        ),
        f'{TRUE}(inputfiles=(a "davs://h:443;failureallowed=yes/a:b:{checksum}" "exec=yes" "location=root://m//a"))',
    ):
        staging = read(text).request.staging
        fetch = Transfer(
            "file_stage_in", "davs://h:443/a:b", f"{SESSION}/a", ("root://m//a",), "adler32:00a1b2c3", optional=True
        )
        assert (staging.fetch, staging.executables) == ((fetch,), (f"{SESSION}/a",))


@pytest.mark.parametrize(
    ("target", "when", "overwrite"),
    [
        ("<URI>davs://h/a</URI>", [Ending.SUCCESS], True),
        ("<URI>davs://h;preserve=yes;overwrite=no/a</URI>", list(Ending), False),
        ("<URI>davs://h/a</URI><UseIfSuccess>false</UseIfSuccess><UseIfCancel>1</UseIfCancel>", [Ending.CANCEL], True),
        ("<URI>davs://h/a</URI><CreationFlag>dontOverwrite</CreationFlag>", [Ending.SUCCESS], False),
    ],
)
def test_a_target_says_when_and_how_an_output_is_delivered(target, when, overwrite):
    (transfer,) = read(
        adl(staging=f"<OutputFile><Name>a</Name><Target>{target}</Target></OutputFile>")
    ).request.staging.deliver
    assert (transfer.destination, list(transfer.when), transfer.overwrite) == ("davs://h/a", when, overwrite)


@pytest.mark.parametrize("location", ["/tmp/pilot.sh", "file:/tmp/pilot.sh", "file:///etc/passwd", "123.456"])
def test_an_input_with_a_path_on_the_client_is_an_upload(location):
    source = f"<InputFile><Name>run.sh</Name><Source><URI>{location}</URI></Source></InputFile>"
    for text in adl(staging=source), f'&(executable=run.sh)(inputfiles=(run.sh "{location}"))':
        staging = read(text).request.staging
        assert (staging.uploads, staging.fetch) == ((f"{SESSION}/run.sh",), ())


def test_only_an_absolute_executable_is_the_machines_own():
    assert job("&(executable=/bin/true)").machine_has_executable
    assert not job("&(executable=run.sh)").machine_has_executable


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("", "no (executable"),
        ("<ActivityDescription>", "not well-formed XML"),
        ("<a>" * 1000 + "</a>" * 1000, "not well-formed XML"),
        (f'<a><b xmlns="urn:{"n" * 300}"/></a>', "too long"),
        ("<a" + "".join(f' xmlns:n{number}="urn:n"' for number in range(33)) + "/>", "too many namespaces"),
        ("<ActivityDescriptions/>", "describes no job"),
        ("<JobDefinition/>", "not JobDefinition"),
        (adl(application=""), "has no Application/Executable"),
        (adl("<WallTime>5 min</WallTime>"), "WallTime must be a whole number"),
        (adl("<WallTime><Min>5</Min></WallTime>"), "WallTime holds a value, not the element Min"),
        (adl(application=f"{RUN}<PreExecutable/>"), "PreExecutable cannot be honoured"),
        (adl(application=f"{RUN}<Output>../proxy</Output>"), "leads out"),
        (adl(application=f"{RUN}<Environment><Name>A=B</Name></Environment>"), "cannot name an environment variable"),
        (adl(staging="<InputFile><Name>/../etc/passwd</Name></InputFile>"), "leads out"),
        (
            adl(staging="<OutputFile><Name>a</Name><Target><URI>file:///etc/passwd</URI></Target></OutputFile>"),
            "another host",
        ),
        (adl(staging="<OutputFile/>"), "OutputFile has no Name"),
        (adl(application=f"{RUN}<Input>{'x' * (1 << 20)}</Input>"), "longer than the limit"),
        ("&(executable=a)(walltime=5)(platform=macos)", "platform is Globus RSL and this job is xRSL"),
        ('&(executable=a)(outputfiles=(o "srm://h;spacetoken=T/o"))', "the option spacetoken cannot be honoured"),
        ('&(executable=a)(outputfiles=(o "rucio://h/o" "location=davs://h/o"))', "cannot register an output"),
        ('&(executable=a)(outputfiles=(o "davs://h;overwrite=maybe/o"))', "overwrite must be yes or no"),
        ('&(executable=a)(inputfiles=(i "davs://h/i:checksumtype=crc9:checksumvalue=1"))', "crc9"),
        ('&(executable=a)(inputfiles=(i "davs://h/i" "delegationid=b"))(delegationid=a)', "names both a and b"),
        ("&(executable=a)(walltime='1 30')", "must be minutes"),
        ("&(executable=a)(walltime='2 months')", "must be minutes"),
        ("&(executable=a)(inputfiles=a)", "(name URL) pairs"),
        ("&(executable=a)(starttime='2030-01-01')", "cannot be honoured"),
        ("&(executable=a)(runtimeenvironment<matlab)", "needs a version"),
        ("|(executable=a)(max_time=1)", "a choice"),
    ],
    ids=lambda text: text[-40:],
)
def test_a_bad_description_is_refused_with_the_reason(text, complaint):
    with pytest.raises(JobError) as refused:
        read(text)
    assert complaint in str(refused.value)


def test_xml_may_define_no_entity_and_reads_no_file(tmp_path):
    (tmp_path / "secret").write_text("hunter2")
    laughs = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(9))
    for entities in (f'<!ENTITY e9 SYSTEM "file://{tmp_path}/secret">', f'<!ENTITY e0 "ha">{laughs}'):
        with pytest.raises(JobError, match="entit") as refused:
            read(f"<!DOCTYPE a [{entities}]>" + adl(application="<Executable><Path>&e9;</Path></Executable>"))
        assert "hunter2" not in str(refused.value)


@pytest.mark.parametrize("text", [ADL, XRSL], ids=["ADL", "xRSL"])
def test_any_damage_gives_a_request_that_stays_in_its_directory_or_a_clear_error(text):
    chance, accepted = random.Random(8), 0
    for _ in range(1500):
        start = chance.randrange(len(text))
        filler = chance.choice(["", "../", "/", "-1", "9" * 30, "\0", "\x1d", '""', "()", "<Name/>", "&", "٣", " "])
        try:
            request = read(text[:start] + filler + text[start + chance.choice([0, 0, 1, 4, 30]) :]).request
        except JobError:
            continue
        accepted += 1
        for path in (*request.description.inputs, *request.description.outputs):
            assert path.startswith(f"{SESSION}/")
            assert ".." not in path.split("/")
    assert accepted > 100


@pytest.mark.parametrize(("given", "platform"), [("AMD64", "x86_64"), ("macos14-arm64", "macos14-arm64")])
def test_an_architecture_gets_its_usual_spelling_and_a_whole_platform_name_is_kept(given, platform):
    assert job(f'&(executable=run)(architecture="{given}")').placement.platforms == (platform,)


def test_preserve_wins_over_the_flags_that_arcs_clients_always_write():
    flags = "<UseIfFailure>false</UseIfFailure><UseIfCancel>false</UseIfCancel><UseIfSuccess>true</UseIfSuccess>"
    option = "<Option><Name>preserve</Name><Value>yes</Value></Option>"
    targets = [f"<URI>davs://h/a</URI>{option}", "<URI>davs://h;preserve=yes/b</URI>", "<URI>davs://h/c</URI>"]
    output = "".join(f"<Target>{target}{flags}</Target>" for target in targets)
    request = read(adl(staging=f"<OutputFile><Name>a</Name>{output}</OutputFile>")).request
    assert [each.when for each in request.staging.deliver] == [tuple(Ending), tuple(Ending), (Ending.SUCCESS,)]


def test_a_checksum_of_any_source_holds_for_the_file():
    def with_sums(*sums):
        sources = (f"<Source><URI>davs://h/{number}{text}</URI></Source>" for number, text in enumerate(sums))
        return read(adl(staging=f"<InputFile><Name>a</Name>{''.join(sources)}</InputFile>")).request

    one, other = (f":checksumtype=adler32:checksumvalue={value}" for value in ("0a0b0c0d", "01020304"))
    (transfer,) = with_sums("", one, one).staging.fetch
    assert (transfer.mirrors, transfer.checksum) == (("davs://h/1", "davs://h/2"), "adler32:0a0b0c0d")
    with pytest.raises(JobError, match="different checksums"):
        with_sums(one, other)


def test_a_client_that_says_it_pushes_data_is_told_that_only_listed_inputs_are_awaited():
    request = read(adl(staging="<ClientDataPush>true</ClientDataPush><InputFile><Name>a</Name></InputFile>")).request
    assert request.staging.uploads == (f"{SESSION}/a",)
    assert "ClientDataPush is ignored" in request.notes[0]


def test_a_runtime_environment_with_no_value_is_absent_like_any_other_attribute():
    assert job(f"{TRUE}(runtimeenvironment=)") == job(TRUE, Language.XRSL)


@pytest.mark.parametrize(("language", "attributes"), [(Language.XRSL, xrsl.ATTRIBUTES), (Language.RSL, SUBMIT)])
def test_every_attribute_takes_or_clearly_refuses_a_value_of_any_shape(language, attributes):
    shapes = [
        "",
        '""',
        '"" ""',
        "()",
        '("")',
        '("" "")',
        '(a "" "")',
        "((a))",
        "-1",
        "²",
        "9" * 5000,
        '(a "https://[")',
    ]
    accepted = 0
    for text in (f"{TRUE}({name}{test}{shape})" for name in attributes for test in ("=", "<") for shape in shapes):
        with suppress(JobError):
            accepted += bool(read(text, language))
    assert accepted > len(attributes)
