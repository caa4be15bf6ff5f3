"""GlusterFS, with a client mount of its own on the head and on each of three hosts, which are reached by ssh."""

import os
import re
import shlex
import shutil
import signal
import time
from pathlib import Path

import pytest
import rig
from rig import HEAD, ROOT, wait_for
from stripes import assert_tasks_end_with_stripes

HERE = Path(__file__).parent
SHARED = ROOT / "shared"
BLOCK = 64 << 10
PAGE = os.sysconf("SC_PAGESIZE")
EVERYWHERE = "--hosts h[1-3] --min-nodes 3 --report r.json"
INPUTS = [
    "matrices --count 2000 --seed 1 -o A.npy",
    "matrices --count 2000 --seed 2 -o B.npy",
    "matrices --count 1 --size 1001 --dtype f64 -o L.npy",
    "text --bytes 4MB -o text",
]
JOBS = {
    "stacks": "matmul A.npy B.npy",
    "large": "matmul L.npy L.npy",
    "shuffle": "word-count text --chunk-size 128KiB --reducers 5",
}
jobs = pytest.mark.parametrize("job", JOBS)


@pytest.fixture(scope="module")
def hosts():
    hosts = rig.build(["h1", "h2", "h3"])
    rig.start_sshd(list(hosts.values()))
    for state in ("/var/lib/glusterd", "/var/log/glusterfs"):
        Path(state).mkdir(exist_ok=True)
        HEAD.run("mount", "-t", "tmpfs", "none", state)
    HEAD.start("glusterd", "--no-daemon")
    wait_for("glusterd", lambda: "No volumes" in HEAD.start("gluster", "volume", "list").exits(None))
    HEAD.run("gluster", "--mode=script", "volume", "create", "shared", f"head:{ROOT}/brick", "force")
    HEAD.run("gluster", "--mode=script", "volume", "start", "shared")
    SHARED.mkdir()
    for host in [*hosts.values(), HEAD]:
        host.run("glusterfs", "--volfile-server=head", "--volfile-id=shared", SHARED)
    devices = {host.run("stat", "-c", "%d", SHARED) for host in [*hosts.values(), HEAD]}
    assert len(devices - {HEAD.run("stat", "-c", "%d", ROOT)}) == 4
    return hosts


@pytest.fixture(scope="module")
def local(hosts):
    """The inputs, and each job's output on a local disk."""
    local = rig.Folder(rig.HOME / "local")
    for arguments in INPUTS:
        local.run(f"marla gen {arguments}")
    for name, job in JOBS.items():
        local.run(f"marla run {job} -o {name}")
    return local


def with_inputs(path, local, job):
    folder = rig.Folder(path)
    for name in set(JOBS[job].split()) & {arguments.split()[-1] for arguments in INPUTS}:
        shutil.copy(local.path / name, path)
    return folder


@pytest.fixture
def shared(local, job, request):
    yield with_inputs(SHARED / request.node.name, local, job)
    rig.assert_nothing_is_left()


def wait_for_true_time(shared, other):
    """Until the head sees the output's time as another client does."""

    def seen_by(host):
        return host.start("stat", "-c", "%y", shared.path / "out").exits(None)

    wait_for("the clients to agree", lambda: seen_by(other) == seen_by(HEAD))


def test_doctor_names_the_filesystem(hosts):
    said = rig.Folder(SHARED / "doctor").run("marla doctor --hosts h[1-3]")
    print(said)
    assert "fuse.glusterfs, treated as networked" in said and "no problems found" in said


@jobs
def test_the_bytes_are_those_of_a_local_disk(shared, hosts, local, job):
    shared.run(f"marla run {JOBS[job]} -o out {EVERYWHERE} --tasks 12")
    assert shared.read("out") == local.read(job)
    report = shared.json()
    assert all(node["tasks"] > 0 for node in report["nodes"]) and rig.strikes(report) == 0
    wait_for_true_time(shared, hosts["h1"])
    assert "already finished" in shared.run(f"marla run {JOBS[job]} -o out")


@pytest.mark.parametrize("job", ["stacks"])
def test_a_stragglers_late_write_does_not_make_the_output_somebody_elses(shared, hosts, local, job):
    line = f"marla run {JOBS[job]} -o out {EVERYWHERE} --tasks 6"
    shared.run(f"{line} --fault h1:crash@attempt=1")
    hosts["h1"].run("dd", f"if={local.path / job}", "of=out", "count=1", "conv=notrunc,fsync", folder=shared.path)
    wait_for_true_time(shared, hosts["h1"])
    assert "already finished" in shared.run(line)
    edit = ["if=/dev/zero", "of=out", "bs=4", "seek=99", "count=1", "conv=notrunc,fsync"]
    hosts["h1"].run("dd", *edit, folder=shared.path)
    wait_for_true_time(shared, hosts["h1"])
    assert "has changed since marla wrote it" in shared.run(line, status=2)


