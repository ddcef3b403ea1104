"""The subcommands that list, search and evaluate, and how the command behaves in terminals, pipes and shells."""

import json
import os
import re
import subprocess
import sys
import unicodedata
from pathlib import Path
from unittest import mock

import pytest

from curation.evaluation.engine import TASKS
from scenebox.clients import jobs as job_calls
from scenebox.clients.transport import Transport
from scenebox.constants import EVALUATION_TASKS
from scenebox_web.cli import output
from tests.support import needs
from tests.support.command import build_runner
from tests.support.images import write_image
from tests.support.server import SCENEBOX, server_environment

HOSTILE = "\x1b]0;title\x07\x9b31m\u202e\r\n\x7f"
SPELLED_OUT = r"\x1b]0;title\x07\x9b31m\u202e\r\n\x7f"
BEAR, CAT = ({"label": label, "bbox": [2, 3, 10, 8]} for label in ("bear", f"猫{HOSTILE}"))
ASSETS = {
    "a.jpg": {
        "metadata": {"weather": "rain", "speed": 5, "odd.name": [{"x": 1}, {"x": 2}]},
        "annotations": [BEAR, CAT],
    },
    "東京の熊.jpg": {"metadata": {"weather": "雨", "speed": 2**70}, "annotations": [BEAR]},
    "cafe\u0301.jpg": {"metadata": {"weather": HOSTILE, "speed": 30}, "annotations": []},
}


@pytest.fixture(scope="module")
def sec(server, tmp_path_factory):
    """Return a client of a project with three assets, two sets, a version and a model that has found the bears."""
    sec, folder = server.new_project("command"), tmp_path_factory.mktemp("command")
    sec.add_source(folder)
    records = [{"uri": write_image(folder / name, seed), **ASSETS[name]} for seed, name in enumerate(ASSETS)]
    ids = sec.add_assets(records)
    sec.create_set("val", ids=ids[:2])
    sec.commit_set("val", message=f"first{HOSTILE}")
    sec.add_assets_to_set("val", ids=ids[2:])
    sec.create_set("Wet", query='weather = "rain"', live=True)
    found = [BEAR | {"label": "grizzly", "confidence": 0.9}]
    sec.add_predictions("model", {ids[0]: found, ids[1]: found, ids[2]: []})
    return sec


@pytest.fixture
def command(sec, server, capsys, monkeypatch):
    monkeypatch.setenv("SCENEBOX_URL", server.url)
    monkeypatch.setenv("SCENEBOX_TOKEN", server.token)
    monkeypatch.setenv("COLUMNS", "80")
    run = build_runner(capsys, monkeypatch)

    def run_in_project(name, *arguments):
        done = run(name, "--project", sec.project, *arguments)
        assert (done.out + done.err).replace("\n", "").isprintable(), "A control code got through."
        return done

    return run_in_project


def read_table(text):
    return [re.split(r" {2,}", line.strip()) for line in text.splitlines()]


def measure(text):
    """Return a text's width in a terminal, without the library that the command uses."""
    return sum(0 if unicodedata.combining(c) else 1 + (unicodedata.east_asian_width(c) in "WF") for c in text)


def test_projects_sets_and_versions_are_tables_or_json(command, sec):
    assert command("projects", "--json").json == sec.projects()
    assert "command" in [row[0] for row in read_table(command("projects").out)]

    assert command("sets", "--json").json == [
        each | {"asset_count": count} for each, count in zip(sec.sets(), [3, 1], strict=True)
    ]
    heading, val, wet = read_table(command("sets").out)
    assert heading == ["ID", "NAME", "KIND", "ASSETS", "CREATED", "QUERY"]
    assert (val[:4], wet[:4], wet[5]) == (
        ["val", "val", "static", "3"],
        ["wet", "Wet", "live", "1"],
        'weather = "rain"',
    )

    assert command("versions", "val", "--json").json == command("versions", "--json").json == sec.versions("val")
    _, (name, assets, created, author, message) = read_table(command("versions", "val").out)
    assert (name, assets, author) == ("val@v1", "2", "admin") and message.startswith(r"first\x1b]0;")
    assert re.fullmatch(r"\d{4}-\d\d-\d\d \d\d:\d\d", created)
    assert command("versions", "wet") == (0, "", "There are no versions.\n")
    assert command("versions", "wet", "--json").json == []


