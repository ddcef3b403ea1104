"""`scenebox login` and `logout`, and which server gets which token afterwards."""

import json
import os
import pty
import stat
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from scenebox import InvalidInput, PermissionDenied
from scenebox.clients import SceneEngineClient
from scenebox.clients.logins import Logins, find_login, get_logins_path, read_logins
from scenebox.constants import ADDRESS_FILE, DEFAULT_URL
from scenebox_web.cli.connection import _choose_login
from scenebox_web.cli.main import build_parser
from scenebox_web.data_dir import DataDir
from tests.support.command import build_runner
from tests.support.server import SCENEBOX, server_environment

# These addresses are only compared. Nothing is sent to them.
TEAM, OTHER, LOCAL = "https://team.example.com", "https://other.example.com", "http://127.0.0.1:8123"


@pytest.fixture
def logins_file(tmp_path, monkeypatch):
    monkeypatch.setenv("SCENEBOX_CONFIG_DIR", str(tmp_path / "config"))
    monkeypatch.delenv("SCENEBOX_DATA_DIR", raising=False)
    monkeypatch.chdir(tmp_path)
    return tmp_path / "config" / "logins.json"


@pytest.fixture
def command(logins_file, capsys, monkeypatch):
    return build_runner(capsys, monkeypatch)