@jobs
def test_no_two_tasks_write_the_same_block_and_none_a_part_of_a_page(shared, local, job):
    """Each host gets one task of each stage, and every write of its worker is traced."""
    traces = rig.users_folder(rig.HOME / f"traces-{job}")
    calls = "trace=write,writev,pwrite64,pwritev,pwritev2,copy_file_range,sendfile,splice"
    (traces / "ssh").write_text(f'exec ssh "$1" strace -ffy -s0 --seccomp-bpf -e {calls} -o {traces}/"$1" "$2"')
    shared.run(f"marla run {JOBS[job]} -o out {EVERYWHERE} --policy static --tasks 3 --ssh 'sh {traces}/ssh'")
    assert shared.read("out") == local.read(job)
    tasks = [(attempt["stage"], attempt["node"]) for attempt in shared.json()["attempts"]]
    assert len(set(tasks)) == len(tasks) >= 3
    rig.assert_nothing_is_left()
    writers, written = {}, 0
    for trace in traces.glob("h?.*"):
        for line in filter(lambda line: f"<{SHARED}/" in line, trace.read_text().splitlines()):
            write = re.fullmatch(r"pwrite64\(\d+<(.*)>, .*, \d+, (\d+)\) += (\d+)", line)
            assert write, f"this test cannot place {line}"
            path, offset, size = write[1], int(write[2]), int(write[3])
            written += size
            # A stalled attempt's node would send the rest of such a page too, after another attempt has finished it.
            if "/staging-" in path:
                assert offset % PAGE == 0 and (size % PAGE == 0 or offset + size == len(local.read(job))), line
            for block in range(offset // BLOCK, (offset + size - 1) // BLOCK + 1):
                assert writers.setdefault((path, block), trace.stem) == trace.stem, (path, block)
    assert set(writers.values()) == {"h1", "h2", "h3"} and written >= len(local.read(job))


@pytest.mark.parametrize("job", ["stacks", "shuffle"])
def test_a_server_that_pauses_for_longer_than_a_lease_costs_nothing(shared, local, job):
    lease = 5
    # Nobody else may do the tasks of h1, so its silence keeps the job from ending before the pause.
    held = "--policy static --tasks 24 --fault h1:mute=2s@attempt=1"
    master = shared.start(f"marla run {JOBS[job]} -o out {EVERYWHERE} --lease {lease}s {held}")
    [server] = [process for process, line in HEAD.processes().items() if "glusterfsd" in line]
    events = ROOT / "brick" / shared.path.name / ".marla/out/events-1"
    deadline = time.monotonic() + rig.PATIENCE
    while not (events.exists() and b"assigned" in events.read_bytes().lower()):
        assert time.monotonic() < deadline and master.process.poll() is None, master.said()
        time.sleep(0.002)
    os.kill(server, signal.SIGSTOP)
    try:
        time.sleep(1.5 * lease)
        assert not (ROOT / "brick" / shared.path.name / "out").exists(), "the pause came too late"
    finally:
        os.kill(server, signal.SIGCONT)
    master.exits()
    assert shared.read("out") == local.read(job)
    report = shared.json()
    assert rig.strikes(report) == 0 and {attempt["outcome"] for attempt in report["attempts"]} == {"done"}


@pytest.mark.parametrize("job", ["stacks", "shuffle"])
def test_chaos(shared, job):
    said = shared.start(f"marla chaos --runs 3 --seed {len(job)} {JOBS[job]} --hosts h[1-3]").exits(patience=240)
    print(said)
    assert "nothing found" in said and not list(shared.path.glob(".marla*"))


@pytest.fixture
def faulty(hosts, local, job, fault, request):
    """A folder on the head's own disk, which h1 sees through the fault: the head is the file server."""
    folder = with_inputs(rig.HOME / request.node.name, local, job)
    disk = rig.users_folder(rig.HOME / f"{request.node.name}-disk")
    hosts["h1"].run("mount", "--bind", folder.path, disk)
    program = ["/usr/bin/python3", HERE / "faulty_fs.py", fault, disk, ROOT / "faulty"]
    (ROOT / "faulty").mkdir(exist_ok=True)
    client = hosts["h1"].start(*program)
    wait_for("the mount", lambda: f" {ROOT}/faulty " in hosts["h1"].run("cat", "/proc/self/mounts"))
    hosts["h1"].run("mount", "--move", ROOT / "faulty", folder.path)
    yield folder
    client.signal_group(signal.SIGKILL)
    hosts["h1"].run("umount", "--lazy", folder.path)
    print(client.exits(None))
    assert "injected" in client.said()
    rig.assert_nothing_is_left()


@pytest.mark.parametrize("job", ["stacks", "shuffle"])
@pytest.mark.parametrize(("fault", "failures"), [("late", 0), ("stale", 0), ("flush", 1), ("close", 1)])
def test_an_injected_fault_is_survived(faulty, local, job, failures):
    faulty.run(f"marla run {JOBS[job]} -o out --hosts h1 --tasks 2 --report r.json")
    assert faulty.read("out") == local.read(job)
    causes = [attempt["cause"] for attempt in faulty.json()["attempts"] if attempt["outcome"] != "done"]
    assert len(causes) == failures and all("Input/output error" in cause for cause in causes)


@pytest.mark.parametrize("job", ["stacks"])
@pytest.mark.parametrize("fault", ["late", "stale"])
def test_a_worker_reads_a_list_that_is_late_or_stale(faulty, job):
    (faulty.path / "list.new").write_text("a\nb\n")
    faulty.run("marla run each list.new -o out --hosts h1 --report r.json -- echo {}")
    assert faulty.read("out") == b"a\nb\n"
    assert {attempt["outcome"] for attempt in faulty.json()["attempts"]} == {"done"}


@pytest.mark.parametrize("job", ["stacks", "shuffle"])
@pytest.mark.parametrize("fault", ["full"])
def test_a_quota_that_shows_only_at_close_stops_the_job_resumable(faulty, local, job):
    assert "quota exceeded" in faulty.run(f"marla run {JOBS[job]} -o out --hosts h1", status=75)
    faulty.run(f"marla run {JOBS[job]} -o out")
    assert faulty.read("out") == local.read(job)


@pytest.mark.parametrize("job", ["stacks"])
@pytest.mark.parametrize(
    ("fault", "part"), [("slow-read", "reading"), ("slow-write", "writing"), ("slow-flush", "writing")]
)
def test_slow_storage_is_diagnosed(faulty, job, part):
    said = faulty.run(f"marla run {JOBS[job]} -o out --hosts h1 --report r.json")
    print(said)
    diagnosis = faulty.json()["diagnosis"]
    assert diagnosis["cause"] == "slow_storage" and f"diagnosis: {part} took" in said
    assert max(diagnosis["seconds"], key=diagnosis["seconds"].get) == part


def run_on_h1(hosts, folder, line, status=0):
    """With the master behind the fault too."""
    return hosts["h1"].start(*shlex.split(line), folder=folder.path).exits(status)


@pytest.mark.parametrize("job", ["stacks", "shuffle"])
@pytest.mark.parametrize("fault", ["beegfs"])
def test_an_output_is_committed_without_a_link_between_folders(faulty, hosts, local, job):
    line = f"marla run {JOBS[job]} -o out --workers 2 --cores 1"
    run_on_h1(hosts, faulty, line)
    assert faulty.read("out") == local.read(job) and not list(faulty.path.glob(".marla/out/scratch-*"))
    assert "already finished" in run_on_h1(hosts, faulty, line)


@pytest.mark.parametrize("job", ["stacks"])
@pytest.mark.parametrize("fault", ["beegfs"])
def test_a_file_that_a_straggler_holds_open_is_committed_whole(faulty, hosts, local, job):
    line = f"marla run {JOBS[job]} -o out --cores 1"
    run_on_h1(hosts, faulty, f"{line} --fault master:crash@50%", status=-signal.SIGKILL)
    [staged] = faulty.path.glob(".marla/out/scratch-*/staging-1/*")
    straggler = hosts["h1"].start("sh", "-c", 'exec <"$0"; echo holding; exec sleep 600', staged, folder=faulty.path)
    try:
        straggler.wait_to_say("holding")
        run_on_h1(hosts, faulty, line)
    finally:
        straggler.signal_group(signal.SIGKILL)
    assert faulty.read("out") == local.read(job)
    assert "already finished" in run_on_h1(hosts, faulty, line)


@pytest.mark.parametrize("job", ["stacks", "shuffle"])
@pytest.mark.parametrize("fault", ["lustre", "gpfs"])
def test_tasks_end_with_stripes_and_the_bytes_stay_the_same(faulty, hosts, local, job):
    line = JOBS[job] if job == "stacks" else "stream text text text text --mapper cat"
    run_on_h1(hosts, faulty, f"marla run {line} -o out --cores 1 --report r.json")
    assert faulty.read("out") == (local.read(job) if job == "stacks" else 4 * local.read("text"))
    assert_tasks_end_with_stripes(faulty.json(), 512 << 10)


@pytest.mark.parametrize("job", ["shuffle"])
@pytest.mark.parametrize("fault", ["lustre", "lustre-wide", "gpfs"])
def test_doctor_names_the_command_that_mends_striping(faulty, hosts, fault):
    (faulty.path / ".marla").mkdir()
    said = run_on_h1(hosts, faulty, "marla doctor")
    print(said)
    assert f"multiples of {'4.2 MB' if fault == 'lustre-wide' else '524.3 kB'}" in said
    assert ("over all storage targets" in said) == (fault == "lustre-wide")
    fixes = [shlex.split(line.split("fix: ")[1]) for line in said.splitlines() if "fix: " in line]
    mends_both = [["lfs", "setstripe", str(faulty.path), str(faulty.path / ".marla")]]
    assert [fix[:2] + fix[-2:] for fix in fixes] == (mends_both if fault == "lustre" else [])