def test_a_live_set_that_no_longer_works_does_not_hide_the_others(command, server):
    sec = server.new_project("command-broken-set")
    sec.create_set("base", ids=[])
    sec.create_set("derived", query='in_set("base")', live=True)
    sec.create_set("empty", ids=[])
    sec.delete_set("base")
    done = command("sets", "--json", "--project", sec.project)
    assert [each["asset_count"] for each in done.json] == [None, 0]
    assert done.err.startswith("scenebox: warning: derived cannot be counted.") and done.err.count("\n") == 1


def test_count_prints_a_bare_number_of_assets_or_objects(command):
    assert command("count") == (0, "3\n", "")
    assert command("count", "speed > 5", "--json").json == {"count": 2}
    assert command("count", "--objects", 'object(label = "bear")').out == "2\n"
    assert command("count", "--objects").out == "3\n"
    assert command("count", "--objects", "--predictions").out == "5\n"
    assert command("count", "--version", "val@v1").out == "2\n"
    warned = command("count", 'speed > "5"')
    assert warned[:2] == (0, "0\n") and re.fullmatch(r"scenebox: warning: .*only numbers.*\n", warned.err)


def test_search_lines_up_wide_letters_and_spells_out_control_codes(command):
    done = command("search", "--sort=-speed", "--field", "weather", "--field", "speed")
    assert [row[1:] for row in read_table(done.out)] == [
        ["PATH", "TYPE", "ANNOTATIONS", "weather", "speed"],
        ["東京の熊.jpg", "image", "2", "雨", str(2**70)],
        ["cafe\u0301.jpg", "image", "0", SPELLED_OUT, "30"],
        ["a.jpg", "image", "3", "rain", "5"],
    ]
    lines = done.out.splitlines()
    assert len(set(map(measure, lines))) == 1
    assert len({measure(re.split("TYPE|image", line)[0]) for line in lines}) == 1


def test_search_takes_paths_of_fields_and_lists_objects(command):
    fields = ["--field", "`odd.name`.x", "--field", "asset.width", "--field", "wether"]
    done = command("search", "--sort", "speed", "--limit", 1, *fields)
    assert read_table(done.out)[1][-2:] == ["[1, 2]", "32"]
    assert done.err == "scenebox: warning: None of these has a value for wether.\n"
    objects = read_table(command("search", "--objects", 'speed = 5 and object(source = "model")').out)
    assert [row[1:] for row in objects[1:]] == [["a.jpg", "grizzly", "box", "model", "0.9"]]
    assert command("search", "speed = 0") == (0, "", "Nothing matches.\n")


def test_search_prints_a_line_of_exact_json_for_each_match(command, sec):
    def read(*arguments):
        return list(map(json.loads, command("search", "--json", *arguments).out.splitlines()))

    assert read() == list(sec.search())
    assert read("--sort", "speed", "--offset", 1, "--limit", 1) == list(sec.search("speed = 30"))
    assert read("--objects", "--version", "val@v1") == list(sec.search_objects(version="val@v1"))
    assert read("speed = 0") == []


