import asyncio

from foxmw.state.autosave import Autosave
from foxmw.testing import FakeClock


def test_a_change_is_saved_at_once_those_in_the_pause_together_and_the_rest_at_the_close():
    clock, saves = FakeClock(), []

    async def save():
        saves.append(clock.now())

    async def main():
        autosave = Autosave(save, 10)
        for wait in 1, 1, 30, 1, 1:
            autosave.changed()
            await asyncio.sleep(wait)
        await autosave.close()

    clock.run(main())
    assert saves == [0, 10, 32, 34]
