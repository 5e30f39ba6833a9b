"""Two hosts, each a real sshd on loopback with a cache of its own."""

import getpass
import os
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

import muster_sweep
from support import modules
from support.commands import Swept, compiled_kernels, gemm, kernel, muster, numbered, outcomes, write_pack
from support.processes import background, family, is_alive, launches, wait_for
from support.programs import PATH, need

pytestmark = pytest.mark.slow

SIZES = ("--m", "1:12", "--n", 4, "--k", 4, "--level", "quick", "-j", 1)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def listens(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


class Server:
    def __init__(self, folder, name):
        self.name, self.folder, self.port = name, folder / name, free_port()
        self.folder.mkdir()
        key = self.folder / "key"
        self.program, keygen, _ = need("sshd", "ssh-keygen", "ssh")
        subprocess.run([keygen, "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
        (self.folder / "known_hosts").write_text(f"[127.0.0.1]:{self.port} {Path(f'{key}.pub').read_text()}")
        variables = f"MUSTER_CACHE_DIR={self.folder}/cache LAUNCH_LOG={folder}/log HOST_TAG={name}"
        variables += f' "PYTHONPATH={os.environ.get("PYTHONPATH", "")}"'
        (self.folder / "sshd_config").write_text(
            f"ListenAddress 127.0.0.1:{self.port}\nHostKey {key}\nAuthorizedKeysFile {key}.pub\n"
            f"PidFile none\nStrictModes no\nSetEnv {variables} HOME={self.folder}\n"
        )
        (self.folder / "ssh_config").write_text(
            f"Host {name}\nHostName 127.0.0.1\nPort {self.port}\nUser {getpass.getuser()}\n"
            f"IdentityFile {key}\nIdentitiesOnly yes\nUserKnownHostsFile {self.folder}/known_hosts\n"
        )
        self.spec = f"{name}//python={sys.executable}//ssh_config={self.folder}/ssh_config"

    @contextmanager
    def running(self):
        command = [self.program, "-f", self.folder / "sshd_config"]
        complaint = subprocess.run([*command, "-t"], capture_output=True, text=True).stderr
        if "privilege separation" in complaint.lower():
            pytest.skip(f"needs an sshd that root can start: {complaint.strip()}")
        with subprocess.Popen([*command, "-D", "-E", self.folder / "sshd.log"]) as self.process:
            try:
                wait_for(lambda: listens(self.port))
                yield self
            finally:
                self.switch_off()

    def switch_off(self):
        if self.process.poll() is None:
            for pid in [self.process.pid, *(pid for members in family(self.process.pid) for pid in members)]:
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)


@pytest.fixture
def hosts(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", PATH)
    with Server(tmp_path, "left").running() as left, Server(tmp_path, "right").running() as right:
        yield left, right


def test_a_host_that_is_lost_in_the_middle_costs_no_result(tmp_path, hosts):
    left, right = hosts
    shutil.copy(compiled_kernels(), tmp_path / "kernels.so")
    sources = (
        "--pack",
        write_pack(
            tmp_path,
            numbered(34, step={"module": "kernels.so"}, exclude=["number % 10 in (7, 9) and number > 10"]),
        ),
        *SIZES,
        "--checker",
        "numpy",
    )
    log, folder = tmp_path / "log", tmp_path / "run"

    def counts():
        return [sum(tag == host.name for _, _, tag in launches(log)) for host in hosts]

    with background("sweep", *sources, "--host", left.spec, "--host", right.spec, "--run", folder) as process:
        wait_for(lambda: counts()[0] > 20 or process.poll() is not None)
        left.switch_off()
    assert "the host left was lost" in process.output, process.output
    assert outcomes(folder) == outcomes(Swept(tmp_path, *sources).folder)
    assert (
        "host:0 (x86_64 CPU) at right".replace("x86_64", os.uname().machine)
        in muster_sweep.open_run(folder).devices
    )
    wait_for(lambda: not family(right.process.pid))
    (copy,) = (right.folder / "cache" / "binaries").glob("*/kernels.so")
    assert copy.read_bytes() == (tmp_path / "kernels.so").read_bytes()

    copy.write_bytes(b"damaged")
    assert Swept(tmp_path, *sources, "--name", "k0", "--host", right.spec).status == 0
    sent = copy.stat().st_ino, copy.stat().st_mtime_ns
    assert Swept(tmp_path, *sources, "--name", "k[01]", "--host", right.spec, "--host", "local").status == 0
    assert (copy.stat().st_ino, copy.stat().st_mtime_ns) == sent


def test_a_host_that_cannot_keep_binaries_leaves_its_work_to_the_others(tmp_path, hosts):
    left, right = hosts
    (left.folder / "cache").mkdir()
    (left.folder / "cache" / "binaries").touch()
    sources = "--pack", write_pack(tmp_path, numbered(60)), "--name", "k*[0-6]", *SIZES, "--checker", "numpy"
    run = Swept(tmp_path, *sources, "--host", left.spec, "--host", right.spec)
    assert (run.status, "binaries cannot be stored" in run.text) == (0, True), run.text


def test_a_killed_controller_leaves_no_process_on_a_host(tmp_path, hosts):
    pack = write_pack(tmp_path, numbered(60))
    with background(
        "sweep", "--pack", pack, *SIZES, "--host", hosts[0].spec, "--run", tmp_path / "run"
    ) as process:
        wait_for(lambda: launches(tmp_path / "log"))
        started = [pid for members in family(hosts[0].process.pid) for pid in members]
        process.kill()
    assert len(started) >= 4
    wait_for(lambda: not any(map(is_alive, started)))


def test_a_host_that_cannot_be_used_is_refused_with_the_cause(tmp_path, hosts):
    left, right = hosts
    right.switch_off()
    pack = write_pack(tmp_path, numbered(1))
    for spec, cause in [
        (right.spec, "ssh cannot start Python on the host right"),
        (left.spec.replace(sys.executable, f"{sys.executable} -I -S"), "install Muster there"),
        (f"{left.spec}//socket=127.0.0.1:{left.port}", "unknown option 'socket'"),
    ]:
        result = muster("sweep", "--pack", pack, "--host", spec)
        assert (result.returncode, cause in result.stderr) == (2, True), result.stderr


def test_a_pass_is_carried_until_the_hosts_own_copy_of_a_runtime_changes(tmp_path, hosts):
    def cublas(folder, body):
        text = f"float dot(const float *a, const float *b, int k) {{ {body} }}"
        return modules.build(folder / "libcublas.so.99", text, "-Wl,-soname,libcublas.so.99")

    text = f"float dot(const float *, const float *, int);{modules.GEMM}"
    modules.build(tmp_path / "k.so", text, cublas(tmp_path / "ours", modules.GOOD))
    theirs = cublas(tmp_path / "theirs", modules.GOOD).parent
    python = f"python=env LD_LIBRARY_PATH={theirs} "
    options = "--host", hosts[0].spec.replace("python=", python), *SIZES, "--checker", "numpy"
    options += "--pack", write_pack(tmp_path, gemm(launch=[kernel(module="k.so")]))

    def swept(name, *more):
        muster("sweep", *options, "--run", tmp_path / name, *more)
        (result,) = muster_sweep.open_run(tmp_path / name).instances
        return "carried" if result.carried else result.verdict

    assert (swept("a"), swept("b", "--since", tmp_path / "a")) == ("passed", "carried")
    cublas(theirs, modules.BAD)
    assert swept("c", "--since", tmp_path / "a") == "wrong"