@pytest.mark.parametrize(("flags", "expected"), [([], [0, 2, 1]), (["--json"], [0, 1, 1])])
def test_search_prints_each_page_before_it_fetches_the_next(command, capsys, monkeypatch, flags, expected):
    monkeypatch.setattr("scenebox.clients.query._SEARCH_PAGE_SIZE", 1)
    monkeypatch.setattr(output, "_ROWS_MEASURED", 1)
    new_lines, call = [], Transport.call

    def note_and_call(*arguments):
        new_lines.append(capsys.readouterr().out.count("\n"))
        return call(*arguments)

    monkeypatch.setattr(Transport, "call", note_and_call)
    assert command("search", *flags).code == 0
    assert new_lines[:3] == expected


def test_only_a_terminal_has_long_texts_cut_and_never_a_number(capsys, monkeypatch):
    rows = [[f"start/{'熊' * 40}/end.jpg", 10**20], ["x" * 100_000, 1], ["short", 2]]
    monkeypatch.setenv("COLUMNS", "50")
    output.print_table(["PATH", "N"], rows)
    piped = capsys.readouterr().out
    assert read_table(piped)[1:] == [[path, str(number)] for path, number in rows]
    assert len(piped) < 101_000
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    output.print_table(["PATH", "N"], rows)
    lines = capsys.readouterr().out.splitlines()
    assert set(map(measure, lines)) == {50}
    assert re.fullmatch(rf"start/熊+…熊+/end.jpg +{10**20}", lines[1])


@pytest.mark.parametrize(
    "query",
    [
        'wether = "rain"',
        'weather = "雨雨" or\nwether = "rain"',
        f'weather = "{"雨" * 200}" or wether = "{"x" * 200}"',
        'weather = "\x9b\u202e" or wether = "rain"',
    ],
    ids=["at the start", "wide", "long", "control codes"],
)
def test_an_error_in_a_query_is_marked_below_its_place(command, query):
    done = command("search", query, "--sort", "speed")
    message, shown, mark = done.err.splitlines()
    assert (done.code, done.out) == (1, "") and "wether" in message
    assert mark == " " * measure(shown[: shown.index("wether")]) + "^"
    assert measure(shown) <= 80


def test_other_errors_are_one_line(command):
    command("search", "speed > 1", "--sort", "sped").assert_fails("--sort: ")
    command("versions", "nothing\x1b[2J").assert_fails("nothing")
    command("sets", "--project", "nothing").assert_fails("There is no project")
    command("count", "--json", "--token", "wrong").assert_fails("unknown, expired or revoked")
    command("count", "--url", "http://[").assert_fails("no server's address")
    command("jobs", 2**40).assert_fails("job")
    command("evaluate", "val", "nothing").assert_fails("nothing")
    command("search", "--limit", "-1").assert_fails("scenebox search: argument --limit: give a whole number", code=2)
    command("count", "speed", ">", "5\x1b").assert_fails("unrecognized arguments", code=2)
    command("evaluate", "val", "model", "--class-map", "bear").assert_fails("PREDICTED=LABEL", code=2)


def test_evaluate_prints_the_figures_of_the_evaluation_that_it_saves(command, sec):
    done = command("evaluate", "val@v1", "model", "--class-map", "grizzly=bear", "--name", "mapped", "--strict")
    rows = read_table(done.out)
    assert (done.code, done.err, rows[0]) == (0, "", ["Saved the evaluation 'mapped' of 2 assets."])
    assert ["AP", "0.500"] in rows and ["APl", "-"] in rows
    assert ["CLASS", "AP", "AP50", "AP75", "LABELS", "TP", "FP", "FN"] in rows
    assert ["bear", "1.000", "1.000", "1.000", "2", "2", "0", "0"] in rows

    unmapped = command("evaluate", "val", "model", "--json", "--strict")
    printed = json.loads(unmapped.out)
    saved = sec.evaluation(printed["name"])
    assert (printed["metrics"], printed["per_class"]) == (saved.metrics, saved.per_class)
    assert unmapped.code == 3 and re.search("^scenebox: warning: .*grizzly", unmapped.err, re.MULTILINE)
    assert EVALUATION_TASKS == TASKS