@pytest.fixture
def stranger():
    """Run another program's server, which notes the tokens that it gets and answers with `status` and `headers`."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            http.tokens.append(self.headers["Authorization"])
            self.send_response(http.status)
            for name, value in http.headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(b"{}")

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as http:
        http.url, http.tokens, http.status, http.headers = f"http://127.0.0.1:{http.server_port}", [], 200, {}
        threading.Thread(target=http.serve_forever, args=[0.01], daemon=True).start()
        yield http
        http.shutdown()


def save(path, current, tokens):
    path.parent.mkdir(exist_ok=True)
    path.write_text(Logins(current, tokens).to_json())


def make_data_dir(path, token, url):
    data = DataDir(str(path))
    data.create()
    data.admin_token.write_text(token)
    data.write_state(ADDRESS_FILE, [url, 1, 0])


def test_no_test_uses_the_real_users_file(tmp_path_factory):
    assert get_logins_path().is_relative_to(tmp_path_factory.getbasetemp())
    assert server_environment()["SCENEBOX_CONFIG_DIR"] == str(get_logins_path().parent)


def test_the_file_lies_in_the_users_configuration_folder(monkeypatch, tmp_path):
    monkeypatch.delenv("SCENEBOX_CONFIG_DIR")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    assert get_logins_path() == tmp_path / "scenebox" / "logins.json"


def test_a_login_serves_the_command_and_the_client_until_logout(command, server, logins_file):
    done = command("login", f"{server.url}/", stdin=f"\ufeff{server.token}\r\n")
    assert (done.code, done.err) == (0, "")
    assert f"Logged in to {server.url}." in done.out and server.token not in done.out
    assert [stat.S_IMODE(path.stat().st_mode) for path in (logins_file, logins_file.parent)] == [0o600, 0o700]
    assert command("projects", "--json").json == SceneEngineClient().projects() == server.client().projects()

    assert command("logout").code == 0
    assert not logins_file.exists()
    command("projects", "--url", server.url).assert_fails(f"Run `scenebox login {server.url}`")
    with pytest.raises(PermissionDenied, match="scenebox login"):
        SceneEngineClient(scene_engine_url=server.url).projects()
    assert command("logout") == (0, "No login is saved.\n", "")


def test_a_token_that_is_refused_leaves_the_saved_one(command, server, logins_file):
    save(logins_file, TEAM, {TEAM: "team", server.url: server.token})
    before = logins_file.read_bytes()
    command("login", server.url, stdin="wrong").assert_fails("unknown, expired or revoked")
    command("login", server.url, stdin="two words").assert_fails("That is no token")
    command("login", server.url.replace("//", "//ada:secret@")).assert_fails("only the server's address")
    command("login", "http://[").assert_fails("no server's address")
    command("login", server.url, "--token", "secret").assert_fails("--token", code=2)
    assert logins_file.read_bytes() == before

    assert "takes the saved one" in command("login", server.url).err
    assert read_logins() == Logins(server.url, {TEAM: "team", server.url: server.token})


def test_a_token_goes_to_no_other_server(command, server, stranger, logins_file):
    save(logins_file, server.url, {server.url: server.token})
    make_data_dir(Path("data"), server.token, server.url)
    command("projects", "--url", stranger.url).assert_fails("There is no API token")
    command("login", stranger.url, "--data-dir", "data").assert_fails("No token was given")
    with pytest.raises(PermissionDenied):
        SceneEngineClient(scene_engine_url=stranger.url).projects()
    assert stranger.tokens == []

    command("login", stranger.url, stdin="typed").assert_fails("does not answer as a SceneBox server")
    stranger.status, stranger.headers = 307, {"Location": f"{server.url}/api/v1/projects/"}
    command("login", stranger.url, stdin=server.token).assert_fails("answered 307")
    assert list(read_logins().tokens) == [server.url]


def test_login_finds_the_server_of_a_data_directory_and_names_what_overrides_it(command, server, monkeypatch):
    make_data_dir(Path(".scenebox"), server.token, server.url)
    monkeypatch.setenv("SCENEBOX_TOKEN", "other")
    done = command("login")
    assert done.code == 0 and "admin-token" in done.err and "SCENEBOX_TOKEN is set" in done.err
    assert read_logins() == Logins(server.url, {server.url: server.token})


def test_a_refusal_names_the_saved_login(command, server, logins_file):
    save(logins_file, server.url, {server.url: "revoked"})
    command("sets").assert_fails(f"revoked. This used the login saved by `scenebox login {server.url}`.")


def test_logout_forgets_only_what_it_is_told_to_and_chooses_no_other_server(command, logins_file):
    save(logins_file, TEAM, {TEAM: "team", OTHER: "other", LOCAL: "local"})
    command("logout", "https://third.example.com").assert_fails(f"There is one for {TEAM}")
    assert command("logout", LOCAL).code == command("logout").code == 0
    assert read_logins() == Logins(None, {OTHER: "other"})
    assert command("logout", "--all").code == 0
    assert read_logins() == Logins()


@pytest.mark.parametrize(
    ("url", "token", "environment", "expected"),
    [
        (None, None, {}, (TEAM, "team")),
        (OTHER, None, {}, (OTHER, "other")),
        (None, None, {"SCENEBOX_URL": OTHER}, (OTHER, "other")),
        (TEAM, None, {"SCENEBOX_URL": OTHER, "SCENEBOX_TOKEN": "set"}, (TEAM, "set")),
        (TEAM, "given", {"SCENEBOX_TOKEN": "set"}, (TEAM, "given")),
        (TEAM, "", {}, (TEAM, "")),
        (None, "given", {}, (DEFAULT_URL, "given")),
        (None, None, {"SCENEBOX_TOKEN": "set"}, (DEFAULT_URL, "set")),
    ],
)
def test_arguments_come_before_the_environment_and_that_before_the_login(
    logins_file, monkeypatch, url, token, environment, expected
):
    save(logins_file, TEAM, {TEAM: "team", OTHER: "other"})
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    assert find_login(url, token) == expected


def test_only_the_same_scheme_host_port_and_path_get_a_saved_token(logins_file):
    save(logins_file, TEAM, {TEAM: "team"})
    assert find_login("HTTPS://Team.example.com:443/", None)[1] == "team"
    others = ["http://team.example.com", "team.example.com", f"{TEAM}:8443", f"{TEAM}/x", f"{TEAM}@other.example.com"]
    assert [find_login(url, None)[1] for url in others] == [""] * len(others)


def test_a_named_data_directory_comes_before_the_login_and_its_token_stays_on_this_machine(logins_file):
    def choose(*arguments):
        return _choose_login(build_parser().parse_args(["sets", *arguments]))

    make_data_dir(Path(".scenebox"), "admin", LOCAL)
    assert choose() == (LOCAL, "admin")
    assert choose("--url", TEAM, "--data-dir", ".scenebox") == (TEAM, "")
    save(logins_file, TEAM, {TEAM: "team"})
    assert choose() == (TEAM, "team")
    assert choose("--data-dir", ".scenebox") == choose("--url", LOCAL) == (LOCAL, "admin")
    assert choose("--token", "given") == (DEFAULT_URL, "given")
    make_data_dir(Path(".scenebox"), "admin", OTHER)
    assert choose("--data-dir", ".scenebox") == (DEFAULT_URL, "admin")


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "damaged"),
        (b"\xff\x00\x01", "damaged"),
        (b"[" * 100_000, "damaged"),
        (json.dumps({"format": 1, "current": None, "tokens": {TEAM: 7}}).encode(), "damaged"),
        (b'{"format": 2}', "A newer SceneBox"),
    ],
    ids=["empty", "binary", "deep", "wrong type", "newer"],
)
def test_a_file_that_cannot_be_read_is_named_and_stops_only_those_who_need_it(command, logins_file, content, words):
    logins_file.parent.mkdir()
    logins_file.write_bytes(content)
    with pytest.raises(InvalidInput, match=words):
        SceneEngineClient()
    command("sets").assert_fails(str(logins_file))
    assert find_login(TEAM, "given") == (TEAM, "given")
    assert command("logout", "--all").code == 0 and not logins_file.exists()


def test_a_folder_that_cannot_be_written_is_one_line(command, server, logins_file):
    logins_file.parent.touch()
    command("login", server.url, stdin=server.token).assert_fails("Cannot save the logins")


@pytest.mark.slow
def test_a_terminal_asks_for_the_token_and_does_not_show_it(server, logins_file):
    keyboard, terminal = pty.openpty()
    streams = dict.fromkeys(["stdin", "stdout", "stderr"], terminal)
    environment = server_environment(PYTHONPATH=os.pathsep.join(sys.path))
    # In a session of its own, it cannot open the terminal in which the tests run.
    with subprocess.Popen(
        [*SCENEBOX, "login", server.url], env=environment, start_new_session=True, **streams
    ) as login:
        os.close(terminal)
        shown = b""
        while b"Token: " not in shown:
            shown += os.read(keyboard, 4_096)
        os.write(keyboard, f"{server.token}\n".encode())
        while b"Your projects" not in shown:
            shown += os.read(keyboard, 4_096)
    os.close(keyboard)
    assert login.returncode == 0 and server.token.encode() not in shown
    assert read_logins().tokens == {server.url: server.token}
