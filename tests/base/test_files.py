import subprocess
import sys
import threading

from hushcount.base import files

HOLD = "import pathlib; from hushcount.base import files\nwith files.locked(pathlib.Path()): print(); input()"


def entering(folder):
    """An event that is set once another thread has got in."""
    entered = threading.Event()

    def enter():
        with files.locked(folder):
            entered.set()

    threading.Thread(target=enter, daemon=True).start()
    return entered


def test_a_locked_folder_keeps_out_another_thread_until_it_is_left(tmp_path):
    with files.locked(tmp_path):
        entered = entering(tmp_path)
        assert not entered.wait(0.3)
    assert entered.wait(30)


def test_another_process_holds_the_lock_until_it_is_killed(tmp_path):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-uc", HOLD], cwd=tmp_path, **pipes) as holder:
        assert holder.stdout.readline()
        entered = entering(tmp_path)
        assert not entered.wait(0.3)
        holder.kill()
    assert entered.wait(30)