def test_jobs_lists_the_newest_first_and_shows_one_with_its_problems(command, server, tmp_path):
    project = ["--project", server.new_project("command-jobs").project]
    assert command("jobs", *project) == (0, "", "The project command-jobs has no jobs.\n")
    (tmp_path / "broken\x1b[2J.jpg").write_text("no picture")
    first, second = (command("index", tmp_path, "--json", *project).json for _ in range(2))
    assert [job["id"] for job in command("jobs", "--json", *project).json] == [second["job_id"], first["job_id"]]
    assert command("jobs", "--state", "failed", "--json", *project).json == []
    _, newest = read_table(command("jobs", "--limit", 1, *project).out)
    assert newest[:2] == [str(second["job_id"]), "succeeded"]
    assert r"broken\x1b[2J.jpg: " in command("jobs", first["job_id"], *project).out
    assert command("jobs", "--wait", first["job_id"], "--json", *project).json["problems"] == first["problems"] != []


def test_jobs_cancels_and_retries(command, server, tmp_path, monkeypatch):
    sec = server.new_project("command-cancelled")
    sec.add_source(write_image(tmp_path / "a.jpg").parent)
    project = ["--project", sec.project]
    with monkeypatch.context() as patch:
        patch.setattr("tests.support.in_process.claim_chunk", lambda: None)
        patch.setattr(job_calls, "wait_for_job", mock.Mock(side_effect=KeyboardInterrupt))
        assert command("index", tmp_path, *project) == (130, "", "")
        [job] = command("jobs", "--json", *project).json
        assert read_table(command("jobs", "--cancel", job["id"], *project).out)[1][1] == "cancelled"
    command("jobs", "--wait", job["id"], *project).assert_fails("cancelled")
    assert command("jobs", "--retry", job["id"], *project).code == 0
    assert command("jobs", "--wait", job["id"], "--json", *project).json["state"] == "succeeded"


def test_a_jobs_progress_bar_spells_out_control_codes(monkeypatch):
    titles, tqdm = [], job_calls.tqdm
    monkeypatch.setattr(job_calls, "tqdm", lambda desc, **options: titles.append(desc) or tqdm(**options))
    job_calls.wait_for_job(None, {"title": HOSTILE, "state": "succeeded"})
    assert titles == [SPELLED_OUT]


def test_storage_sums_the_kinds_and_names_the_quota(command, sec):
    kinds = sec.storage()
    assert command("storage", "--json").json == {"kinds": kinds, "total": sum(kinds.values()), "quota": None}
    sec.set_storage_quota(3 * 2**29)
    rows = dict(read_table(command("storage").out))
    assert list(rows) == ["KIND", *kinds, "total", "quota"]
    assert (rows["media"], rows["snapshots"]) == ("0 bytes", f"{kinds['snapshots'] / 1024:.1f} KB")
    assert rows["quota"] == "1.5 GB"


def test_help_lists_each_command_once_under_a_heading(capsys, monkeypatch):
    run = build_runner(capsys, monkeypatch)
    text = run("--help").out
    groups = {
        heading: re.findall(r"^  (\S+)", lines, re.MULTILINE)
        for heading, lines in re.findall(r"^(.+):\n((?:  .*\n)+)", text, re.MULTILINE)
        if heading != "options"
    }
    assert groups["look at a server"] == ["projects", "sets", "versions", "count", "search", "jobs", "storage"]
    names = [name for group in groups.values() for name in group]
    assert len(groups) == 4 and sorted(names) == sorted(re.findall(r"[\w-]+", run("x").err.split("from")[1])[:-3])
    assert all(run(name, "--help").out.startswith(f"usage: scenebox {name} ") for name in names)
    assert max(map(len, text.splitlines())) <= 80


