"""One loaded model, used from several threads, and from forked processes."""

import multiprocessing
import os
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import darkpy
from darkpy.engine.runtime import cache

forks = pytest.mark.skipif(os.name == "nt", reason="forks")
model = None  # forked workers find it here


def answers(paths):
    return [(each.label, round(each.probability, 4)) for each in model.predict(paths)]


@pytest.fixture
def jobs(first_run, shapes, monkeypatch):
    """Lists of several lengths, and the answer to each from a model that nothing disturbs."""
    paths = sorted(shapes.glob("test/*/*.png"))
    lists = [paths[count : 3 * count] for count in range(1, 9)]
    monkeypatch.setitem(globals(), "model", darkpy.load(first_run, threads=2))
    expected = list(map(answers, lists))
    monkeypatch.setitem(globals(), "model", darkpy.load(first_run, threads=2))
    return lists, expected


def test_threads_share_a_model_from_its_first_use(jobs):
    lists, expected = jobs
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(answers, lists * 3)) == expected * 3


@forks
@pytest.mark.parametrize("lock", [lambda: model.lock, lambda: cache._lock], ids=["net", "compiler"])
def test_a_fork_while_another_thread_holds_a_lock(jobs, lock):
    (lists, expected), held = jobs, threading.Event()
    answers(lists[0])  # the parent's helper threads are running

    def hold():
        with lock():
            held.set()
            threading.Event().wait(0.2)

    threading.Thread(target=hold).start()
    held.wait()
    with multiprocessing.get_context("fork").Pool(2) as pool:
        assert pool.map_async(answers, lists).get(timeout=120) == expected
    assert answers(lists[1]) == expected[1]


@forks
def test_an_error_comes_back_from_a_worker(jobs):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        result = pool.apply_async(answers, ["missing.png"])
        with pytest.raises(darkpy.DarkpyError, match="cannot read missing.png"):
            result.get(timeout=120)


def test_pickling_a_model_says_what_to_do_instead(first_run):
    with pytest.raises(darkpy.DarkpyError, match="darkpy.load in each process"):
        pickle.dumps(darkpy.load(first_run).predict)
