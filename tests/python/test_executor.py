"""`marla.Executor`, with real masters, workers and interpreters."""

import concurrent.futures as futures
import json
import os
import signal
import threading
import time
from pathlib import Path

import marla
import psutil
import pytest
from conftest import leftovers, processes_here, report, run_script, start_script, wait_until
from conftest import marla as command

SUBMITS = int(os.environ.get("MARLA_TEST_SUBMITS", "9000"))


def blocker():
    """A function that returns once a file exists. It is local, so that interpreters need not import pytest."""

    def await_file(name):
        while not os.path.exists(name):
            time.sleep(0.01)
        return name

    return await_file


def test_futures_behave_as_the_standard_librarys_do():
    with marla.Executor(cores=2) as pool:
        assert isinstance(pool, futures.Executor) and pool._max_workers == 2
        slow, quick, failing = pool.submit(blocker(), "go"), pool.submit(int, "ff", base=16), pool.submit(int, "x")
        assert type(slow) is futures.Future
        assert futures.wait([slow, quick], return_when=futures.FIRST_COMPLETED).done == {quick}
        assert quick.result() == 255 and "the call int('x') raised" in str(failing.exception().__cause__)
        chained = futures.Future()
        slow.add_done_callback(lambda done: chained.set_result(pool.submit(str.upper, done.result())))
        with pytest.raises(futures.TimeoutError):
            next(pool.map(blocker(), ["go"], timeout=0.05))
        Path("go").touch()
        assert chained.result().result() == "GO"
        assert list(pool.map(pow, range(500), [2] * 400, chunksize=7)) == [x * x for x in range(400)]
        assert next(pool.map(abs, iter(int, 1), buffersize=4)) == 0

        def from_a_thread(first):
            submitted = [pool.submit(lambda x: -x, x) for x in range(first, first + 200)]
            return {future.result() for future in futures.as_completed(submitted)}

        with futures.ThreadPoolExecutor(4) as threads:
            assert set().union(*threads.map(from_a_thread, range(0, 800, 200))) == set(range(-799, 1))
    with pytest.raises(RuntimeError, match="after shutdown"):
        pool.submit(abs, 1)
    assert (leftovers(), os.listdir()) == ([], ["go"])


def test_calls_that_come_one_by_one_each_get_a_slot_of_their_own_on_any_node():
    with marla.Executor(workers=2, cores=2) as pool:
        for number in range(pool._max_workers):
            pool.submit(lambda name, wait: os.mkdir(name) or wait("go"), str(number), blocker())
            wait_until("the call to run", Path(str(number)).exists)
        Path("go").touch()
    assert sorted(os.listdir()) == ["0", "1", "2", "3", "go"]


def test_calls_that_wait_can_be_cancelled_and_never_run():
    pool = marla.Executor(cores=1)
    started = [pool.submit(blocker(), "go") for _ in range(2)]
    waiting = [pool.submit(os.mkdir, f"ran-{number}") for number in range(5)]
    assert not started[0].cancel() and waiting[0].cancel()
    pool.shutdown(wait=False, cancel_futures=True)
    assert not futures.wait(waiting, timeout=0).not_done and all(future.cancelled() for future in waiting)
    Path("go").touch()
    pool.shutdown()
    assert ([future.result(0) for future in started], os.listdir(), leftovers()) == (["go", "go"], ["go"], [])


def test_a_result_does_not_wait_for_a_later_call_of_its_batch_and_each_call_runs_once():
    def note(number):
        with open("ran", "a") as file:
            file.write(f"{number}\n")

    with marla.Executor(cores=2) as pool:
        list(pool.map(abs, range(2000)))
        before = [pool.submit(note, number) for number in range(500)]
        slow = pool.submit(blocker(), "go")
        after = [pool.submit(note, number) for number in range(500, 1000)]
        assert not futures.wait(before + after, timeout=120).not_done and not slow.done()
        Path("go").touch()
    assert sorted(map(int, Path("ran").read_text().split())) == list(range(1000))


def test_a_crash_or_a_bad_value_fails_only_its_own_future():
    with marla.Executor(attempts=2) as pool:
        results = [pool.submit(os._exit if number == 700 else abs, number % 256) for number in range(1000)]
        with pytest.raises(marla.ItemError, match=r"the call _exit\(188\): the interpreter on w0 exited"):
            results.pop(700).result()
        assert [future.result() for future in results] == [number % 256 for number in range(1000) if number != 700]
        with pytest.raises(marla.ItemError, match=r"the call id\(.*cannot be pickled"):
            pool.submit(id, threading.Lock()).result()