CLIENT_ONLY = """
import contextlib, sys
sys.modules.update(dict.fromkeys(["django", "curation", "streaming", "psutil", "pyarrow", "pandas", "torch"]))
from scenebox_web.cli.main import main

with contextlib.suppress(SystemExit):
    main(["--help"])
assert not {"scenebox.clients", "numpy", "urllib3", "wcwidth", "argcomplete"} & set(sys.modules), "Help is slow."
for command in ["projects", "sets", "versions", "count", "search", "jobs", "storage", "evaluate val model"]:
    assert main([*command.split(), "--project", "command"]) == 0, command
assert [main(command.split()) for command in ["login", "logout", "completion fish", "doctor"]] == [0, 0, 0, 1]
"""


@pytest.mark.slow
def test_help_imports_little_and_the_clients_commands_need_no_server_package(sec, server, tmp_path):
    login = {"SCENEBOX_URL": server.url, "SCENEBOX_TOKEN": server.token, "SCENEBOX_CONFIG_DIR": str(tmp_path)}
    environment = server_environment(**login, PYTHONIOENCODING="ascii")
    done = subprocess.run(
        [sys.executable, "-c", CLIENT_ONLY], input=server.token, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert r"\u6771\u4eac" in done.stdout and "[server] extra" in done.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    "arguments",
    [
        "search --project command",
        pytest.param("search --project command --json", marks=pytest.mark.long),
        pytest.param("--help", marks=pytest.mark.long),
    ],
)
def test_a_pipe_that_closes_ends_the_command_quietly(sec, server, arguments):
    reader, writer = os.pipe()
    os.close(reader)
    environment = server_environment(SCENEBOX_URL=server.url, SCENEBOX_TOKEN=server.token, PYTHONUNBUFFERED="")
    done = subprocess.run([*SCENEBOX, *arguments.split()], env=environment, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")


@pytest.mark.long
def test_output_to_a_full_disk_is_one_line_of_error(sec, server):
    environment = server_environment(SCENEBOX_URL=server.url, SCENEBOX_TOKEN=server.token, PYTHONUNBUFFERED="")
    with open("/dev/full", "wb") as full:
        done = subprocess.run([*SCENEBOX, "count"], env=environment, stdout=full, stderr=subprocess.PIPE)
    assert (done.returncode, done.stderr) == (1, b"scenebox: [Errno 28] No space left on device\n")


# Each script loads the completion as the docs say, and prints what the shell offers for the line in $LINE.
SHELL_SCRIPTS = {
    "bash": """
        eval "$(scenebox completion bash)"
        [[ $(complete -p scenebox) =~ -F\\ ([^ ]+) ]]
        COMP_LINE=$LINE COMP_POINT=${#LINE} "${BASH_REMATCH[1]}" scenebox
        printf '%s\\n' "${COMPREPLY[@]}"
    """,
    "zsh": """
        autoload compinit && compinit -D -u
        eval "$(scenebox completion zsh)"
        _describe() { print -l -- ${(M)${completions%%:*}:#$PREFIX*} }
        words=(${=LINE}) && CURRENT=$#words PREFIX=$words[-1]
        $_comps[scenebox]
    """,
    "fish": "scenebox completion fish | source; complete --do-complete $LINE | cut -f 1",
}


@pytest.mark.slow
@pytest.mark.parametrize("shell", ["bash", *(pytest.param(name, marks=pytest.mark.long) for name in ("zsh", "fish"))])
def test_shells_complete_commands_options_and_choices(shell, tmp_path):
    def complete(line):
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        homes = dict.fromkeys(["HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "ZDOTDIR"], str(tmp_path))
        environment = server_environment(**homes, PATH=path, LINE=line)
        printed = subprocess.check_output(
            [needs.program(shell), "-c", SHELL_SCRIPTS[shell]], env=environment, text=True
        )
        return sorted(printed.split())

    assert complete("scenebox se") == ["search", "serve", "sets"]
    assert complete("scenebox search --o") == ["--objects", "--offset"]
    assert complete("scenebox evaluate val model --task k") == ["keypoints"]
