import asyncio
import signal
import threading
import time

import pytest

from orchestrator.sim import virtual_loop


def run(work, pace=0.0):
    with asyncio.Runner(loop_factory=lambda: virtual_loop(pace)) as runner:
        return runner.run(work())


def test_sleepers_overlap_and_a_day_passes_at_once():
    async def work():
        await asyncio.gather(asyncio.sleep(86400), asyncio.sleep(3600))
        return asyncio.get_running_loop().time()

    assert run(work) == pytest.approx(86400)


def test_pace_spends_real_time():
    started = time.monotonic()
    run(lambda: asyncio.sleep(100), pace=0.0005)
    assert time.monotonic() - started >= 0.045


def test_another_thread_can_wake_the_loop():
    async def work():
        loop = asyncio.get_running_loop()
        woken = loop.create_future()
        threading.Timer(0.01, loop.call_soon_threadsafe, (woken.set_result, "awake")).start()
        return await woken

    assert run(work) == "awake"


def test_the_clock_does_not_run_ahead_of_work_in_a_thread():
    async def work():
        async with asyncio.timeout(60):
            await asyncio.to_thread(time.sleep, 0.02)
        return asyncio.get_running_loop().time()

    assert run(work) < 60


def test_ctrl_c_interrupts():
    async def work():
        asyncio.get_running_loop().call_later(5, signal.raise_signal, signal.SIGINT)
        await asyncio.sleep(1000)

    if threading.current_thread() is not threading.main_thread():
        pytest.skip("asyncio handles Ctrl-C on the main thread only")
    with pytest.raises(KeyboardInterrupt):
        run(work)