def test_each_call_sees_its_arguments_as_they_were_and_a_shared_one_is_stored_once():
    def spoil(data):
        data[-1] += 1
        return data[-1]

    large = bytearray(1_000_000)
    with marla.Executor(cores=1) as pool:
        pool.submit(blocker(), "go")
        same = [pool.submit(spoil, large) for _ in range(10)]
        assert len(list(Path().glob(".marla-*/shared-*"))) == 1
        large[-1] = 5
        changed = pool.submit(spoil, large)
        Path("go").touch()
        assert ([future.result() for future in same], changed.result()) == ([1] * 10, 6)
        assert [len(it) for it in pool.map(bytes.upper, (bytes([x]) * 300_000 for x in range(20)))] == [300_000] * 20
        assert len(list(Path().glob(".marla-*/shared-*"))) <= 4 and not list(Path().glob(".marla-*/pickle-*"))


def test_an_initializer_runs_once_in_each_interpreter_and_its_globals_outlast_submits():
    printed = run_script("""
        model, cache, scale = None, {}, 1
        def load():
            global model
            model = object()
            cache["loads"] = cache.get("loads", 0) + scale
        def use(): return id(model), model is None, cache["loads"] * scale
        with marla.Executor(initializer=load, cores=1) as pool:
            first = pool.submit(use).result()
            scale = 5
            second = pool.submit(use).result()
        print(first[0] == second[0], *first[1:], *second[1:])
    """)
    assert printed == "True False 1 False 5"


def test_a_failed_initializer_or_a_dead_master_breaks_the_executor():
    with marla.Executor(initializer=lambda: 1 / 0, attempts=1) as pool:
        with pytest.raises(futures.BrokenExecutor, match="initializer raised ZeroDivisionError"):
            pool.submit(abs, 1).result()
        pytest.raises(futures.BrokenExecutor, pool.submit, abs, 1)
    with marla.Executor(cores=1) as pool:
        stuck = [pool.submit(blocker(), "never") for _ in range(5)]
        next(it for it in processes_here() if it.info["cmdline"][1] == "python").kill()
        assert {type(future.exception()) for future in stuck} == {futures.BrokenExecutor}
    wait_until("all to be gone", lambda: not leftovers())


def test_an_idle_executor_keeps_its_interpreter_beyond_the_lease_and_says_nothing(capfd):
    with marla.Executor(cores=1, lease=1, report="r.json") as pool:
        before = pool.submit(os.getpid).result()
        # Time must pass here: it is what is being tested.
        time.sleep(1.5)
        assert pool.submit(os.getpid).result() == before
    assert ([attempt["outcome"] for attempt in report()["attempts"]], capfd.readouterr().err) == (["done"] * 2, "")


def test_a_script_that_forks_and_never_shuts_down_finishes_its_calls_and_leaves_nothing():
    printed = run_script("""
        marla.Executor().submit(os.mkdir, "dropped")
        pool = marla.Executor()
        pool.submit(lambda: time.sleep(0.2) or os.mkdir("late"))
        if os.fork() == 0:
            try:
                pool.submit(abs, 1)
            except RuntimeError as error:
                print(error)
            sys.exit()
        os.wait()
        print(pool.submit(abs, -1).result())
    """)
    assert "forked child" in printed and printed.endswith("\n1")
    assert (sorted(os.listdir()), leftovers()) == (["dropped", "late", "script.py"], [])


def test_ctrl_c_does_not_wait_for_running_calls():
    script = start_script("""
        with marla.Executor() as pool:
            pool.submit(lambda: os.mkdir("running") or time.sleep(600))
    """)
    wait_until("the call to run", lambda: os.path.exists("running"))
    script.send_signal(signal.SIGINT)
    assert "KeyboardInterrupt" in script.communicate(timeout=120)[1]
    assert leftovers() == []


def test_many_submits_leave_memory_and_disk_flat():
    """A third of the calls are made one at a time, so that each is a unit and an attempt of its own."""

    def sizes():
        memory = sum(it.memory_info().rss for it in [psutil.Process(), *processes_here()])
        return memory, sum(path.stat().st_size for path in Path().rglob("*") if path.is_file())

    def submit(count):
        for _ in range(count // 300):
            assert sum(pool.submit(abs, -1).result() for _ in range(100)) == 100
            assert sum(future.result() for future in [pool.submit(abs, -1) for _ in range(200)]) == 200

    with marla.Executor(job_dir="job", report="r.json") as pool:
        submit(6600)
        wait_until("the log to be abridged", lambda: b'"abridged"' in Path("job/events-1").read_bytes())
        before = sizes()
        submit(SUBMITS)
        memory, disk = (after - before for after, before in zip(sizes(), before, strict=True))
    assert memory < 4_000_000 and disk < 100_000, (memory, disk)
    stored = json.loads(command("status", "job", "--json").stdout)
    assert stored["stages"][0]["finished_units"] == report()["stages"][0]["units"] > SUBMITS // 3
    assert stored["diagnosis"]["seconds"] == pytest.approx(report()["diagnosis"]["seconds"])
    assert len(stored["attempts"]) == len(report()["attempts"]) == 2000
