import asyncio

from foxmw.config.watch import watch


def test_an_edit_made_before_the_watcher_first_runs_is_applied(tmp_path):
    file = tmp_path / "foxmw.yaml"
    file.write_text("old")

    async def main():
        applied = asyncio.Queue()
        watcher = asyncio.create_task(watch(file, file.read_text, applied.put))
        file.write_text("newer")
        assert await asyncio.wait_for(applied.get(), 30) == "newer"
        watcher.cancel()

    asyncio.run(main())
