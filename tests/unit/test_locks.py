"""File systems that refuse locks, as NFS and Lustre often do."""

import errno
import fcntl
import os
import re
import subprocess
import sys
import time

import pytest

import fscil_ray
from fscil_ray.storage.cache.claims import Claims
from fscil_ray.storage.exclusion import sole_writer
from tests.helpers import BRIEF

LEASE_SECONDS = 0.3


@pytest.fixture(params=[errno.ENOLCK, errno.EOPNOTSUPP], autouse=True)
def without_locks(request, monkeypatch):
    def refuse(*_):
        raise OSError(request.param, os.strerror(request.param))

    monkeypatch.setattr(fcntl, "flock", refuse)
    monkeypatch.setattr("fscil_ray.common.locks.LEASE_SECONDS", LEASE_SECONDS)


def leave_a_lease_from_another_machine(path):
    path.parent.mkdir(exist_ok=True)
    hold = f"filelock.SoftFileLease({str(path)!r}, lease_duration={LEASE_SECONDS}).acquire()"
    subprocess.run([sys.executable, "-c", f"import filelock, os; x = {hold}; os._exit(0)"])
    path.write_text(re.sub(r"host=.*", "host=elsewhere", path.read_text()))
    assert "elsewhere" in path.read_text()


def test_a_model_is_fitted_and_taught(images, tmp_path):
    model = fscil_ray.fit(images, tmp_path / "model", settings=BRIEF | {"pretrained": False})
    assert model.add("new", next(images.glob("*/*"))).learned == 1


def test_a_folder_has_one_writer_and_a_killed_one_blocks_nobody(tmp_path):
    leave_a_lease_from_another_machine(tmp_path / "out/.lock")
    with sole_writer(tmp_path / "out"), pytest.raises(fscil_ray.UserError, match="Another command"):
        sole_writer(tmp_path / "out").__enter__()


def test_a_claim_holds_while_its_command_lives_and_no_longer(cache):
    leave_a_lease_from_another_machine(cache.books("locks") / "abandoned")
    with Claims(cache) as ours, Claims(cache) as theirs:
        assert theirs.take("held") and not ours.take("held") and not ours.take("abandoned")
        time.sleep(2 * LEASE_SECONDS)
        assert ours.take("abandoned") and not ours.take("held")
