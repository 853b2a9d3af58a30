import asyncio
import multiprocessing
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from consensus import Verdict, compare, equivalent


def needs_sympy(n):
    return equivalent(f"∛{n**3}", str(n)) and not equivalent(f"∛{n**3 + 1}", str(n))


@pytest.mark.parametrize("tower", ["5^5^5^5^5", "9^{9^{9^9}}", "2^2^2^2^2^2", "(10^7)!"])
def test_a_time_out_is_its_own_verdict_and_harms_nothing(tower):
    assert compare(tower, "3").verdict is Verdict.TIMEOUT
    assert needs_sympy(len(tower))


@pytest.mark.parametrize(
    "text", ["(" * 400 + "1" + ")" * 400, "√" * 900 + "2", "2^" * 400 + "2", "1" * 10**6]
)
def test_input_past_the_limits_is_refused(text):
    assert compare(text, "1").verdict is Verdict.UNREADABLE


def test_in_threads():
    with ThreadPoolExecutor(2) as pool:
        assert all(pool.map(needs_sympy, range(20, 40)))


async def test_in_async_code():
    assert needs_sympy(41)
    assert await asyncio.to_thread(needs_sympy, 42)


def _exit_with_verdict():
    sys.exit(0 if needs_sympy(43) else 1)


def test_in_a_daemonic_worker_forked_after_use():
    assert needs_sympy(44)
    worker = multiprocessing.get_context("fork").Process(target=_exit_with_verdict, daemon=True)
    worker.start()
    worker.join()
    assert worker.exitcode == 0
    assert needs_sympy(45)


def test_common_answers_need_no_sympy():
    code = "import consensus, sys; assert consensus.equivalent('2√3 cm', '√12'); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not {"sympy", "consensus.sandbox", "pydantic"} & set(loaded.split())
